"""What `lab up` refuses before it builds or starts anything."""

import pytest

from bootstrap.errors import Refused
from bootstrap.lab import equipment, layout, lifecycle, requirements
from bootstrap.lab.layout import CONTROL_PLANE, Host, Lab
from bootstrap.lab.standins.hardware import Hardware

GPUS = equipment.order(8, None, None)


def set_limit(name, value):
    path = requirements.SYSCTLS / name.replace(".", "/")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{value}\n")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "STATE", tmp_path / "state")
    monkeypatch.setattr(requirements, "missing", lambda vms: None)
    monkeypatch.setattr(requirements, "SYSCTLS", tmp_path / "sys")
    for name in ("fs.inotify.max_user_instances", "kernel.keys.maxkeys"):
        set_limit(name, 128)
    monkeypatch.setattr(lifecycle.os, "umask", lambda mask: 0)
    return Lab(tmp_path / "lab")


def assert_refused(lab, saying, hardware=None, system=None, pods=True, vms=False):
    before = sorted(lab.directory.parent.rglob("*"))
    with pytest.raises(Refused, match=saying):
        lifecycle.up(lab, lifecycle.Order(None, None, hardware or Hardware(), system, pods, vms), print)
    assert sorted(lab.directory.parent.rglob("*")) == before


@pytest.mark.parametrize(
    ("order", "saying"),
    [
        ({"system": "ubuntu24.04"}, "no --os ubuntu24.04"),
        ({"vms": True, "hardware": GPUS}, "are for containers"),
        ({"vms": True, "pods": False}, "are for containers"),
        ({"system": "debian12", "hardware": GPUS}, "only on Debian 13"),
    ],
)
def test_an_impossible_new_lab(lab, order, saying):
    assert_refused(lab, saying, **order)


@pytest.mark.parametrize(
    ("name", "limit"), [("fs.inotify.max_user_instances", 30), ("kernel.keys.maxkeys", 5)]
)
def test_more_hosts_than_the_workstations_limits_allow(lab, name, limit):
    set_limit(name, limit)

    assert_refused(lab, f"too low for 5 container hosts: run `sysctl {name}=1024`")


def test_an_option_that_the_existing_hosts_contradict(lab):
    Host(lab, CONTROL_PLANE, 1).state.mkdir(parents=True)

    assert_refused(lab, "hosts are containers", vms=True)
    assert_refused(lab, "No host would run debian12", system="debian12")


def test_a_virtual_machine_takes_no_fault(lab):
    Host(lab, CONTROL_PLANE, 1).state.mkdir(parents=True)
    lab.use_vms()

    with pytest.raises(Refused, match="--cut-power"):
        lifecycle.fault(lab, "cp1", "gpu-missing")
