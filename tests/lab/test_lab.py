"""`bootstrap lab`, driven through the command line on the smallest lab that shows each behaviour."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from bootstrap.lab import layout, machine, requirements
from bootstrap.lab.processes import Process

BOOTSTRAP = os.environ.get("BOOTSTRAP", str(Path(sys.executable).with_name("bootstrap")))
BOOT_ID = "/proc/sys/kernel/random/boot_id"
IDENTITY = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub /sys/class/dmi/id/product_uuid"
FORBIDDEN_CAPABILITIES = {
    "DAC_READ_SEARCH": 2,
    "SYS_MODULE": 16,
    "SYS_RAWIO": 17,
    "SYS_BOOT": 22,
    "SYS_RESOURCE": 24,
    "SYS_TIME": 25,
    "SYSLOG": 34,
}

pytestmark = pytest.mark.skipif(requirements.missing() is not None, reason=str(requirements.missing()))


def call(*argv: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=900)


def eventually(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@dataclass
class Lab:
    directory: Path

    def attempt(self, command: str, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return call(BOOTSTRAP, "lab", command, "--dir", self.directory, *arguments, stdin=stdin)

    def do(self, command: str, *arguments: str) -> str:
        done = self.attempt(command, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def sh(self, host: str, script: str) -> str:
        return self.do("exec", host, "--", "sh", "-ec", script).strip()

    def ssh(self, host: str, command: str) -> subprocess.CompletedProcess[str]:
        options = ["-o", "BatchMode=yes", "-o", "ConnectTimeout=2", "-o", "StrictHostKeyChecking=yes"]
        return call("ssh", "-F", self.directory / "ssh_config", *options, host, command)

    @property
    def layout(self) -> layout.Lab:
        return layout.Lab.at(self.directory)


@pytest.fixture(scope="class")
def lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    lab = Lab(tmp_path_factory.mktemp("lab") / "with a space")
    try:
        lab.do("up", "--control-plane", "1", "--workers", "1")
        yield lab
    finally:
        lab.do("down")


class TestRunningLab:
    def test_hosts_are_bare_and_healthy(self, lab: Lab) -> None:
        assert lab.sh("cp1", "systemctl is-system-running") == "running"
        assert lab.sh("cp1", "for p in containerd kubeadm gpg curl; do command -v $p || true; done") == ""
        assert lab.sh("cp1", "sysctl -n net.ipv4.ip_forward; ls /sys/module; tail -n +2 /proc/swaps") == "0"

    def test_hosts_differ(self, lab: Lab) -> None:
        first, second = (lab.sh(host, f"{IDENTITY} {BOOT_ID}").splitlines() for host in ("cp1", "w1"))
        assert len({*first, *second}) == 8

    def test_ansible_reaches_the_hosts_through_the_inventory(self, lab: Lab) -> None:
        ansible = Path(sys.executable).with_name("ansible")
        done = call(
            ansible, "-i", lab.directory / "inventory.ini", "all", "--become", "-m", "raw", "-a", "id"
        )
        assert done.stdout.count("uid=0(root)") == 2, done.stdout + done.stderr

    def test_exec_passes_on_input_output_and_exit_code(self, lab: Lab) -> None:
        done = lab.attempt("exec", "w1", "--", "sh", "-c", "cat; id -u >&2; exit 7", stdin="in\n")
        assert (done.returncode, done.stdout, done.stderr) == (7, "in\n", "0\n")

    def test_an_unknown_host_is_refused(self, lab: Lab) -> None:
        done = lab.attempt("stop", "w9")
        assert done.returncode == 2
        assert "cp1, w1" in done.stderr

    def test_root_on_a_host_is_nobody_on_the_workstation(self, lab: Lab) -> None:
        for ids in ("uid_map", "gid_map"):
            inside, outside, _ = lab.sh("w1", f"cat /proc/1/{ids}").split()
            assert inside == "0" and int(outside) > 65535
        status = dict(line.split(":", 1) for line in lab.sh("w1", "cat /proc/1/status").splitlines())
        assert [
            name for name, bit in FORBIDDEN_CAPABILITIES.items() if int(status["CapBnd"], 16) >> bit & 1
        ] == []
        assert status["Seccomp"].strip() == "2"

    def test_a_host_cannot_take_all_memory(self, lab: Lab) -> None:
        limit = lab.sh("w1", "cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes")
        assert int(limit) == 2 << 30

    @pytest.mark.parametrize(
        ("arguments", "error"),
        [
            pytest.param("socket.AF_VSOCK", "OSError", id="vsock"),
            pytest.param("proto=socket.IPPROTO_MPTCP", "not implemented", id="multipath_tcp"),
            pytest.param("socket.AF_NETLINK, socket.SOCK_RAW, 11", "not implemented", id="process_connector"),
            pytest.param("socket.AF_NETLINK, socket.SOCK_RAW, 6", "not implemented", id="ipsec"),
            pytest.param("socket.AF_NETLINK, socket.SOCK_RAW, 16", "not implemented", id="generic_netlink"),
            pytest.param("socket.AF_PACKET, socket.SOCK_RAW", "not implemented", id="packets_on_a_worker"),
        ],
    )
    def test_a_host_cannot_open_a_withheld_socket(self, lab: Lab, arguments: str, error: str) -> None:
        opening = f"import socket; socket.socket({arguments})"
        assert error in lab.attempt("exec", "w1", "--", "python3", "-c", opening).stderr

    def test_the_kernel_and_its_devices_are_out_of_reach(self, lab: Lab) -> None:
        mounts = {row.split()[1]: row.split()[3] for row in lab.sh("w1", "cat /proc/mounts").splitlines()}
        assert mounts["/sys"].startswith("ro,") and mounts["/proc/sys"].startswith("ro,")
        assert (
            lab.sh("w1", "find /proc/sysrq-trigger /proc/sys/vm /proc/sys/kernel/panic -writable || true")
            == ""
        )
        devices = lab.sh("w1", r"find /dev -path /dev/pts -prune -o \( -type b -o -type c \) -printf '%f\n'")
        assert set(devices.split()) <= {"console", "full", "null", "random", "tty", "urandom", "zero"}

    def test_a_host_cannot_regain_capabilities_in_a_user_namespace(self, lab: Lab) -> None:
        assert lab.sh("w1", "unshare --user true 2>/dev/null || echo refused") == "refused"

    def test_the_network_has_no_way_out(self, lab: Lab) -> None:
        routes = call("ip", "-n", lab.layout.name, "route").stdout.splitlines()
        assert [route.split()[0] for route in routes] == [str(lab.layout.subnet)]
        assert f"inet {lab.layout.gateway}/" not in call("ip", "address").stdout

    def test_packages_install_and_modules_load_at_boot(self, lab: Lab) -> None:
        url = f"http://{lab.layout.gateway}/kubernetes/core:/stable:/v1.33/deb/"
        key = "/etc/apt/keyrings/kubernetes.asc"
        lab.sh(
            "w1",
            f"""/usr/lib/apt/apt-helper download-file {url}Release.key {key}
            echo 'deb [signed-by={key}] {url} /' >/etc/apt/sources.list.d/kubernetes.list
            apt-get update --error-on=any && apt-get install --yes kmod kubeadm=1.33.4-1.1
            echo br_netfilter >/etc/modules-load.d/test.conf
            echo net.ipv4.ip_forward=1 >/etc/sysctl.d/test.conf""",
        )
        assert (
            lab.sh("w1", "kubeadm version -o short; modprobe overlay; ls /sys/module") == "v1.33.4\noverlay"
        )
        lab.do("stop", "w1")
        lab.do("start", "w1")
        assert lab.sh("w1", "ls /sys/module; sysctl -n net.ipv4.ip_forward") == "br_netfilter\n1"

    def test_a_reboot_keeps_the_disk_and_nothing_else(self, lab: Lab) -> None:
        before = lab.sh("w1", f"touch /root/kept /run/lost; ip link add lost type bridge; cat {BOOT_ID}")
        lab.ssh("w1", "sudo systemctl reboot")
        eventually(lambda: lab.ssh("w1", f"cat {BOOT_ID}").stdout.strip() not in ("", before))
        lab.sh("w1", "test -e /root/kept; test ! -e /run/lost; test ! -e /sys/class/net/lost")

    def test_a_host_that_powers_off_stays_off(self, lab: Lab) -> None:
        lab.ssh("w1", "sudo systemctl poweroff")
        eventually(lambda: not machine.supervisor(lab.layout.host("w1")).alive())
        lab.do("up")
        assert "powered off" in lab.attempt("exec", "w1", "--", "true").stderr
        lab.do("start", "w1")
        assert lab.ssh("w1", "true").returncode == 0

    def test_wipe_gives_a_fresh_system_on_the_same_hardware(self, lab: Lab) -> None:
        before = lab.sh("w1", f"touch /root/lost /var/lib/kubelet/lost; {IDENTITY}").splitlines()
        lab.do("wipe", "w1")
        after = lab.sh(
            "w1", f"test ! -e /root/lost; test ! -e /var/lib/kubelet/lost; {IDENTITY}"
        ).splitlines()
        assert [old == new for old, new in zip(before, after, strict=True)] == [False, False, True]
        lab.do("up")
        assert "IDENTIFICATION HAS CHANGED" in lab.ssh("w1", "true").stderr

    def test_up_grows_the_lab_and_keeps_edits(self, lab: Lab) -> None:
        inventory = lab.directory / "inventory.ini"
        edited = inventory.read_text().replace("w1 ", "w1 rack=a1 ") + "mine=1\n"
        inventory.write_text(edited)
        boot = lab.sh("cp1", f"cat {BOOT_ID}")
        lab.do("up", "--workers", "2")
        assert (
            inventory.read_text().replace(f"w2 ansible_host={lab.layout.host('w2').address}\n", "") == edited
        )
        assert lab.ssh("w2", "hostname").stdout == "w2\n"
        assert lab.sh("cp1", f"cat {BOOT_ID}") == boot


def test_up_mends_and_down_clears_a_crashed_lab(tmp_path: Path) -> None:
    lab = Lab(tmp_path)
    (tmp_path / "notes").write_text("mine")

    def crash() -> None:
        for record in sorted(lab.layout.state.rglob("*.pid"), reverse=True):
            if Process(record).alive():
                os.kill(int(record.read_text().split()[0]), signal.SIGKILL)

    try:
        lab.do("up", "--control-plane", "1", "--workers", "0")
        crash()
        lab.do("up")
        assert lab.ssh("cp1", "true").returncode == 0
        container = lab.layout.host("cp1").container
        fields = "{{.Id}} {{range .Mounts}}{{.Name}} {{end}}"
        traces = [lab.layout.name, *call("podman", "inspect", "--format", fields, container).stdout.split()]
        crash()
    finally:
        lab.do("down")

    listings = (
        ["podman", "ps", "--all"],
        ["podman", "volume", "ls"],
        ["ip", "netns"],
        ["ps", "-eww", "-o", "args"],
    )
    left = "".join(call(*listing).stdout for listing in listings) + Path("/proc/mounts").read_text()
    assert [trace for trace in traces if trace in left] == []
    assert not lab.layout.state.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_down_works_once_the_directory_is_deleted(tmp_path: Path) -> None:
    lab = Lab(tmp_path / "lab")
    try:
        lab.do("up", "--control-plane", "1", "--workers", "0")
        shutil.rmtree(lab.directory)
    finally:
        lab.do("down")
    assert not lab.layout.namespace.exists()


def test_a_foreign_inventory_is_neither_overwritten_nor_deleted(tmp_path: Path) -> None:
    (tmp_path / "inventory.ini").write_text("mine")
    assert Lab(tmp_path).attempt("up").returncode == 2
    Lab(tmp_path).do("down")
    assert (tmp_path / "inventory.ini").read_text() == "mine"
