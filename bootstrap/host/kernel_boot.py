"""Choosing the kernel for the next boot."""

from __future__ import annotations

import re
from pathlib import Path

from . import files, gpu_state
from .shell import HostError, attempt, last_lines, run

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
