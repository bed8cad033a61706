"""Writes the autoinstall file for Ubuntu's live server installer."""

from typing import Any

import yaml

from bootstrap.os_install.installer.erasure import packages
from bootstrap.os_install.installer.installation import Answers, Installation, Secrets
from bootstrap.os_install.installer.netplan import netplan
from bootstrap.os_install.installer.shared_files import shared_files, sudo_rule

# A placeholder that matches no disk. An early command replaces it with the real disk, and subiquity then reads the
# autoinstall file again.
_NO_DISK = "/dev/bootstrap-disk-not-found"
_PUT_DISK_IN = (
    "disk=$(sh /cdrom/bootstrap/find-disk) && "
    f'sed -i "s|^\\( *path: \\){_NO_DISK}\\$|\\1$disk|" /autoinstall.yaml'
)


def _first_boot(installation: Installation, secrets: Secrets) -> dict[str, Any]:
    login = installation.login
    user: dict[str, Any] = {"name": login["user"], "ssh_authorized_keys": list(login["authorized_keys"])}
    if login["user"] != "root":
        user |= {"uid": login["uid"], "shell": "/bin/bash", "sudo": sudo_rule(login)}
    if login["sudo_asks_password"]:
        user |= {"hashed_passwd": secrets.password_hash, "lock_passwd": False}
    return {
        "preserve_hostname": False,
        "hostname": installation.hostname.split(".")[0],
        "fqdn": installation.hostname,
        "prefer_fqdn_over_hostname": True,
        "manage_etc_hosts": "localhost",
        "users": [user],
        "disable_root": login["user"] != "root",
        # Delete any existing SSH host keys, and install the one that bootstrap generated. When cloud-init is given a
        # host key, it generates no others, so this becomes the host's only key.
        "ssh_deletekeys": True,
        "ssh_keys": {"ed25519_private": secrets.private_key, "ed25519_public": secrets.public_key},
    }


def answers(installation: Installation, secrets: Secrets) -> Answers:
    apt: dict[str, Any] = {"geoip": False}
    if installation.mirror:
        # This is the older syntax for mirrors, which every 22.04 installer accepts too.
        apt |= {
            kind: [{"arches": ["default"], "uri": installation.mirror}] for kind in ("primary", "security")
        }
    config = {
        "version": 1,
        "refresh-installer": {"update": False},
        "early-commands": [["sh", "-c", _PUT_DISK_IN]],
        "network": netplan(installation.network),
        "proxy": installation.proxy or None,
        "apt": apt,
        "storage": {"layout": {"name": "direct", "match": {"path": _NO_DISK}}, "swap": {"size": 0}},
        "ssh": {"install-server": True, "allow-pw": False},
        "packages": ["python3", "sudo", *packages(installation.erasure)],
        "user-data": _first_boot(installation, secrets),
        "late-commands": [
            "cat /cdrom/bootstrap/fstab >> /target/etc/fstab",
            "install -D -m 644 /cdrom/bootstrap/sshd.conf /target/etc/ssh/sshd_config.d/10-bootstrap.conf",
        ],
        "shutdown": "reboot",
    }
    # The file has no top-level `autoinstall:` key, because installers before 24.04 do not accept that key here.
    files = {"/autoinstall.yaml": yaml.safe_dump(config, sort_keys=False, width=1 << 20)}
    # fsck.mode=skip turns off the image's self-check, which would fail because bootstrap has changed files on the
    # image. noprompt keeps the installer from waiting for someone to remove the medium before it reboots.
    arguments = ("autoinstall", "fsck.mode=skip", "noprompt", "---", *installation.kernel_arguments)
    return Answers(files | shared_files(installation), arguments)
