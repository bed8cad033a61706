"""Takes blank virtual machines from a spreadsheet of BMCs to a cluster, with Debian's real installer."""

import hashlib
import os

import pytest

from bootstrap.inventory.load import load
from bootstrap.lab import identity, layout, vm
from bootstrap.lab.system import run
from bootstrap.model import InventoryOptions
from tests.lab.driver import results
from tests.slow import netinst
from tests.slow.guest import vm_lab

pytestmark = pytest.mark.in_order

HOSTS = ("cp1", "w1")
MACHINE_ID = "cat /etc/machine-id"
# The inventory gets these settings from `discover` alone.
DISCOVERED = ("bmc_address", "bmc_system", "reimage_disk", "reimage_network")


def guest(lab, name):
    return layout.Lab.at(lab.dir).host(name)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    iso = netinst.build()
    with vm_lab(tmp_path_factory.mktemp("vms"), 1, "--bmc", "--blank") as lab, iso.open("rb") as image:
        lab.command_seconds *= 2
        lab.set(reimage_image=iso, reimage_image_sha256=hashlib.file_digest(image, "sha256").hexdigest())
        yield lab


def test_discover_finds_each_servers_boot_disk_and_nic(lab):
    login = ",".join(map(lab.setting, ("bmc_address", "bmc_username", "bmc_password")))
    rows = ["Hostname,Role,BMC,Username,Password,bmc_system,Host IP,Gateway"]
    for name, role in zip(HOSTS, ("control plane", "worker"), strict=True):
        host = guest(lab, name)
        rows.append(
            f"{name},{role},{login},{identity.product_uuid(host)},{host.address}/24,{host.lab.gateway}"
        )
    (lab.folder / "bmcs.csv").write_text("\n".join(rows))
    lab.cli("discover", "bmcs.csv", "-o", "site")
    lab.environment["BMC_PASSWORD"] = lab.setting("bmc_password")

    # Make the edits that `discover` leaves to the operator: copy the site's settings from the lab's inventory.
    expected = load(lab.inventory, InventoryOptions()).hosts
    site = lab.inventory.read_text().partition("[all:vars]\n")[2].splitlines()
    site = [
        line
        for line in site
        if not line.startswith((*DISCOVERED, "bmc_", "reimage_method", "reimage_command"))
    ]
    site += ["reimage_method=image", f"network_nameservers={guest(lab, 'w1').lab.gateway}"]
    lab.inventory = lab.folder / "site/inventory.ini"
    lab.inventory.write_text("\n".join([lab.inventory.read_text(), "[all:vars]", *site, ""]))

    for name, host in load(lab.inventory, InventoryOptions()).hosts.items():
        for setting in DISCOVERED:
            assert host.settings[setting] == expected[name].settings[setting]


def test_the_installer_leaves_a_disk_with_data_unchanged(lab):
    disk = vm.drives(guest(lab, "w1"))[0]
    run("mke2fs", "-q", "-F", "-t", "ext4", disk.file, "16m")
    changed_at = disk.file.stat().st_mtime_ns

    error = lab.run("install", "--yes", "--limit", "w1", expect=1)["hosts"]["w1"]["error"]

    assert "holds data" in error
    assert "holds data" in (guest(lab, "w1").state / "console.log").read_text(errors="replace")
    assert disk.file.stat().st_mtime_ns == changed_at
    os.truncate(disk.file, 0)
    os.truncate(disk.file, disk.size)


def test_install_puts_debian_on_the_empty_disks(lab):
    assert results(lab.run("install", "--yes")) == dict.fromkeys(HOSTS, "changed")

    for name in HOSTS:
        arguments = lab.sh(name, "cat /proc/cmdline").split()
        assert "console=ttyS0" in arguments and "auto=true" not in arguments
        boot, data = vm.drives(guest(lab, name))
        with boot.file.open("rb") as disk:
            assert b"bootstrap-unfinished-install" not in disk.read(1 << 20)
        assert data.file.stat().st_blocks == 0


def test_cluster_needs_no_further_step(lab):
    assert results(lab.run("cluster", "--yes")) == dict.fromkeys(HOSTS, "changed")
    assert lab.ready_nodes() == set(HOSTS)


def test_a_reimage_keeps_the_data_disk(lab):
    data = f"/dev/disk/by-id/virtio-{vm.drives(guest(lab, 'w1'))[1].serial}"
    lab.sh("w1", f"mkfs.ext4 -q {data}; echo '{data} /data ext4 defaults 0 2' >>/etc/fstab")
    lab.sh("w1", "mkdir /data; mount /data; echo kept >/data/note; sync")
    before = lab.sh("w1", MACHINE_ID)

    assert results(lab.run("reimage", "--yes", "--limit", "w1"))["w1"] == "changed"

    assert lab.sh("w1", MACHINE_ID) != before
    assert lab.sh("w1", "cat /data/note") == "kept"
    assert lab.ready_nodes() == set(HOSTS)
