"""The cases in which the obvious disk, NIC or network would be the wrong one."""

import os

import pytest

from bootstrap.discover.plan.logins import password_of
from tests.tools.bmc.hardware_standin import STORAGE, GpuServer
from tests.tools.bmc.recorded import Recorded, read_tree
from tests.tools.bmc.redfish_standin import PASSWORD, ROOT, SYSTEM, USER, link


def test_a_server_that_has_lost_its_boot_disks_gets_no_data_disk_proposed(site):
    for number in (1, 2, 3):
        machine = site.add(GpuServer(number), f"g{number}")
    del machine.tree[STORAGE]["Drives"][2:]
    assert [host["boot_disk"] for host in site.discover()["hosts"].values()] == ["S00001D3", "S00002D3", None]


def test_one_volume_of_many_large_drives_is_not_proposed(site):
    machine = site.add(GpuServer(1), "g1")
    storage = machine.tree[STORAGE]
    volume = {"RAIDType": "RAID5", "CapacityBytes": 11 * 10**12, "Links": {"Drives": storage["Drives"]}}
    volume["Identifiers"] = [{"DurableName": "6F4EE0801B2C3D002A1B2C3D4E5F6071", "DurableNameFormat": "NAA"}]
    storage["Volumes"] = machine.collect(f"{STORAGE}/Volumes", [volume])
    assert site.discover()["hosts"]["g1"]["boot_disk"] is None
    assert "only large disks" in site.inventory.read_text()


def test_a_data_disk_is_not_proposed_if_an_ilo_lists_the_boot_volume_only_in_its_own_tree(site):
    machine = site.add(Recorded(read_tree("hpe-dl385")), "g1")
    machine.read(f"{SYSTEM}/Storage")["Members"] = [link(f"{SYSTEM}/Storage/DA000000")]
    host = site.discover()["hosts"]["g1"]
    assert (host["boot_disk"], host["hardware"]["unread"]) == (None, ["disks"])


def test_a_server_with_a_loose_cable_gets_the_nic_of_its_pool(site):
    machines = [site.add(GpuServer(n), f"g{n}", role="master, worker") for n in (1, 2)]
    for machine in machines:
        machine.tree[f"{SYSTEM}/EthernetInterfaces/3"]["LinkStatus"] = "LinkUp"
    machine.tree[f"{SYSTEM}/EthernetInterfaces/1"]["LinkStatus"] = "LinkDown"
    site.discover(*site.vault)
    site.fill_in()
    site.edit("#network_nics=", "network_nics=nic1")
    assert site.load().hosts["g2"].settings["reimage_network"]["macs"] == machine.macs[:1]


def test_the_mac_of_another_server_is_reported(site):
    site.add(GpuServer(1), "g1", mac=GpuServer(2).macs[0])
    report = site.discover()
    assert any("no NIC with the spreadsheet's MAC" in warning for warning in report["warnings"])
    assert "network_nics" in report["hosts"]["g1"]["pending"][0]


def test_a_later_host_keeps_its_rows_netmask_in_a_pool_that_has_another(site):
    site.add(GpuServer(1), "g1", role="master, worker", netmask="24")
    site.discover(*site.vault)
    site.fill_in()
    site.edit("\ngpu_count=8", "\ngpu_count=8\nnetwork_prefix=25")
    site.add(GpuServer(2), "g2", netmask="24")
    site.discover(*site.vault)
    assert site.load().hosts["g2"].settings["reimage_network"]["address"] == "192.0.2.12/24"


@pytest.mark.parametrize("has_vault", [True, False])
@pytest.mark.parametrize("password", ["bmc_password=other", "bmc_password_env=OTHER"])
@pytest.mark.parametrize("group", ["pool", "workers", "control_plane"])
def test_a_later_host_keeps_its_rows_login_in_a_group_that_has_another(
    site, monkeypatch, group, password, has_vault
):
    monkeypatch.setenv("BMC_PASSWORD", PASSWORD)
    flags = site.vault if has_vault else ()
    site.add(GpuServer(1), "g1", role="master, worker")
    site.discover(*flags)
    site.fill_in()
    header = "" if group == "pool" else f"[{group}:vars]\n"
    site.edit("\ngpu_count=8", f"\ngpu_count=8\n{header}bmc_username=other\n{password}")
    site.add(GpuServer(2), "g2")
    del site.rows[0]

    site.discover(*flags)

    settings = site.load().hosts["g2"].settings
    assert (settings["bmc_username"], password_of(settings, os.environ)) == (USER, PASSWORD)
    (line,) = [line for line in site.inventory.read_text().splitlines() if line.startswith("g2 ")]
    assert ("bmc_username" in line) == ("bmc_password" in line) == (group != "control_plane")


def test_a_server_is_read_although_its_gpu_baseboard_does_not_answer(site):
    machine = site.add(GpuServer(1, gpus=0), "g1")
    machine.tree[f"{ROOT}/Systems"]["Members"].append(link(f"{ROOT}/Systems/HGX_Baseboard_0"))
    host = site.discover()["hosts"]["g1"]
    assert (host["boot_disk"], host["hardware"]["unread"]) == ("S00001D3", ["gpus"])
