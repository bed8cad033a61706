"""Identifies an installer image by its content, and writes the files that make it install one host unattended."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from shlex import quote

from bootstrap.os_install.installer import debian, ubuntu
from bootstrap.os_install.installer.installation import Installation, Secrets
from bootstrap.state.support import OPERATING_SYSTEMS

_GRUB = "/boot/grub/grub.cfg"
_ISOLINUX = "/isolinux/isolinux.cfg"
_KERNELS = {
    ("ubuntu", "amd64"): ("/casper/vmlinuz", "/casper/initrd"),
    ("ubuntu", "arm64"): ("/casper/vmlinuz", "/casper/initrd"),
    ("debian", "amd64"): ("/install.amd/vmlinuz", "/install.amd/initrd.gz"),
    ("debian", "arm64"): ("/install.a64/vmlinuz", "/install.a64/initrd.gz"),
}
_INFO = re.compile(r"(?:(Ubuntu)-Server (\d+\.\d+)|(Debian) GNU/Linux (\d+))\b.*\b(amd64|arm64)\b")

_TOO_OLD = re.compile(r"Ubuntu-Server 22\.04(\.1)? ")


@dataclass(frozen=True)
class Medium:
    os: str
    os_version: str
    arch: str
    has_isolinux: bool
    # The release's code name, such as trixie.
    codename: str


def recognise(info: str, paths: Collection[str]) -> Medium:
    """Identifies an image from the text of /.disk/info and the paths of its files.

    Raises ValueError for an unsupported image. The error's text continues a sentence that starts with
    "reimage_image".
    """
    if not (match := _INFO.match(info)):
        raise ValueError(
            f"is no Ubuntu live server or Debian installer (it calls itself {info.strip()[:80]!r})"
        )
    name, version, arch = filter(None, match.groups())
    if version not in OPERATING_SYSTEMS[name.lower()]:
        raise ValueError(f"installs {name} {version}, not {' or '.join(OPERATING_SYSTEMS[name.lower()])}")
    if _TOO_OLD.match(info):
        raise ValueError(
            "is older than Ubuntu 22.04.2, so its installer does not read answers from the image"
        )
    if missing := [path for path in (*_KERNELS[name.lower(), arch], _GRUB) if path not in paths]:
        raise ValueError(f"lacks {missing[0]}")
    if not (codename := re.search(r'"(\w+)', info)):
        raise ValueError("does not name its release in /.disk/info")
    return Medium(name.lower(), version, arch, _ISOLINUX in paths, codename[1].lower())


def files_for(medium: Medium, installation: Installation, secrets: Secrets) -> dict[str, str]:
    """Maps each path on the image to its new text: the answer files, and boot menus that start the install at once."""
    if medium.os == "debian":
        answers = debian.answers(installation, secrets, medium.codename)
    else:
        answers = ubuntu.answers(installation, secrets)
    kernel, initrd = _KERNELS[medium.os, medium.arch]
    quoted = " ".join(map(quote, answers.kernel_arguments))
    menus = {
        _GRUB: f"set timeout=0\nmenuentry 'Install' {{\n  linux {kernel} {quoted}\n  initrd {initrd}\n}}\n"
    }
    if medium.has_isolinux:
        append = " ".join([f"initrd={initrd}", *answers.kernel_arguments])
        menus[_ISOLINUX] = f"default install\nprompt 0\nlabel install\n  kernel {kernel}\n  append {append}\n"
    return {**answers.files, **menus}
