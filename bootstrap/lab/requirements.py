"""What the workstation needs to run a lab."""

import importlib.util
import os
import platform
import shlex
import shutil
import sys
from pathlib import Path

from bootstrap.lab import qemu

PROGRAMS = (
    *("mmdebstrap", "dpkg-deb", "gpg", "gpgconf"),
    *("ip", "nsenter", "setpriv", "socat", "ssh", "ssh-keygen"),
)
CONTAINER_PROGRAMS = ("podman", "runc", "unshare")
VM_PROGRAMS = (qemu.PROGRAM, "mke2fs", "debugfs")
SECCOMP_PROFILE = Path("/usr/share/containers/seccomp.json")
TUN = Path("/dev/net/tun")
DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
SYSCTLS = Path("/proc/sys")
# What each container host takes, as it boots, from limits that all the hosts share. A kubelet takes more inotify
# instances later. runc gives each host a keyring.
_PER_HOST = {"fs.inotify.max_user_instances": 6, "kernel.keys.maxkeys": 1}
# Room for what else uses those limits, counted in hosts.
_SPARE_HOSTS = 2


def missing_package(name: str) -> str | None:
    """Returns one line that says how to install this package of the extra `lab`, or None if it is installed."""
    if importlib.util.find_spec(name):
        return None
    install = shlex.join([sys.executable, "-m", "pip", "install", "bootstrap[lab]"])
    return f"The lab needs the Python packages of the extra `lab`, which are not installed: run `{install}`."


def missing(vms: bool = False) -> str | None:
    """Returns one line that says why this machine cannot run the lab, or None if it can."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return f"The lab needs Linux on x86-64; this is {platform.system()} on {platform.machine()}."
    if reason := missing_package("rattler"):
        return reason
    programs = (*PROGRAMS, *(VM_PROGRAMS if vms else CONTAINER_PROGRAMS))
    absent = [program for program in programs if not shutil.which(program)]
    absent += [str(path) for path in (TUN if vms else SECCOMP_PROFILE, DEBIAN_KEYRING) if not path.exists()]
    if absent:
        setup = "make setup-vm" if vms else "make setup"
        return f"The lab needs {', '.join(absent)}: run `{setup}`, or install what docs/lab.md lists."
    if os.geteuid() != 0:
        return "The lab needs root to create its network and its hosts: run it with sudo."
    return None if vms else _missing_for_containers()


def missing_room(containers: int) -> str | None:
    """Returns one line that says why this many container hosts cannot all boot, or None."""
    needed = {name: (containers + _SPARE_HOSTS) * each for name, each in _PER_HOST.items()}
    raised = [
        f"{name}={max(1024, 2 * least)}"
        for name, least in needed.items()
        if int((SYSCTLS / name.replace(".", "/")).read_text()) < least
    ]
    if not raised:
        return None
    return f"This machine's limits are too low for {containers} container hosts: run `sysctl {' '.join(raised)}`."


def _missing_for_containers() -> str | None:
    limit = Path("/proc/sys/user/max_user_namespaces")
    if not limit.exists() or int(limit.read_text()) == 0:
        return "The lab needs user namespaces, which are off here (sysctl user.max_user_namespaces)."
    if not Path("/proc/sys/net/bridge").exists():
        return "The lab needs the br_netfilter kernel module: run `modprobe br_netfilter`."
    return None
