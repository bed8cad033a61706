import shlex
from pathlib import Path

import pytest
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

from bootstrap.errors import Refused
from bootstrap.lab import equipment, inventory, layout, network
from bootstrap.lab.artifacts.containerd import Release
from bootstrap.lab.layout import CONTROL_PLANE, WORKERS, Host, Lab

OFFER = inventory.Offer("1" * 40, "a" * 64, [Release("2.1.9", "b" * 64), Release("1.7.24", "c" * 64)])


def reserved(directory: Path) -> Lab:
    lab = Lab(directory)
    lab.state.mkdir(parents=True)
    network.reserve_subnet(lab)
    return lab


@pytest.fixture
def lab(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Lab:
    monkeypatch.setattr(layout, "STATE", tmp_path / "state")
    return reserved(tmp_path / "it's a #1 lab")


def test_ansible_reads_the_settings_back(lab: Lab) -> None:
    lab.directory.mkdir()
    lab.inventory.write_text(inventory.with_host(inventory.without_hosts(lab, OFFER), Host(lab, WORKERS, 1)))
    groups = InventoryManager(DataLoader(), [str(lab.inventory)]).groups
    settings = groups["all"].vars
    assert [host.name for host in groups["workers"].hosts] == ["w1"]
    assert shlex.split(settings["ansible_ssh_common_args"]) == ["-F", str(lab.ssh_config)]
    assert settings["kubernetes_apt_key_fingerprints"] == ["1" * 40]
    assert settings["kubelet_config"]["featureGates"] == {"KubeletInUserNamespace": True}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "[workers]\nw1 a=b\n\n# Mine\n[x]\n",
            "[workers]\nw1 a=b\nw2 ansible_host=10.77.0.22\n\n# Mine\n[x]\n",
        ),
        ("[workers:children]\nx\n", "[workers:children]\nx\n\n[workers]\nw2 ansible_host=10.77.0.22\n"),
        ("[pool]\nw2\n", "[pool]\nw2\n"),
    ],
)
def test_a_host_is_added_around_edits(lab: Lab, before: str, after: str) -> None:
    assert inventory.with_host(before, Host(lab, WORKERS, 2)) == after


def test_no_two_addresses_are_equal(lab: Lab, tmp_path: Path) -> None:
    addresses = []
    for each in (lab, reserved(tmp_path / "other")):
        addresses += [each.gateway, each.api_vip]
        for kind in (CONTROL_PLANE, WORKERS):
            addresses += [Host(each, kind, number).address for number in range(1, kind.most + 1)]
    assert len(set(addresses)) == len(addresses)


@pytest.mark.parametrize("name", ["50%", 'a"b', "{{ x }}", "a\nb"])
def test_a_path_that_ssh_or_ansible_would_misread_is_refused(name: str) -> None:
    with pytest.raises(Refused):
        Lab(Path("/labs") / name).refuse_unquotable_directory()


def test_a_lab_grows_gpu_workers_and_keeps_an_edited_version(lab: Lab) -> None:
    host, keys = Host(lab, WORKERS, 1), {"cuda": "A" * 40, "libnvidia-container": "B" * 40}
    equipment.fit(host, equipment.order(2, None, "infiniband"))
    text = inventory.with_gpu_settings(
        inventory.with_host(inventory.without_hosts(lab, OFFER), host), lab, keys
    )
    edited = text.replace("nvidia_driver_version=580.178.04", "nvidia_driver_version=595.91.07")
    assert inventory.with_gpu_settings(edited, lab, keys) == edited

    lab.directory.mkdir()
    lab.inventory.write_text(edited)
    parsed = InventoryManager(DataLoader(), [str(lab.inventory)])
    assert parsed.groups["all"].vars["nvidia_driver_version"] == "595.91.07"
    assert parsed.groups["all"].vars["nvidia_toolkit_key_fingerprints"] == ["B" * 40]
    assert parsed.hosts["w1"].vars["gpu_count"] == 2
    assert parsed.hosts["w1"].vars["infiniband_ports"] == ["ib0", "ib1"]


@pytest.mark.parametrize("options", [(9, None, None), (0, "l4", None), (1, "t4", None), (1, None, "")])
def test_hardware_that_the_lab_lacks_is_refused(options) -> None:
    with pytest.raises(Refused):
        equipment.order(*options)


@pytest.mark.parametrize("fault", ["driver-fails", "driver-fails=1.2", "link-down", "no-boot=1", "fire"])
def test_an_impossible_fault_is_refused_and_the_others_stay(lab: Lab, fault: str) -> None:
    host = Host(lab, WORKERS, 1)
    equipment.fit(host, equipment.order(1, None, None))
    equipment.plant(host, "gpu-missing")
    with pytest.raises(Refused):
        equipment.plant(host, fault)
    assert equipment.faults(host) == ["gpu-missing"]
