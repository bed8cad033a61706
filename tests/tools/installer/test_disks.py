"""Runs the installers' disk scripts in BusyBox on image files, with the real blkid and mke2fs.

The scripts' paths are rewritten to a temporary folder, which has a mock of /sys. udevadm, pvs, mdadm, blockdev and
poweroff are mocks too.
"""

import dataclasses
import hashlib
import os
import re
import shutil
import struct
import subprocess
import uuid
import zlib

import pytest
import yaml

from bootstrap.os_install.installer.erasure import Erasure
from bootstrap.os_install.installer.installation import Secrets
from bootstrap.os_install.installer.medium import Medium, files_for
from tests.unit.reimage.servers import facts, planned

SECTORS = 65536
# The start and size of each partition, in sectors.
LAYOUT = [(2048, 2048), (4096, 8192), (12288, 49152)]
# Both Debian 12's and Debian 13's installers have these BusyBox applets. The scripts can run no others here.
APPLETS = "awk basename cat chmod cp dd dirname ln mkdir mv readlink rm sed sh sha256sum touch tr wc"
MOCKS = {
    "udevadm": """case $2 in
      --export-db) cat ROOT/udev/* ;;
      --query=property) sed -n 's/^E: //p' "ROOT/udev/${3##*/}" ;;
    esac""",
    "pvs": "cat ROOT/pvs",
    "mdadm": "echo '    Data Offset : 4096 sectors'",
    "poweroff": "touch ROOT/off",
    "debconf-set-selections": 'cp "$1" ROOT/selections',
    "parted_devices": r"printf '%s\t1\tmodel\n' ROOT/dev/sda ROOT/dev/sdb ROOT/dev/sdaa ROOT/dev/md0",
    **dict.fromkeys(["blockdev", "sleep", "sync", "systemd-run"], ""),
}
ABSOLUTE = re.compile(
    r"(?<![\w}$.])/(?=dev/(?!null|zero)|sys/|cdrom/|tmp/|run/|target\b|autoinstall|bin/parted|(var/)?lib/partman|etc/resolv)"
)


def gpt(partitions):
    """Returns the first 34 and the last 33 sectors of a disk with a GPT."""
    entries = b"".join(
        struct.pack("<16s16sQQ80x", uuid.uuid4().bytes, uuid.uuid4().bytes, start, start + size - 1)
        for start, size in partitions
    ).ljust(16384, b"\0")
    disk_id, last = uuid.uuid4().bytes, SECTORS - 1

    def header(own, other, entries_at):
        def packed(checksum):
            places = (own, other, 34, last - 33, disk_id, entries_at)
            fields = (b"EFI PART", 1 << 16, 92, checksum, *places, 128, 128, zlib.crc32(entries))
            return struct.pack("<8sIII4xQQQQ16sQIII", *fields)

        return packed(zlib.crc32(packed(0))).ljust(512, b"\0")

    return mbr(0xEE) + header(1, last, 2) + entries, entries + header(last, 1, last - 32)


def mbr(kind=0):
    entry = struct.pack("<4xB3xII", kind, 1, SECTORS - 1) if kind else b""
    return bytes(446) + entry.ljust(64, b"\0") + b"\x55\xaa"


class Disk:
    def __init__(self, root, name, *udev):
        self.root, self.name = root, name
        self.file, self.sys = root / "dev" / name, root / "sys/class/block" / name
        self.file.touch()
        os.truncate(self.file, SECTORS * 512)
        (self.sys / "queue").mkdir(parents=True)
        (self.sys / "size").write_text(f"{SECTORS}\n")
        (self.sys / "queue/logical_block_size").write_text("512\n")
        self.tell_udev(f"P: /devices/block/{name}", f"N: {name}", "E: DEVTYPE=disk", *udev)

    def tell_udev(self, *lines):
        with (self.root / "udev" / self.name).open("a") as database:
            database.writelines(f"{line}\n" for line in lines)

    def write(self, sector, data):
        with self.file.open("r+b") as image:
            image.seek(sector * 512)
            image.write(data)

    def partition(self, layout=LAYOUT, kernel_sees_it=True):
        first, last = gpt(layout)
        self.write(0, first)
        self.write(SECTORS - 33, last)
        for number, (start, size) in enumerate(layout if kernel_sees_it else [], 1):
            name = f"{self.name}{number}"
            (self.sys / name).mkdir(exist_ok=True)
            (self.sys / name / "start").write_text(f"{start}\n")
            (self.sys / name / "size").write_text(f"{size}\n")
            self.tell_udev(f"P: /devices/block/{self.name}/{name}", f"N: {name}", "E: DEVTYPE=partition")

    def format(self, start=LAYOUT[2][0]):
        options = ["-q", "-F", "-t", "ext4", "-E", f"offset={start * 512},nodiscard"]
        subprocess.run(["mke2fs", *options, self.file, "8m"], check=True, capture_output=True)

    def make_raid_member(self):
        """Writes enough of an md 1.2 superblock into the root's partition for blkid."""
        block = bytearray(struct.pack("<II8x16s", 0xA92B4EFC, 1, uuid.uuid4().bytes).ljust(256, b"\0"))
        struct.pack_into("<Q", block, 144, 8)
        total = sum(struct.unpack("<64I", block))
        struct.pack_into("<I", block, 216, ((total & 0xFFFFFFFF) + (total >> 32)) & 0xFFFFFFFF)
        self.write(LAYOUT[2][0] + 8, block)

    def digest(self):
        return hashlib.sha256(self.file.read_bytes()).hexdigest()


