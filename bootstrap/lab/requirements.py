"""What the workstation needs to run a lab."""

import os
import platform
import shutil
from pathlib import Path

PROGRAMS = (
    "podman",
    "runc",
    "mmdebstrap",
    "dpkg-deb",
    "gpg",
    "gpgconf",
    "ip",
    "nsenter",
    "unshare",
    "setpriv",
    "socat",
    "ssh",
    "ssh-keygen",
)
SECCOMP_PROFILE = Path("/usr/share/containers/seccomp.json")
DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def missing() -> str | None:
    """One line on why this host cannot run the lab, or None if it can."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return f"The lab needs Linux on x86-64; this is {platform.system()} on {platform.machine()}."
    absent = [program for program in PROGRAMS if not shutil.which(program)]
    absent += [str(path) for path in (SECCOMP_PROFILE, DEBIAN_KEYRING) if not path.exists()]
    if absent:
        return f"The lab needs {', '.join(absent)}: run `make setup`, or install what docs/lab.md lists."
    if os.geteuid() != 0:
        return "The lab needs root to create its namespaces and containers: run it with sudo."
    limit = Path("/proc/sys/user/max_user_namespaces")
    if not limit.exists() or int(limit.read_text()) == 0:
        return "The lab needs user namespaces, which are off here (sysctl user.max_user_namespaces)."
    if not Path("/proc/sys/net/bridge").exists():
        return "The lab needs the br_netfilter kernel module: run `modprobe br_netfilter`."
    return None
