"""The operating systems that a bundle can serve, and where their packages are in the bundle."""

import re
from typing import NamedTuple

from bootstrap.host.packages.offline_sources import Archive

KEYRINGS = "/usr/share/keyrings"
_CODENAMES = {"debian12": "bookworm", "debian13": "trixie", "ubuntu22.04": "jammy", "ubuntu24.04": "noble"}
_COMPONENTS = {
    "debian": ["main", "contrib", "non-free", "non-free-firmware"],
    "ubuntu": ["main", "restricted", "universe", "multiverse"],
}
# Maps each archive's folder in the bundle to the distribution's own URL for that archive.
UPSTREAMS = {
    "os/debian": "http://deb.debian.org/debian",
    "os/debian-security": "http://deb.debian.org/debian-security",
    "os/ubuntu": "http://archive.ubuntu.com/ubuntu",
    "os/ubuntu-ports": "http://ports.ubuntu.com/ubuntu-ports",
}
# What the OS installers may fetch, apart from the packages whose priority is standard or higher. bootstrap's answer
# files ask for some of these packages, and the installer chooses the others by the hardware that it finds.
_FOR_EVERY_INSTALLER = """
    amd64-microcode btrfs-progs ca-certificates console-setup dosfstools e2fsprogs efibootmgr grub-efi-{arch}
    grub-efi-{arch}-signed grub-pc initramfs-tools intel-microcode keyboard-configuration locales lvm2 mdadm nvme-cli
    openssh-server os-prober pciutils python3 qemu-guest-agent shim-signed sudo usbutils xfsprogs zstd
"""
_FOR_INSTALLER = {
    "debian": """
        busybox dbus discover eject ifenslave installation-report laptop-detect linux-image-{arch} popularity-contest
        task-english task-ssh-server tasksel vlan
    """,
    "ubuntu": """
        cloud-init linux-generic ubuntu-minimal ubuntu-server ubuntu-server-minimal ubuntu-standard unattended-upgrades
    """,
}


class System(NamedTuple):
    os: str
    version: str
    arch: str

    @classmethod
    def named(cls, name: str) -> "System":
        """Parses a name such as debian13-amd64."""
        match = re.fullmatch(r"([a-z]+)([\d.]+)-(\w+)", name)
        assert match, name
        return cls(*match.groups())

    def __str__(self) -> str:
        return f"{self.os}{self.version}-{self.arch}"

    @property
    def is_supported(self) -> bool:
        return self.os + self.version in _CODENAMES and self.arch in ("amd64", "arm64")

    @property
    def codename(self) -> str:
        return _CODENAMES[self.os + self.version]

    @property
    def archive_path(self) -> str:
        return "os/ubuntu-ports" if (self.os, self.arch) == ("ubuntu", "arm64") else f"os/{self.os}"

    @property
    def security_archive_path(self) -> str:
        return "os/debian-security" if self.os == "debian" else self.archive_path

    @property
    def archives(self) -> list[Archive]:
        """The release itself, its updates and its security updates, in that order."""
        paths = {
            "": self.archive_path,
            "-updates": self.archive_path,
            "-security": self.security_archive_path,
        }
        keyring = f"{KEYRINGS}/{self.os}-archive-keyring.gpg"
        return [
            Archive(
                path=path, suites=[self.codename + suffix], components=_COMPONENTS[self.os], keyring=keyring
            )
            for suffix, path in paths.items()
        ]

    @property
    def current_headers(self) -> str:
        """The package that depends on the headers of the distribution's current kernel."""
        return f"linux-headers-{self.arch if self.os == 'debian' else 'generic'}"

    @property
    def installer_packages(self) -> list[str]:
        return (_FOR_EVERY_INSTALLER + _FOR_INSTALLER[self.os]).format(arch=self.arch).split()
