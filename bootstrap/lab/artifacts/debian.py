"""Debian systems from mmdebstrap, which also decides where Debian is fetched from."""

import re
from pathlib import Path

from bootstrap.lab.artifacts.cache import Progress, cached
from bootstrap.lab.artifacts.versions import DEBIAN
from bootstrap.lab.system import run

HOST_PACKAGES = "systemd,systemd-sysv,dbus,openssh-server,python3,sudo,iproute2,procps,ca-certificates"
TOOL_PACKAGES = "base-files,busybox-static,conntrack,docker-registry,etcd-client,etcd-server,iptables"
# Packages' scripts run as root. Without SYS_ADMIN, the workstation's /proc, /sys and /dev are not mounted for them.
_CAPABILITIES = "+chown,+dac_override,+fowner,+fsetid,+mknod,+setfcap,+setgid,+setuid,+sys_chroot"
MMDEBSTRAP = (
    *("setpriv", f"--bounding-set=-all,{_CAPABILITIES}"),
    *("mmdebstrap", "--mode=root", '--aptopt=Acquire::Retries "3"'),
)


def host_system(progress: Progress) -> Path:
    """A directory with root.tar and the sources.list that it was built from."""
    options = [
        "--variant=apt",
        f"--include={HOST_PACKAGES}",
        "--dpkgopt=force-unsafe-io",
        # With the indexes in place, a host's first `apt-get update` has little to do.
        "--skip=cleanup/apt/lists",
        '--customize-hook=chroot "$1" useradd --create-home --shell /bin/bash --password "*" lab',
        # Installing kmod must not replace the stand-in.
        '--customize-hook=chroot "$1" dpkg-divert --local --no-rename --add /usr/sbin/modprobe',
        "--customize-hook=download /etc/apt/sources.list sources.list",
        DEBIAN,
    ]

    def fill(directory: Path) -> None:
        run(*MMDEBSTRAP, *options, "root.tar", cwd=directory)

    return cached("debian", options, fill, "Debian for the hosts", progress)


def tools(progress: Progress) -> Path:
    """An unpacked tree of the programs that go into images, and the registry that serves them."""
    options = ["--variant=extract", f"--include={TOOL_PACKAGES}", DEBIAN]

    def fill(directory: Path) -> None:
        run(*MMDEBSTRAP, *options, "root", cwd=directory)

    return cached("tools", options, fill, "etcd, iptables and the registry", progress) / "root"


def sources(system: Path) -> list[tuple[str, str]]:
    """The URL and suite of each apt source."""
    pattern = r"^deb (?:\[.*?\] )?(\S+?)/? (\S+)"
    return re.findall(pattern, (system / "sources.list").read_text(), re.MULTILINE)


def archive_name(url: str) -> str:
    return url.rpartition("/")[2]


def archives(system: Path) -> dict[str, str]:
    return {archive_name(url): url for url, _ in sources(system)}
