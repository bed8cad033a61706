"""A Debian guest under QEMU's emulator. Its only link to the outside is an SSH port on loopback."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

from bootstrap.lab.artifacts.cache import cached
from bootstrap.lab.artifacts.debian import HOST_PACKAGES, MMDEBSTRAP
from bootstrap.lab.artifacts.versions import DEBIAN
from bootstrap.lab.system import run

# The roles' packages too: the guest has no way out, and apt is slow under emulation.
PACKAGES = (
    f"{HOST_PACKAGES},linux-image-amd64,udev,kmod,systemd-timesyncd,iptables,openssl,containerd,pciutils,"
    "rdma-core,ibverbs-providers,ibverbs-utils,rdmacm-utils,infiniband-diags,perftest"
)
NTP_STAND_IN = """
import socket, struct, time
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 123))
while True:
    request, client = server.recvfrom(48)
    now = struct.pack("!Q", int((time.time() + 2208988800) * 2**32))
    server.sendto(bytes([0x24, 1, 4, 0xEC]) + bytes(8) + b"LOCL" + now + request[40:] + now + now, client)
"""
FILES = {
    "etc/fstab": "/dev/vda / ext4 defaults 0 0\n/dev/vdb none swap sw,x-systemd.makefs 0 0\n",
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/resolv.conf": "",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    "etc/systemd/network/eth0.network": "[Match]\nName=eth0\n[Network]\nAddress=10.0.2.15/24\nGateway=10.0.2.2\n"
    "LinkLocalAddressing=no\n",
    "etc/systemd/system/ntp-stand-in.service": "[Service]\nExecStart=python3 /root/ntp_stand_in.py\n"
    "[Install]\nWantedBy=multi-user.target\n",
    "root/ntp_stand_in.py": NTP_STAND_IN,
}
UNITS = {
    "enable": ["systemd-networkd", "ntp-stand-in"],
    # The roles have to turn these on.
    "disable": ["containerd", "systemd-timesyncd"],
    "mask": ["apt-daily.timer", "apt-daily-upgrade.timer", "serial-getty@ttyS0", "getty@tty1"],
}


def _system():
    options = [
        "--variant=apt",
        f"--include={PACKAGES}",
        "--dpkgopt=force-unsafe-io",
        '--essential-hook=mkdir -p "$1/etc/initramfs-tools/conf.d"',
        '--essential-hook=echo MODULES=list > "$1/etc/initramfs-tools/conf.d/small"',
        '--essential-hook=printf "%s\\n" virtio_pci virtio_blk ext4 > "$1/etc/initramfs-tools/modules"',
        "--dpkgopt=force-confold",
        DEBIAN,
    ]

    def fill(directory):
        run(*MMDEBSTRAP, *options, "root", cwd=directory)

    return cached("guest-system", options, fill, "Debian for the guest", print) / "root"


def _image():
    """A folder with the disk, its kernel, and the keys of both ends."""
    system = _system()

    def fill(directory):
        root = directory / "root"
        run("cp", "--archive", str(system), str(root))
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key", cwd=directory)
        for path, text in {**FILES, "root/.ssh/authorized_keys": (directory / "key.pub").read_text()}.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).unlink(missing_ok=True)
            (root / path).write_text(text)
        for verb, units in UNITS.items():
            run("chroot", str(root), "systemctl", "--root=/", verb, *units)
        host_key = (root / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
        (directory / "known_hosts").write_text(f"guest {host_key}")
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(next(root.glob(f"boot/{name}-*")), directory / name)
        run("mke2fs", "-q", "-t", "ext4", "-d", "root", "disk.img", "2G", cwd=directory)
        run("truncate", "--size=64M", "swap.img", cwd=directory)
        shutil.rmtree(root)

    return cached("guest", [str(system), repr(FILES), repr(UNITS)], fill, "the guest's disk", print)


class Guest:
    def __init__(self, image, port, qemu, console):
        self.port, self._qemu, self._console = port, qemu, console
        options = {
            "IdentityFile": image / "key",
            "IdentitiesOnly": "yes",
            "UserKnownHostsFile": image / "known_hosts",
            "HostKeyAlias": "guest",
            "BatchMode": "yes",
            "ConnectTimeout": 60,
            # The default post-quantum exchange takes seconds under emulation.
            "KexAlgorithms": "curve25519-sha256",
        }
        self.ssh_options = ["-F", "/dev/null", *(f"-o{name}={value}" for name, value in options.items())]

    def _attempt(self, script):
        ssh = ["ssh", *self.ssh_options, "-p", str(self.port), "root@127.0.0.1", "bash -e"]
        return subprocess.run(ssh, input=script, capture_output=True, text=True, timeout=600)

    def run(self, script):
        done = self._attempt(script)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def await_boot(self, other_than=""):
        deadline = time.monotonic() + 900
        while self._attempt("cat /proc/sys/kernel/random/boot_id").stdout.strip() in ("", other_than):
            assert self._qemu.poll() is None and time.monotonic() < deadline, self._console.read_text()[
                -3000:
            ]
            time.sleep(1)
        self.run("systemctl is-system-running --wait || { systemctl --failed; journalctl -b -p err; false; }")

    def reboot(self):
        before = self.run("cat /proc/sys/kernel/random/boot_id")
        self._attempt("systemctl reboot")
        self.await_boot(other_than=before)


@contextmanager
def started(folder):
    """eth0 carries SSH. eth1 and eth2 are wired only to each other. Writes to the disks are thrown away."""
    image = _image()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    console = folder / "console.log"
    command = [
        *(
            "nice",
            "-n",
            "19",
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-m",
            "1024",
            "-nodefaults",
            "-snapshot",
        ),
        *("-display", "none", "-serial", "stdio", "-kernel", "vmlinuz", "-initrd", "initrd.img"),
        *("-append", "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off"),
        *("-drive", "file=disk.img,format=raw,if=virtio", "-drive", "file=swap.img,format=raw,if=virtio"),
        *("-netdev", f"user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:{port}-10.0.2.15:22"),
        *("-device", "virtio-net-pci,netdev=ssh"),
        *("-netdev", "hubport,id=rail1,hubid=1", "-device", "virtio-net-pci,netdev=rail1"),
        *("-netdev", "hubport,id=rail2,hubid=1", "-device", "virtio-net-pci,netdev=rail2"),
        *("-device", "virtio-rng-pci"),
    ]
    with console.open("w") as log:
        qemu = subprocess.Popen(command, cwd=image, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        guest = Guest(image, port, qemu, console)
        guest.await_boot()
        yield guest
    finally:
        qemu.kill()
        qemu.wait()