class Server:
    def __init__(self, root):
        self.root = root
        for folder in ("dev", "udev", "bin", "tmp", "run", "etc", "lib/partman/finish.d", "target/etc"):
            (root / folder).mkdir(parents=True)
        for applet in APPLETS.split():
            (root / "bin" / applet).symlink_to(shutil.which("busybox"))
        (root / "bin/blkid").symlink_to(shutil.which("blkid"))
        for name, script in MOCKS.items():
            (root / "bin" / name).write_text(f"#!/bin/sh\n{script.replace('ROOT', str(root))}\n")
            (root / "bin" / name).chmod(0o755)
        shared = "E: ID_SCSI_SERIAL=RAID"
        self.sda = Disk(root, "sda", "S: disk/by-id/ata-PM893_S1", "E: ID_SERIAL_SHORT=S1", shared)
        wwns = "E: ID_WWN_WITH_EXTENSION=0x5207", "E: ID_WWN=0x52"
        self.sdb = Disk(root, "sdb", "E: ID_SERIAL_SHORT=S10", *wwns, shared)

    def insert(self, *disk_ids, os_name="debian", erases_data=False):
        erasure = Erasure(disk_ids[0], raid1_id="".join(disk_ids[1:]))
        installation = dataclasses.replace(planned(facts()), erasure=erasure, erases_data=erases_data)
        files = files_for(Medium(os_name, "", "amd64", False, "trixie"), installation, Secrets("", ""))
        for path, text in (files | {"/bootstrap/network": ""}).items():
            file = self.root / ("." if path == "/autoinstall.yaml" else "cdrom") / path[1:]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(ABSOLUTE.sub(f"{self.root}/", text))

    def run(self, script, *arguments):
        command = [self.root / "bin/sh", self.root / script, *arguments]
        environment = {"PATH": str(self.root / "bin")}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert not done.stderr or (self.root / "off").exists(), done.stderr
        return done

    def disks(self, command):
        assert self.run("cdrom/bootstrap/disks", command).returncode == 0

    def refusal(self):
        """Starts the installer. Returns the console's text if the installer stopped with no change, or else ""."""
        console, off = self.root / "dev/console", self.root / "off"
        console.write_text("")
        off.unlink(missing_ok=True)
        before = self.sda.digest(), self.sdb.digest()
        if self.run("cdrom/bootstrap/before-partitioning").returncode == 0:
            assert not off.exists()
            return ""
        assert off.exists() and (self.sda.digest(), self.sdb.digest()) == before
        assert "No disk was changed" in console.read_text()
        return console.read_text()

    def selections(self):
        lines = (self.root / "selections").read_text().replace(str(self.root), "").splitlines()
        return {line.split()[1]: line.split(maxsplit=3)[3] for line in lines}

    def storage(self):
        text = (self.root / "autoinstall.yaml").read_text().replace(str(self.root), "")
        return {action["id"]: action for action in yaml.safe_load(text)["storage"]["config"]}


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


@pytest.mark.parametrize(("wanted", "disk"), [("S1", "sda"), ("ata-PM893_S1", "sda"), ("0x52", "sdb")])
def test_the_installer_takes_the_one_named_disk(server, wanted, disk):
    server.insert(wanted)
    assert not server.refusal()
    assert server.selections() == {
        "partman-auto/disk": f"/dev/{disk}",
        "grub-installer/bootdev": f"/dev/{disk}",
        "partman-auto/method": "regular",
    }


@pytest.mark.parametrize("os_name", ["debian", "ubuntu"])
@pytest.mark.parametrize(
    ("wanted", "said"),
    [
        (["82"], "0 disks have the id 82"),
        (["s*"], "0 disks"),
        (["raid"], "2 disks"),
        (["S1", "S2"], "0 disks have the id s2"),
        (["S10", "0x52"], "Both disk ids name sdb"),
    ],
)
def test_the_installer_stops_unless_each_id_names_one_disk(server, os_name, wanted, said):
    server.insert(*wanted, os_name=os_name, erases_data=True)
    assert said in server.refusal()


@pytest.mark.parametrize("prepare", [lambda disk: disk.partition([]), lambda disk: disk.write(0, mbr())])
def test_an_empty_partition_table_is_blank(server, prepare):
    prepare(server.sda)
    server.insert("S1")
    assert not server.refusal()


