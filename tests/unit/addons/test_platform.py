"""The monitoring, storage and workload entries."""

import dataclasses

import pytest

from bootstrap.addons.catalog import catalog
from bootstrap.addons.render import render
from tests.unit.addons.sites import facts_of, gpu_site, refusals, rendered
from tests.unit.builders import Site

DISK, OTHER = "/dev/disk/by-id/nvme-eui.0025", "/dev/disk/by-id/nvme-eui.0026"
CEPH = "rook-ceph-cluster"


def name_disks(site, name, **disks):
    host = site.hosts[name]
    site.hosts[name] = dataclasses.replace(host, settings={**host.settings, **disks})


def given_to_rook(result):
    storage = result.values["cephClusterSpec"]["storage"]
    assert (storage["useAllNodes"], storage["useAllDevices"]) == (False, False)
    return {node["name"]: [device["name"] for device in node["devices"]] for node in storage["nodes"]}


@pytest.mark.parametrize("name", ["monitoring", "dcgm-exporter", "local-nvme", "nfs", CEPH])
def test_it_is_off_until_asked_for(name):
    assert rendered(name, gpu_site()) is None


def test_rook_gets_a_disk_only_once_its_host_has_checked_it():
    site = Site(1, 3, ceph_disks=[DISK])
    assert given_to_rook(rendered(CEPH, site)) == {}
    first = rendered(CEPH, site.built())
    assert given_to_rook(first) == {"w1": [DISK], "w2": [DISK], "w3": [DISK]}

    name_disks(site, "w1", ceph_disks=[DISK, OTHER])
    name_disks(site, "w3", ceph_disks=[OTHER])
    site.lose("w2")
    later = render(catalog()[CEPH], dataclasses.replace(facts_of(site), remembered=first.remember))
    assert given_to_rook(later) == {"w1": [DISK], "w2": [DISK]}


def test_local_volumes_go_only_to_named_disks():
    site = Site(1, 2)
    name_disks(site, "w2", local_disks=[DISK])
    paths = rendered("local-nvme", site).values["nodePathMap"]
    assert paths == [{"node": "w2", "paths": ["/mnt/local/nvme_eui_0025"]}]
    assert [name for name, its in site.plan().hosts.items() if "storage_disks" in its.roles] == ["w2"]


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("local-nvme", {"ceph_disks": ["/dev/nvme0n1"]}, "w1, w2: /dev/nvme0n1 is no stable name"),
        ("local-nvme", {"local_disks": ["/dev/disk/by-id/../../sda"]}, "no stable name"),
        ("local-nvme", {"local_disks": [DISK], "ceph_disks": [DISK]}, "named twice"),
        (CEPH, {"ceph_disks": [DISK]}, "Name disks on at least 3"),
        ("monitoring", {"monitoring": True, "monitoring_storage_class": "nfs"}, "does not support NFS"),
        (
            "monitoring",
            {"monitoring": True, "monitoring_storage_class": "local-nvme"},
            "no worker has local_disks",
        ),
    ],
)
def test_what_cannot_work_is_refused(name, settings, reason):
    (refusal,) = refusals(name, Site(1, 2, **settings))
    assert reason in refusal


def test_prometheus_keeps_a_month_and_warns_where_it_would_not():
    site = Site(monitoring=True, monitoring_storage_class="fast")
    prometheus = rendered("monitoring", site).values["prometheus"]["prometheusSpec"]
    assert int(prometheus["retention"].removesuffix("d")) > 30
    assert list(catalog()["monitoring"].ask("warnings", facts_of(site))) == []
    forgetful = facts_of(Site(monitoring=True, monitoring_retention_days=7))
    assert len(list(catalog()["monitoring"].ask("warnings", forgetful))) == 2
