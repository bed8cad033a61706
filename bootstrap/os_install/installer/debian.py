"""Writes the preseed file and the scripts for debian-installer."""

from urllib.parse import urlsplit

from bootstrap.os_install.installer import ifupdown
from bootstrap.os_install.installer.erasure import packages
from bootstrap.os_install.installer.installation import Answers, Installation, Secrets
from bootstrap.os_install.installer.shared_files import shared_files, sudo_rule

# The new disk layout: a partition for GRUB or for UEFI, whichever the firmware needs, and the rest for the root file
# system. No swap.
_RECIPE = (
    "bootstrap :: "
    "1 1 1 free $iflabel{ gpt } $reusemethod{ } method{ biosgrub } . "
    "538 538 1075 free $iflabel{ gpt } $reusemethod{ } method{ efi } format{ } . "
    "4000 10000 -1 ext4 method{ format } format{ } use_filesystem{ } filesystem{ ext4 } mountpoint{ / } ."
)
# This script finds the disk to erase, and only then sets partman-auto/method, which starts automatic partitioning. The
# preseed file must not set that method. If the script fails, the installer shows a dialog but can go on, and with the
# method set it would erase a host's only disk without asking.
_BEFORE_PARTITIONING = """#!/bin/sh
set -e
cp -r /cdrom/bootstrap /tmp/
cd /tmp/bootstrap
disk=$(sh ./find-disk)
sh ./network
if [ -s resolv.conf ]; then cat resolv.conf > /etc/resolv.conf; fi
cat > disk.cfg <<END
d-i partman-auto/disk string $disk
d-i grub-installer/bootdev string $disk
d-i partman-auto/method string regular
END
debconf-set-selections /tmp/bootstrap/disk.cfg
"""
_FINISH = """#!/bin/sh
set -e
cd /tmp/bootstrap
put() { mkdir -p "$(dirname "/target$2")"; cat "$1" > "/target$2"; chmod "$3" "/target$2"; }

user=$(cat user)
home=/root
if [ "$user" != root ]; then
  home=/home/$user
  chroot /target useradd --create-home --shell /bin/bash --uid "$(cat uid)" -- "$user"
  put sudoers /etc/sudoers.d/bootstrap 440
fi
chroot /target chpasswd --encrypted < password
put authorized_keys "$home/.ssh/authorized_keys" 600
chmod 700 "/target$home/.ssh"
chroot /target chown -R "$user:" "$home/.ssh"

rm -f /target/etc/ssh/ssh_host_*
put host_key /etc/ssh/ssh_host_ed25519_key 600
put host_key.pub /etc/ssh/ssh_host_ed25519_key.pub 644
put sshd.conf /etc/ssh/sshd_config.d/10-bootstrap.conf 644

cat fstab >> /target/etc/fstab
put hostname /etc/hostname 644
put hosts /etc/hosts 644
put interfaces /etc/network/interfaces 644
if [ -s resolv.conf ]; then put resolv.conf /etc/resolv.conf 644; fi
for link in *.link; do put "$link" "/etc/systemd/network/$link" 644; done
in-target update-initramfs -u
"""
_FIXED = """\
d-i debian-installer/locale string en_US.UTF-8
d-i keyboard-configuration/xkb-keymap select us
d-i hw-detect/load_firmware boolean true
d-i netcfg/enable boolean false
d-i netcfg/get_domain string
d-i passwd/root-login boolean true
d-i passwd/root-password-crypted password *
d-i passwd/make-user boolean false
d-i clock-setup/utc boolean true
d-i clock-setup/ntp boolean false
d-i time/zone string Etc/UTC
d-i partman/early_command string sh /cdrom/bootstrap/before-partitioning
d-i partman-partitioning/choose_label select gpt
d-i partman-partitioning/default_label string gpt
d-i partman-partitioning/confirm_write_new_label boolean true
d-i partman-lvm/device_remove_lvm boolean true
d-i partman-lvm/confirm boolean true
d-i partman-lvm/confirm_nooverwrite boolean true
d-i partman-basicfilesystems/no_swap boolean false
d-i partman-efi/non_efi_system boolean true
d-i partman/choose_partition select finish
d-i partman/confirm boolean true
d-i partman/confirm_nooverwrite boolean true
d-i apt-setup/use_mirror boolean true
d-i apt-setup/cdrom/set-first boolean false
d-i apt-setup/disable-cdrom-entries boolean true
tasksel tasksel/first multiselect standard
popularity-contest popularity-contest/participate boolean false
d-i grub-installer/only_debian boolean true
d-i grub-installer/with_other_os boolean true
d-i preseed/late_command string sh /tmp/bootstrap/finish
d-i finish-install/reboot_in_progress note
"""


