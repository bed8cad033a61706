import subprocess
import sys

import pytest
import yaml

from bootstrap.content_paths import PACKAGE, ROLES
from bootstrap.host.fabric import fabric_boot, fabric_guard, fabric_state, rdma_sysfs
from bootstrap.host.fabric import fabric_knobs as knobs
from bootstrap.host.fabric.fabric_state import Fabric
from bootstrap.host.shell import HostError

DEFAULTS = {**yaml.safe_load((ROLES / "roce/defaults/main.yml").read_text()), "ip": "192.0.2.11"}
ROCE = {**DEFAULTS, "roce_ports": ["rail0", "mlx5_1"], "roce_addresses": ["10.30.0.0/24", "10.31.0.0/24"]}
# The values after a boot of the knobs that are read and set through programs.
AT_BOOT = {
    knobs.Mtu: "1500",
    knobs.Link: "down",
    knobs.Address: "absent",
    knobs.Route: "absent",
    knobs.Rule: "absent",
    knobs.DscpPriority: "unset",
    knobs.LosslessPriorities: "off",
    knobs.Acs: "001d",
}


class StandInHost:
    """Two RoCE ports. The files are real. A dictionary holds the values that `ip`, `dcb` and `setpci` would set."""

    def __init__(self, root):
        self.root, self.values, self.lifelines = root, {}, {"interfaces": {}, "networks": {}}
        self.writes_left = 10**6
        for n in range(2):
            port = f"class/infiniband/mlx5_{n}/ports/1"
            self.file(f"{port}/link_layer", "Ethernet")
            self.file(f"{port}/gid_attrs/ndevs/0", f"rail{n}")
            self.file(f"kernel/config/rdma_cm/mlx5_{n}/ports/1/default_roce_tos", "0")
            self.file(f"sys/net/ipv4/conf/rail{n}/arp_ignore", "0")

    def file(self, path, value):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{value}\n")

    def write(self, knob, value):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise KeyboardInterrupt
        self.values[knob] = value

    def state(self):
        files = {p: p.read_text() for p in self.root.rglob("*") if p.is_file()}
        return {**files, **{knob: v for knob, v in self.values.items() if v != AT_BOOT[type(knob)]}}


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = StandInHost(tmp_path / "kernel")
    for module, name in ((rdma_sysfs, "SYS"), (knobs, "SYS"), (knobs, "PROC")):
        monkeypatch.setattr(module, name, host.root)
    monkeypatch.setattr(fabric_state, "FOLDER", tmp_path / "records")
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr(fabric_guard, "lifelines", lambda address: host.lifelines)
    for kind in AT_BOOT:
        monkeypatch.setattr(kind, "read", lambda knob: host.values.get(knob, AT_BOOT[type(knob)]))
        monkeypatch.setattr(kind, "write", lambda knob, value: host.write(knob, value))
    return host


def apply(settings=ROCE, **changed):
    Fabric("roce", {**settings, **changed}).apply()


def test_sets_the_conventional_quality_of_service(host):
    host.file("class/net/rail1/ecn/roce_rp/enable/3", "0")
    apply()
    assert host.values[knobs.Address("rail1", "10.31.0.11/24")] == "present"
    assert [host.values[knobs.DscpPriority("rail1", dscp)] for dscp in (26, 48)] == ["3", "6"]
    assert host.values[knobs.LosslessPriorities("rail1")] == "3"
    assert (host.root / "kernel/config/rdma_cm/mlx5_1/ports/1/default_roce_tos").read_text() == "106\n"
    assert (host.root / "class/net/rail1/ecn/roce_rp/enable/3").read_text() == "1\n"
    assert Fabric("roce", ROCE).changes() == []


CHANGES = [
    {"roce_mtu": 4200},
    {"roce_dscp": 40, "roce_priority": 5},
    {"roce_pfc": False, "roce_ecn": False},
    {"roce_addresses": ["10.31.0.0/24", "10.32.0.9/16"]},
    {"roce_gateways": ["10.30.0.1", "10.31.0.1"]},
    {"roce_ports": ["rail1"], "roce_addresses": []},
]


