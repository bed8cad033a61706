from pathlib import Path

import pytest

from bootstrap.host.fabric import fabric_boot, fabric_guard, rdma_ports, rdma_sysfs
from bootstrap.host.shell import HostError

RECORDINGS = Path(__file__).parents[4] / "shared/recordings"


def recording(name):
    if not (RECORDINGS / name).exists():
        pytest.skip(f"{name} is not in ../shared/recordings")
    return (RECORDINGS / name).read_text()


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    monkeypatch.setattr(rdma_sysfs, "SYS", tmp_path)

    def write(folder, values):
        for name, value in values.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(f"{value}\n")

    return write


@pytest.fixture
def h100(sysfs):
    lines = recording("sysfs-infiniband-h100.txt").splitlines()
    sysfs("class/infiniband", dict(line.split(":", 1) for line in lines))


def test_reads_the_recorded_h100_node(h100):
    ports = rdma_sysfs.ports()
    seen = [(p["link_layer"], p["state"], p["physical_state"], p["rate"]) for p in ports]
    assert seen == [("InfiniBand", "ACTIVE", "LinkUp", 400)] * 8 + [("Ethernet", "ACTIVE", "LinkUp", 200)]
    assert ports[-1]["device"] == "mlx5_bond_0"


def test_reads_the_recorded_ibstat():
    ports = fabric_boot.parse_ibstat(recording("ibstat-h100-ndr.txt"))
    seen = sorted((fields["Link layer"], fields["State"]) for fields in ports.values())
    assert seen == [("Ethernet", "Active")] + [("Ethernet", "Down")] * 3 + [("InfiniBand", "Active")] * 8


def test_the_subnet_manager_gets_the_guid_of_its_port(h100, monkeypatch):
    monkeypatch.setattr(fabric_boot, "run", lambda argv: recording("ibstat-h100-ndr.txt"))
    command = fabric_boot.subnet_manager_command("mlx5_0", "7")
    assert command == ["opensm", "--guid", "0x946dae0300cde72c", "--priority", "7"]
    with pytest.raises(HostError, match="mlx5_99 is missing"):
        fabric_boot.subnet_manager_command("mlx5_99", "7")


def test_finds_the_recorded_adapters_before_any_driver(sysfs):
    for line in recording("lspci-nn-a100.txt").splitlines():
        kind, (vendor, device) = line.split("[")[1][:4], line.rpartition("[")[2][:9].split(":")
        identity = {"class": f"0x{kind}00", "vendor": f"0x{vendor}", "device": f"0x{device}"}
        sysfs(f"bus/pci/devices/{line.split()[0]}", identity)
    assert [each["link_layer"] for each in rdma_sysfs.adapters()] == ["InfiniBand"] * 8 + ["Ethernet"]


def test_a_host_with_only_switch_management_and_a_plain_nic_has_nothing_and_runs_nothing(sysfs, monkeypatch):
    sysfs("bus/pci/devices/0000:05:00.0", {"class": "0x020700", "vendor": "0x15b3", "vpd": "SMDL=SW_MNG"})
    sysfs("class/infiniband/mlx5_0", {"device/vpd": "SMDL=SW_MNG", "ports/1/state": "4: ACTIVE"})
    sysfs("bus/pci/devices/0000:06:00.0", {"class": "0x020000", "vendor": "0x8086"})
    monkeypatch.setattr("subprocess.Popen", None)
    found = rdma_ports.describe()
    assert (found["adapters"], found["ports"]) == ([], [])


def test_a_port_is_found_by_interface_device_or_number(sysfs):
    nets = {"ib0": 0, "ib0.8001": 0, "ib1": 1}
    sysfs("class/infiniband/mlx4_0", {f"device/net/{name}/dev_port": index for name, index in nets.items()})
    sysfs("class/infiniband/mlx4_0", {"ports/1/rate": "2.5 Gb/sec (1X SDR)", "ports/2/state": "2: INIT"})
    ports = rdma_sysfs.ports()
    names = ("mlx4_0", "ib0", "mlx4_0:2", "ib1")
    assert [rdma_sysfs.find(name, ports)["netdev"] for name in names] == ["ib0", "ib0", "ib1", "ib1"]
    assert rdma_sysfs.find("ib0.8001", ports) is None
    assert ports[0]["rate"] == 2.5


@pytest.mark.parametrize(("shown", "limit"), [("8388608  8388608", 8388608), ("unlimited  unlimited", None)])
def test_reads_the_memlock_limit(shown, limit):
    assert rdma_ports.parse_memlock(f"Max open files 5 5 files\nMax locked memory    {shown}  bytes") == limit


def test_the_interfaces_under_a_protected_one_are_protected_too(monkeypatch):
    def link(name, address=None, **more):
        return {"ifname": name, "addr_info": [{"local": address, "prefixlen": 24}] if address else [], **more}

    answers = {
        ("address",): [
            link("bond0.7", "192.0.2.11", link="bond0"),
            link("bond0"),
            link("eth0", master="bond0"),
            link("eth1", "198.51.100.11"),
            link("eth2"),
            link("rail0", "10.30.0.11"),
        ],
        ("route", "show", "default"): [{"dev": "eth2"}],
        ("route", "get", "203.0.113.5"): [{"dev": "eth1"}],
    }
    monkeypatch.setattr(fabric_guard, "ip", lambda *arguments: answers[arguments])
    monkeypatch.setattr(fabric_guard, "_ssh_ends", lambda: ("203.0.113.5", "198.51.100.11"))
    kubelet = dict.fromkeys(("bond0.7", "bond0", "eth0"), "the kubelet")
    found = fabric_guard.lifelines("192.0.2.11")
    assert found["interfaces"] == {**kubelet, "eth1": "SSH", "eth2": "the default route"}
    assert set(found["networks"]) == {"192.0.2.11/24", "198.51.100.11/24", "203.0.113.5"}
