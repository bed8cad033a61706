"""The files in /bootstrap on the image that the Debian and Ubuntu installers both use.

A host's own values, such as its disk id, go in data files that the scripts read. They are never pasted into the scripts
in this module, where the shell could run them as code.
"""

from bootstrap.host.os.host_key import FROM_IMAGE
from bootstrap.host.os.install_facts import Login
from bootstrap.os_install.installer.disk_script import DISK_SCRIPT
from bootstrap.os_install.installer.erasure import folded, fstab
from bootstrap.os_install.installer.installation import Installation

INSTALL_APT_OPTIONS = "/target/etc/apt/apt.conf.d/90bootstrap-install"
_UNIT = "bootstrap-install.service"
_FIRST_BOOT_FILES = "/var/lib/bootstrap-install"
_FIRST_BOOT = f"""\
[Unit]
Description=Remove the mark of an unfinished install from the disks
After=ssh.service cloud-init.service

[Service]
Type=oneshot
ExecStart=/bin/sh {_FIRST_BOOT_FILES}/disks unmark
ExecStart=/bin/rm -r {_FIRST_BOOT_FILES}
ExecStart=/bin/rm /etc/systemd/system/multi-user.target.wants/{_UNIT} /etc/systemd/system/{_UNIT}
"""
_CONFIGURE_TARGET = rf"""#!/bin/sh
set -e
umask 022
cd "$(dirname "$0")"
units=/target/etc/systemd/system
mkdir -p /target/etc/ssh/sshd_config.d /target{_FIRST_BOOT_FILES} $units/multi-user.target.wants

cat sshd.conf > /target/etc/ssh/sshd_config.d/10-bootstrap.conf
: > /target{FROM_IMAGE}

# With a mirrored root, the OS must also boot when the disk that has /boot/efi is dead.
sed -i -E 's|^([^# ]+ +/boot/efi +vfat +[^ ]+)|\1,nofail|' /target/etc/fstab
cat fstab >> /target/etc/fstab

# Replace the mirrors that exist only during the install.
for sources in /target/etc/apt/sources.list /target/etc/apt/sources.list.d/*; do
  [ -s lasting-mirrors ] && [ -f "$sources" ] || continue
  awk 'NR == FNR {{ lasting[$1] = $2; next }}
    {{ for (n = 1; n <= NF; n++) {{ url = $n; sub("/+$", "", url); if (url in lasting) $n = lasting[url] }}; print }}
  ' lasting-mirrors "$sources" > sources
  cat sources > "$sources"
done
rm -f {INSTALL_APT_OPTIONS}

cp disks disk /target{_FIRST_BOOT_FILES}/
cat {_UNIT} > $units/{_UNIT}
ln -sf ../{_UNIT} $units/multi-user.target.wants/{_UNIT}
"""


def sudo_rule(login: Login) -> str:
    return "ALL=(ALL:ALL) ALL" if login["sudo_asks_password"] else "ALL=(ALL:ALL) NOPASSWD:ALL"


def shared_files(installation: Installation) -> dict[str, str]:
    ports = "".join(f"Port {port}\n" for port in installation.login["ssh_ports"])
    return {
        "/bootstrap/disks": DISK_SCRIPT,
        "/bootstrap/disk": "".join(f"{folded(name)}\n" for name in installation.erasure.disk_ids),
        "/bootstrap/erases-data": "yes\n" if installation.erases_data else "no\n",
        "/bootstrap/configure-target": _CONFIGURE_TARGET,
        f"/bootstrap/{_UNIT}": _FIRST_BOOT,
        "/bootstrap/lasting-mirrors": "".join(
            f"{old} {new}\n" for old, new in installation.lasting_mirrors.items()
        ),
        "/bootstrap/fstab": fstab(installation.erasure),
        "/bootstrap/sshd.conf": f"HostKey /etc/ssh/ssh_host_ed25519_key\nPasswordAuthentication no\n{ports}",
    }