@pytest.mark.parametrize("changed", CHANGES, ids=str)
def test_a_change_disturbs_and_the_old_settings_undo_it(host, changed):
    bare = host.state()
    apply()
    before = host.state()
    fabric = Fabric("roce", {**ROCE, **changed})
    assert fabric.disturbing(fabric.changes())
    assert host.state() == before
    fabric.apply()
    assert host.state() != before
    apply()
    assert host.state() == before
    apply(DEFAULTS)
    assert host.state() == bare


@pytest.mark.parametrize("writes", range(0, 12, 2))
def test_a_killed_change_can_be_rolled_back(host, writes):
    apply()
    before = host.state()
    host.writes_left = writes
    with pytest.raises(KeyboardInterrupt):
        apply(roce_addresses=["10.40.0.0/24", "10.41.0.0/24"], roce_mtu=4200)
    host.writes_left = 10**6
    apply()
    assert host.state() == before


def test_an_address_that_the_site_set_outlives_the_role(host):
    site_address = knobs.Address("rail0", "10.30.0.11/24")
    host.values[site_address] = "present"
    apply()
    apply(DEFAULTS)
    assert host.values[site_address] == "present"


def test_drift_shows_and_only_putting_back_what_is_missing_does_not_disturb(host):
    assert fabric_state.drift("roce") == []
    apply()
    host.values[knobs.Address("rail0", "10.30.0.11/24")] = "absent"
    host.values[knobs.Mtu("rail1")] = "1500"
    mtu = "the MTU of rail1 is 1500, not 9000"
    assert fabric_state.drift("roce") == ["10.30.0.11/24 on rail0 is absent, not present", mtu]
    fabric = Fabric("roce", ROCE)
    assert list(map(str, fabric.disturbing(fabric.changes()))) == [mtu]


def test_a_boot_restores_the_ports_that_are_there(host, capsys):
    apply(roce_ports=["rail0", "gone"])
    before = host.state()
    host.values.clear()
    fabric_boot.restore("roce")
    assert host.state() == before
    assert "gone is missing" in capsys.readouterr().out


def test_an_interface_that_the_host_depends_on_is_never_changed(host):
    apply()
    before = host.state()
    host.lifelines["interfaces"]["rail0"] = "SSH"
    with pytest.raises(HostError, match="would reconfigure rail0, which SSH uses"):
        apply(roce_mtu=4200)
    assert host.state() == before
    apply(DEFAULTS)
    assert (host.values[knobs.Link("rail0")], host.values[knobs.Link("rail1")]) == ("up", "down")


def test_a_value_that_does_not_hold_is_an_error(host, monkeypatch):
    monkeypatch.setattr(knobs.Mtu, "write", lambda knob, value: None)
    with pytest.raises(HostError, match="the MTU of rail0 is 1500, not 9000"):
        apply()


def test_acs_goes_off_on_bridges_only_and_comes_back(host):
    host.file("bus/pci/devices/0000:01:00.0/class", "0x060400")
    host.file("bus/pci/devices/0000:02:00.0/class", "0x020700")
    for off, value in ((True, "0000"), (False, "001d")):
        Fabric("rdma", {"gpudirect": "auto", "pcie_acs_off": off}).apply()
        assert host.values == {knobs.Acs("", "0000:01:00.0"): value}


def test_the_boot_program_holds_every_module_that_it_imports(tmp_path):
    names = yaml.safe_load((ROLES / "rdma/vars/main.yml").read_text())["_fabric_modules"]
    sources = {name: (PACKAGE / f"host/{name}.py").read_text() for name in names}
    (tmp_path / "program").write_bytes(fabric_boot.program("roce", sources))
    done = subprocess.run([sys.executable, "-I", tmp_path / "program", "await-active"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
