"""Writes the autoinstall file for Ubuntu's live server installer."""

from typing import Any

import yaml

from bootstrap.os_install.installer.erasure import Erasure, packages
from bootstrap.os_install.installer.installation import Answers, Installation, Secrets
from bootstrap.os_install.installer.netplan import netplan
from bootstrap.os_install.installer.shared_files import shared_files, sudo_rule

# The storage section has placeholders for what only the booted installer knows: the disks' devices, and the firmware.
# This script replaces them, and subiquity then reads the autoinstall file again. A disk's placeholder matches no disk.
_BEFORE_PARTITIONING = r"""#!/bin/sh
set -e
cp -r /cdrom/bootstrap /run/
cd /run/bootstrap
sh ./disks choose > chosen
number=0
for disk in $(cat chosen); do
  sed -i "s|^\( *path: \)/dev/bootstrap-disk-$number\$|\1$disk|" /autoinstall.yaml
  # Without a WWN, curtin looks the disk up by its serial, which RAID volumes and NVMe namespaces can share.
  wwn=$(udevadm info --query=property "--name=$disk" | awk -F= '
    $2 !~ /^[A-Za-z0-9._-]+$/ { next }
    $1 == "ID_WWN_WITH_EXTENSION" || ($1 == "ID_WWN" && wwn == "") { wwn = $2 }
    END { print wwn }')
  sed -i "s|^\( *wwn: \)bootstrap-wwn-$number\$|\1'$wwn'|" /autoinstall.yaml
  number=$((number + 1))
done
if [ -d /sys/firmware/efi ]; then uefi=true bios=false; else uefi=false bios=true; fi
sed -i "s/^\( *grub_device: \)if-uefi\$/\1$uefi/; s/^\( *grub_device: \)if-bios\$/\1$bios/" /autoinstall.yaml
# subiquity runs no command after it has partitioned the disks. So this waits until it begins to copy the OS.
systemd-run sh -c 'until [ -d /target/usr ]; do sleep 1; done; sh /run/bootstrap/disks mark'
"""


def _disk_actions(number: int) -> list[dict[str, Any]]:
    """Returns curtin's actions for one erased disk: a partition for GRUB under BIOS, one for UEFI, and the root's."""
    disk, efi = f"disk{number}", f"efi{number}"
    partition = {"type": "partition", "device": disk, "wipe": "superblock"}
    return [
        {
            "type": "disk",
            "id": disk,
            "path": f"/dev/bootstrap-disk-{number}",
            "wwn": f"bootstrap-wwn-{number}",
            "ptable": "gpt",
            "wipe": "superblock-recursive",
            "grub_device": "if-bios",
        },
        {**partition, "id": f"bios{number}", "number": 1, "size": 1 << 20, "flag": "bios_grub"},
        {**partition, "id": efi, "number": 2, "size": 1 << 30, "flag": "boot", "grub_device": "if-uefi"},
        {**partition, "id": f"root{number}", "number": 3, "size": -1},
        {"type": "format", "id": f"{efi}-fs", "volume": efi, "fstype": "fat32"},
    ]


def _storage(erasure: Erasure) -> dict[str, Any]:
    actions, root = _disk_actions(0), "root0"
    if erasure.raid1_id:
        # The array gets a name and not a number, because an array on the kept disks may have any number.
        root = "bootstrap-root"
        mirror = {
            "type": "raid",
            "id": root,
            "name": root,
            "raidlevel": "raid1",
            "devices": ["root0", "root1"],
        }
        actions += [*_disk_actions(1), mirror]
    actions += [
        {"type": "format", "id": "root-fs", "volume": root, "fstype": "ext4"},
        {"type": "mount", "id": "root-mount", "device": "root-fs", "path": "/"},
        {"type": "mount", "id": "efi-mount", "device": "efi0-fs", "path": "/boot/efi"},
    ]
    # With reorder_uefi, curtin would put the installer's CD first in the boot order, ahead of the new OS.
    return {"config": actions, "swap": {"size": 0}, "grub": {"reorder_uefi": False}}


def _first_boot(installation: Installation, secrets: Secrets) -> dict[str, Any]:
    login = installation.login
    user: dict[str, Any] = {"name": login["user"], "ssh_authorized_keys": list(login["authorized_keys"])}
    if login["user"] != "root":
        user |= {"uid": login["uid"], "shell": "/bin/bash", "sudo": sudo_rule(login)}
        # useradd fails if a group has the user's name already, as `operator` does, unless it is told to use that group.
        # cloud-init creates a missing primary group only if `groups` is set too.
        user |= {"primary_group": login["user"], "groups": [login["user"]]}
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
        "early-commands": [["sh", "/cdrom/bootstrap/before-partitioning"]],
        "network": netplan(installation.network),
        "proxy": installation.proxy or None,
        "apt": apt,
        "storage": _storage(installation.erasure),
        "ssh": {"install-server": True, "allow-pw": False},
        "packages": ["python3", "sudo", *packages(installation.erasure)],
        "user-data": _first_boot(installation, secrets),
        "late-commands": [["sh", "/run/bootstrap/configure-target"]],
        "shutdown": "reboot",
    }
    # The file has no top-level `autoinstall:` key, because installers before 24.04 do not accept that key here.
    files = {
        "/autoinstall.yaml": yaml.safe_dump(config, sort_keys=False, width=1 << 20),
        "/bootstrap/before-partitioning": _BEFORE_PARTITIONING,
    }
    # fsck.mode=skip turns off the image's self-check, which would fail because bootstrap has changed files on the
    # image. noprompt keeps the installer from waiting for someone to remove the medium before it reboots.
    arguments = ("autoinstall", "fsck.mode=skip", "noprompt", "---", *installation.kernel_arguments)
    return Answers(files | shared_files(installation), arguments)