def _preseed(installation: Installation, codename: str) -> str:
    bonds = ["ifenslave"] if any(link["bond"] for link in installation.network["links"]) else []
    wanted = ["openssh-server", "python3", "sudo", "ca-certificates", *bonds, *packages(installation.erasure)]
    values = {
        "netcfg/get_hostname": installation.hostname.split(".")[0],
        "partman-auto/expert_recipe": _RECIPE,
        "pkgsel/include": " ".join(wanted),
        # Any country makes the installer use Debian's own mirror. A site's mirror replaces this value below.
        "mirror/country": "US",
        "mirror/http/proxy": installation.proxy,
    }
    if installation.mirror:
        mirror = urlsplit(installation.mirror)
        values |= {
            "mirror/country": "manual",
            "mirror/protocol": mirror.scheme,
            f"mirror/{mirror.scheme}/hostname": mirror.netloc,
            f"mirror/{mirror.scheme}/directory": mirror.path or "/",
            f"mirror/{mirror.scheme}/proxy": installation.proxy,
        }
    if installation.security_mirror:
        source = f"{installation.security_mirror} {codename}-security main non-free-firmware"
        values["apt-setup/local0/repository"] = source
    # Write each backslash as %5C, because one at the end of a value would join the next line to it.
    lines = [
        f"d-i {name} string {value}".replace("\\", "%5C").rstrip() + "\n" for name, value in values.items()
    ]
    # A site with its own mirror may not reach Debian's security server. So for such a site, turn that server off. The
    # `local0` repository above replaces it, if there is a security mirror.
    return "".join(
        [_FIXED, *lines, "d-i apt-setup/services-select multiselect\n" if installation.mirror else ""]
    )


def answers(installation: Installation, secrets: Secrets, codename: str) -> Answers:
    login, network, hostname = installation.login, installation.network, installation.hostname
    names = " ".join(dict.fromkeys([hostname, hostname.split(".")[0]]))
    own = {
        "before-partitioning": _BEFORE_PARTITIONING,
        "finish": _FINISH,
        "network": ifupdown.installer_script(network),
        "interfaces": ifupdown.interfaces(network),
        "resolv.conf": ifupdown.resolv_conf(network),
        **ifupdown.link_files(network),
        "hostname": f"{hostname}\n",
        "hosts": f"127.0.0.1 localhost\n127.0.1.1 {names}\n::1 localhost ip6-localhost ip6-loopback\n",
        "user": f"{login['user']}\n",
        "uid": f"{login['uid']}\n",
        "password": f"{login['user']}:{secrets.password_hash}\n",
        "sudoers": f"{login['user']} {sudo_rule(login)}\n",
        "authorized_keys": "".join(f"{key}\n" for key in login["authorized_keys"]),
        "host_key": secrets.private_key,
        "host_key.pub": f"{secrets.public_key}\n",
    }
    files = {"/preseed.cfg": _preseed(installation, codename)} | {
        f"/bootstrap/{name}": text for name, text in own.items()
    }
    arguments = (
        "auto=true",
        "priority=critical",
        "locale=en_US.UTF-8",
        "keymap=us",
        "file=/cdrom/preseed.cfg",
    )
    return Answers(files | shared_files(installation), (*arguments, "---", *installation.kernel_arguments))