DATA = {
    "a partition": lambda disk: disk.partition(),
    "a file system on the whole disk": lambda disk: disk.format(0),
    "a GPT that the kernel does not list": lambda disk: disk.partition(kernel_sees_it=False),
    "only the backup of a GPT": lambda disk: (
        disk.partition(kernel_sees_it=False),
        disk.write(1, bytes(16896)),
    ),
    "an MBR that the kernel does not list": lambda disk: disk.write(0, mbr(0x83)),
    "an end that cannot be read": lambda disk: os.truncate(disk.file, SECTORS * 512 - 512),
}


@pytest.mark.parametrize("data", DATA)
def test_data_on_either_disk_stops_the_installer(server, data):
    DATA[data](server.sdb)
    server.insert("S1", "S10")
    assert "The disk sdb holds data" in server.refusal()


def test_only_the_named_disk_is_erased_and_shown_to_partman(server):
    for disk in (server.sda, server.sdb):
        disk.partition()
        disk.format()
    kept = server.sdb.digest()
    server.insert("S1", erases_data=True)
    assert not server.refusal()
    assert (any(server.sda.file.read_bytes()), server.sdb.digest()) == (False, kept)
    listed = server.run("bin/parted_devices").stdout.replace(str(server.root), "")
    assert listed.split()[::3] == ["/dev/sda", "/dev/md0"]


def half_installed(server, raid=False):
    server.insert("S1", os_name="ubuntu")
    server.sda.partition()
    if raid:
        server.sda.make_raid_member()
    server.sda.format(LAYOUT[2][0] + (4096 if raid else 0))
    server.disks("mark")
    assert not server.refusal()


@pytest.mark.parametrize("change", [Disk.format, Disk.partition])
def test_an_unfinished_install_goes_on_unless_its_disk_was_reused(server, change):
    half_installed(server)
    change(server.sda)
    assert "holds data" in server.refusal()


def test_a_new_file_system_inside_the_mirror_voids_the_mark(server):
    half_installed(server, raid=True)
    server.sda.format(LAYOUT[2][0] + 4096)
    assert "holds data" in server.refusal()


def test_the_new_os_removes_the_mark_and_has_what_bootstrap_needs(server):
    half_installed(server)
    target = server.root / "target"
    (target / "etc/fstab").write_text(
        "UUID=1 / ext4 defaults 0 1\nUUID=2  /boot/efi   vfat    umask=0077   0 1\n"
    )
    assert server.run("run/bootstrap/configure-target").returncode == 0
    assert (target / "etc/ssh/host_key_is_from_image").read_text() == ""
    assert "umask=0077,nofail " in (target / "etc/fstab").read_text()

    unit = (target / "etc/systemd/system/multi-user.target.wants/bootstrap-install.service").read_text()
    script, command = re.search(r"ExecStart=/bin/sh /(\S+) (\w+)", unit).groups()
    assert server.run(target / script, command).returncode == 0
    assert "holds data" in server.refusal()


def share_an_array(server):
    for disk in (server.sda, server.sdb):
        disk.partition()
        disk.tell_udev("E: ID_FS_TYPE=linux_raid_member", "E: ID_FS_UUID=7")


def share_a_volume_group(server, first="sda"):
    server.sdb.tell_udev("E: ID_FS_TYPE=LVM2_member")
    (server.root / "pvs").write_text(f"  {server.root}/dev/{first} vg-7\n  {server.sdb.file} vg-7\n")


def share_a_volume_group_above_an_array(server):
    (server.root / "sys/class/block/md0/slaves/sda").mkdir(parents=True)
    (server.root / "dev/md0").touch()
    share_a_volume_group(server, "md0")


@pytest.mark.parametrize("share", [share_an_array, share_a_volume_group, share_a_volume_group_above_an_array])
def test_a_disk_that_shares_storage_is_erased_only_with_the_other_disk(server, share):
    share(server)
    server.insert("S1", erases_data=True)
    assert "on sda also uses sdb" in server.refusal()
    server.insert("S1", "S10", erases_data=True)
    assert not server.refusal()
    assert server.selections()["partman-auto-raid/recipe"] == "1 2 0 ext4 / /dev/sda3#/dev/sdb3 ."
    assert server.selections()["grub-installer/bootdev"] == "/dev/sda /dev/sdb"


@pytest.mark.parametrize("is_uefi", [False, True])
def test_ubuntu_puts_grub_on_both_disks_of_a_mirror(server, is_uefi):
    if is_uefi:
        (server.root / "sys/firmware/efi").mkdir(parents=True)
    server.insert("S10", "S1", os_name="ubuntu")
    assert not server.refusal()
    actions = server.storage()
    disks = [(actions[name]["path"], actions[name]["wwn"]) for name in ("disk0", "disk1")]
    assert disks == [("/dev/sdb", "0x5207"), ("/dev/sda", "")]
    with_grub = [name for name, action in actions.items() if action.get("grub_device")]
    assert with_grub == (["efi0", "efi1"] if is_uefi else ["disk0", "disk1"])
