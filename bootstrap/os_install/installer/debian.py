"""Writes the preseed file and the scripts for debian-installer."""

from urllib.parse import urlsplit

from bootstrap.os_install.installer import ifupdown
from bootstrap.os_install.installer.erasure import packages
from bootstrap.os_install.installer.installation import Answers, Installation, Secrets
from bootstrap.os_install.installer.shared_files import INSTALL_APT_OPTIONS, shared_files, sudo_rule

# The layout of each erased disk: a partition for GRUB under BIOS, one for UEFI, and the rest for the root file system.
# No swap. The scripts below rely on these partitions' numbers.
_BOOT_PARTITIONS = "1 1 1 free method{ biosgrub } . 538 538 1075 free method{ efi } format{ } ."
_ROOT = "4000 10000 -1 ext4 method{ format } format{ } use_filesystem{ } filesystem{ ext4 } mountpoint{ / } ."
_MIRRORED_ROOT = "4000 10000 -1 raid method{ raid } ."
_PARTITION = 'partition() { case $1 in *[0-9]) echo "$1p$2" ;; *) echo "$1$2" ;; esac; }'
# This script finds the disks to erase, and only then sets partman-auto/method, which starts automatic partitioning. The
# preseed file must not set that method. If the script fails, the installer shows a dialog but can go on, and with the
# method set it would erase a host's only disk without asking.
_BEFORE_PARTITIONING = rf"""#!/bin/sh
set -e
{_PARTITION}
# The installer unmounts the CD later.
cp -r /cdrom/bootstrap /tmp/
cd /tmp/bootstrap
sh ./disks choose > chosen
sh ./network || sh ./disks stop "The network could not be set up. No disk was changed."
if [ -s resolv.conf ]; then cat resolv.conf > /etc/resolv.conf; fi

# Hide the kept disks from partman, which would install GRUB into an EFI partition on any of them.
lister=/bin/parted_devices
[ -e $lister.all ] || mv $lister $lister.all
cat > $lister <<END
#!/bin/sh
$lister.all | awk 'NR == FNR {{ chosen[\$1] = 1; next }} \$1 in chosen || \$1 ~ "^/dev/md"' /tmp/bootstrap/chosen -
END
# These two files keep partman from starting the RAID arrays and LVM volumes on the kept disks.
mkdir -p /var/lib/partman
touch /var/lib/partman/md /var/lib/partman/lvm
# The mark is written after partman has mounted the disks. Before that, a write would make udev re-read the partition
# table, and the partitions would vanish for a moment.
hook=/lib/partman/finish.d/21bootstrap_mark
printf '#!/bin/sh\nsh /tmp/bootstrap/disks mark || true\n' > $hook
chmod +x $lister $hook
if [ -s lasting-mirrors ]; then
  # The mirror is an offline bundle, whose signed indexes may be past their Valid-Until date.
  hook=/usr/lib/post-base-installer.d/01bootstrap_apt
  mkdir -p "$(dirname $hook)"
  printf '#!/bin/sh\necho "Acquire::Check-Valid-Until false;" > {INSTALL_APT_OPTIONS}\n' > $hook
  chmod +x $hook
fi

sh ./disks erase || sh ./disks stop "The disk could not be erased."
set -- $(cat chosen)
{{
  echo "d-i partman-auto/disk string $*"
  echo "d-i grub-installer/bootdev string $*"
  if [ $# = 2 ]; then
    echo "d-i partman-auto-raid/recipe string 1 2 0 ext4 / $(partition "$1" 3)#$(partition "$2" 3) ."
    echo "d-i partman-auto/method string raid"
  else
    echo "d-i partman-auto/method string regular"
  fi
}} > disk.cfg
debconf-set-selections /tmp/bootstrap/disk.cfg
"""
# Debian installs GRUB for UEFI on only one disk. For a mirrored root, this script copies GRUB to the other disk, and
# has apt repeat the copy after each change of packages.
_SECOND_EFI_PARTITION = rf"""#!/bin/sh
set -e
{_PARTITION}
[ -d /sys/firmware/efi ] || exit 0
copy='if mountpoint -q /boot/efi && mountpoint -q /boot/efi2; then cp -ru /boot/efi/EFI /boot/efi2/; fi'
for disk in $(cat chosen); do
  efi=$(partition "$disk" 2)
  if grep -q "^$efi /target/boot/efi " /proc/mounts; then continue; fi
  mkdir -p /target/boot/efi2
  mount -t vfat "$efi" /target/boot/efi2
  cp -r /target/boot/efi/EFI /target/boot/efi2/
  umount /target/boot/efi2
  echo "UUID=$(blkid -p -o value -s UUID "$efi") /boot/efi2 vfat umask=0077,nofail 0 2" >> /target/etc/fstab
  echo "DPkg::Post-Invoke {{ \"$copy || true\"; }};" > /target/etc/apt/apt.conf.d/90bootstrap-copy-efi
  loader=$(basename /target/boot/efi/EFI/debian/shim*.efi)
  # Debian 12's in-target does not mount the UEFI variables. Without a boot entry, most firmware still boots the disk
  # through EFI/BOOT, so a failure is not fatal.
  in-target sh -c '
    variables=/sys/firmware/efi/efivars
    mountpoint -q $variables || mount -t efivarfs efivarfs $variables
    efibootmgr --create --disk "$1" --part 2 --label "debian (second disk)" --loader "$2"
  ' sh "$disk" "\\EFI\\debian\\$loader" || echo "No UEFI boot entry was made for $disk." >&2
done
"""
_FINISH = """#!/bin/sh
set -e
cd /tmp/bootstrap
put() { mkdir -p "$(dirname "/target$2")"; cat "$1" > "/target$2"; chmod "$3" "/target$2"; }

user=$(cat user)
home=/root
if [ "$user" != root ]; then
  home=/home/$user
  # useradd fails if a group has the user's name already, as `operator` does, unless it is told to use that group.
  group=--user-group
  if chroot /target getent group "$user" > /dev/null; then group=--gid=$user; fi
  chroot /target useradd --create-home --shell /bin/bash --uid "$(cat uid)" "$group" -- "$user"
  put sudoers /etc/sudoers.d/bootstrap 440
fi
chroot /target chpasswd --encrypted < password
put authorized_keys "$home/.ssh/authorized_keys" 600
chmod 700 "/target$home/.ssh"
chroot /target chown -R "$user:" "$home/.ssh"

rm -f /target/etc/ssh/ssh_host_*
put host_key /etc/ssh/ssh_host_ed25519_key 600
put host_key.pub /etc/ssh/ssh_host_ed25519_key.pub 644

sh ./configure-target
sh ./second-efi-partition
put hostname /etc/hostname 644
put hosts /etc/hosts 644
put interfaces /etc/network/interfaces 644
if [ -s resolv.conf ]; then put resolv.conf /etc/resolv.conf 644; fi
for link in *.link; do put "$link" "/etc/systemd/network/$link" 644; done
if grep -q ' inet dhcp$' interfaces; then
  # Identify the host to DHCP by its MAC address. By default, both DHCP clients make up a new id on each install.
  if [ -e /target/etc/dhcpcd.conf ]; then sed -i 's/^duid$/clientid/' /target/etc/dhcpcd.conf; fi
  if [ -e /target/etc/dhcp/dhclient.conf ]; then
    echo 'send dhcp-client-identifier = hardware;' >> /target/etc/dhcp/dhclient.conf
  fi
fi
in-target update-initramfs -u
"""
_PACKAGES = ("openssh-server", "python3", "sudo", "ca-certificates", "dbus")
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
d-i partman-md/confirm boolean true
d-i partman-md/confirm_nooverwrite boolean true
d-i partman-basicfilesystems/no_swap boolean false
d-i partman-efi/non_efi_system boolean true
d-i partman/choose_partition select finish
d-i partman/confirm boolean true
d-i partman/confirm_nooverwrite boolean true
d-i apt-setup/use_mirror boolean true
d-i apt-setup/cdrom/set-first boolean false
d-i apt-setup/disable-cdrom-entries boolean true
d-i apt-setup/enable-source-repositories boolean false
d-i pkgsel/run_tasksel boolean false
popularity-contest popularity-contest/participate boolean false
d-i grub-installer/only_debian boolean true
d-i grub-installer/with_other_os boolean true
d-i grub-installer/enable_os_prober_otheros_yes boolean false
d-i grub-installer/force-efi-extra-removable boolean true
d-i preseed/late_command string sh /tmp/bootstrap/finish
d-i finish-install/reboot_in_progress note
"""


def _preseed(installation: Installation, codename: str) -> str:
    bonds = ["ifenslave"] if any(link["bond"] for link in installation.network["links"]) else []
    wanted = [*_PACKAGES, *bonds, *packages(installation.erasure)]
    root = _MIRRORED_ROOT if installation.erasure.raid1_id else _ROOT
    values = {
        "netcfg/get_hostname": installation.hostname.split(".")[0],
        "partman-auto/expert_recipe": f"bootstrap :: {_BOOT_PARTITIONS} {root}",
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
        "second-efi-partition": _SECOND_EFI_PARTITION,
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
