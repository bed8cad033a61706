"""Choosing the kernel for the next boot, and building its modules."""

from __future__ import annotations

import re
from pathlib import Path

from .. import files
from ..gpu import gpu_state
from ..shell import HostError, attempt, last_lines, run

GRUB_DEFAULT = Path("/etc/default/grub.d/99-bootstrap-kernel.cfg")
_MENU = Path("/boot/grub/grub.cfg")


def menu_entry(menu: str, release: str) -> str:
    """By id, since titles are translated. Left alone, GRUB boots the newest kernel."""
    entry = re.search(rf"'(gnulinux-{re.escape(release)}-advanced-[^']+)'", menu)
    if not entry:
        raise HostError(
            f"{_MENU} has no entry for kernel {release}. Only hosts that boot with GRUB can change it."
        )
    submenu = re.search(r"'(gnulinux-advanced-[^']+)'", menu)
    return f"{submenu[1]}>{entry[1]}" if submenu else entry[1]


def _order(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)]


def compilers(running: str, root: Path = Path("/")) -> list[str]:
    """Such as gcc-12: the compilers of the running kernel and of any newer one that is installed.

    A module is built with its kernel's flags, which an older gcc rejects.
    """
    majors = {
        int(found[1]) // 10000
        for config in root.glob("boot/config-*")
        if _order(config.name.removeprefix("config-")) >= _order(running)
        and (found := re.search(r"^CONFIG_GCC_VERSION=(\d{5,})$", files.read(config), re.MULTILINE))
    }
    return [f"gcc-{major}" for major in sorted(majors)]


def build_modules(release: str) -> None:
    """A host that has the NVIDIA module now must have it after the reboot."""
    if not gpu_state.installed_version():
        return
    _, out, err = attempt(["dkms", "autoinstall", "-k", release], 3600)
    if not gpu_state.installed_version(release):
        raise HostError(
            f"Kernel {release} has no NVIDIA module, so it was not booted. Choose a kernel that the driver "
            f"supports, or add its precompiled modules to os_packages.{last_lines(out + err, 4)}"
        )


def select(release: str) -> None:
    wanted = f"# Managed by bootstrap.\nGRUB_DEFAULT='{menu_entry(files.read(_MENU), release)}'\n"
    files.write(GRUB_DEFAULT, wanted, 0o644)
    run(["update-grub"], 600)
