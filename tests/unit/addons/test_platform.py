"""The monitoring, storage and workload add-ons."""

import dataclasses
import json
import re
from pathlib import Path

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


@pytest.mark.parametrize(
    "name", ["monitoring", "dcgm-exporter", "local-nvme", "nfs", CEPH, "training-operator"]
)
def test_each_addon_is_off_until_asked_for(name):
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
    assert [name for name, host_plan in site.plan().hosts.items() if "storage_disks" in host_plan.roles] == [
        "w2"
    ]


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
    assert len(list(catalog()["monitoring"].ask("warnings", forgetful))) == 1


def where_prometheus_keeps_samples(site, remembered=None):
    done = render(catalog()["monitoring"], dataclasses.replace(facts_of(site), remembered=remembered or {}))
    spec = done.values["prometheus"]["prometheusSpec"]
    volumes = [each["metadata"]["name"] for each in done.objects if each["kind"] == "PersistentVolume"]
    storage_class = spec["storageSpec"]["volumeClaimTemplate"]["spec"]["storageClassName"]
    return (storage_class, volumes, spec.get("retentionSize")), done.remember


@pytest.mark.parametrize(
    ("settings", "storage_class"),
    [
        ({"local_disks": [DISK]}, "local-nvme"),
        ({"local_disks": [DISK], "ceph_disks": [OTHER]}, "ceph-block"),
        ({"ceph_disks": [OTHER], "monitoring_storage_class": "fast"}, "fast"),
    ],
)
def test_prometheus_takes_the_storage_that_the_cluster_has(settings, storage_class):
    assert where_prometheus_keeps_samples(Site(monitoring=True, **settings))[0] == (storage_class, [], None)


def test_without_storage_prometheus_gets_a_bounded_folder_that_stays_where_it_is():
    site = gpu_site(monitoring=True)
    site.add("w3")
    first, remembered = where_prometheus_keeps_samples(site)
    assert first == ("bootstrap-prometheus", ["prometheus-on-w3"], "25000MB")

    site.lose("w3")
    site.add("w4", local_disks=[DISK])
    assert where_prometheus_keeps_samples(site, remembered)[0] == first


def test_a_volume_from_addon_values_is_left_as_it_is():
    own = {"storageSpec": {"volumeClaimTemplate": {"spec": {"storageClassName": "own"}}}}
    site = Site(monitoring=True, addon_values={"monitoring": {"prometheus": {"prometheusSpec": own}}})
    assert where_prometheus_keeps_samples(site)[0] == ("own", [], None)


def test_no_team_can_write_to_the_models():
    site = Site(nfs_export="nfs1.example.test:/srv", nfs_mount_options=["rw", "hard"])
    options = {each["metadata"]["name"]: each["mountOptions"] for each in rendered("nfs", site).objects}
    assert options == {"nfs": ["rw", "hard"], "nfs-models": ["hard", "ro"]}


def test_the_exporter_names_every_pod_only_where_gpus_are_shared():
    assert "extraEnv" not in rendered("dcgm-exporter", gpu_site(monitoring=True)).values
    shared = rendered("dcgm-exporter", gpu_site(monitoring=True, gpu_time_slices=4)).values
    assert shared["extraEnv"] == [{"name": "KUBERNETES_VIRTUAL_GPUS", "value": "true"}]


def test_the_exporter_reaches_the_gpus_without_a_runtime_class_where_the_operator_has_the_drivers():
    assert rendered("dcgm-exporter", gpu_site(monitoring=True)).values["runtimeClassName"] == "nvidia"
    site = gpu_site(monitoring=True, gpu_plugin="operator", gpu_operator_drivers=True)
    exporter, operator = rendered("dcgm-exporter", site), rendered("gpu-operator", site)
    assert "runtimeClassName" not in exporter.values
    assert list(exporter.values["podAnnotations"].values()) == ["management.nvidia.com/gpu=all"]
    assert [each["value"] for each in operator.values["toolkit"]["env"]] == [exporter.addon.namespace]


def test_the_training_operator_takes_its_images_from_the_mirrors():
    mirrors = {"ghcr.io": "m.example.test/gh", "docker.io": "m.example.test/hub"}
    values = rendered("training-operator", Site(training_operator=True, addon_registries=mirrors)).values
    assert values["images"][0]["newName"].startswith("m.example.test/gh/kubeflow/")
    assert "=m.example.test/hub/library/alpine:" in json.loads(values["patches"][0]["patch"])[1]["value"][0]


def test_the_examples_name_what_the_add_ons_provide():
    text = "".join(path.read_text() for path in Path(__file__).parents[3].glob("examples/*.yml"))
    site = Site(nfs_export="nfs1.example.test:/srv", rdma_device_plugin=True)
    priorities = {each["metadata"]["name"] for each in rendered("priority-classes", site).objects}
    classes = {each["metadata"]["name"] for each in rendered("nfs", site).objects}
    assert set(re.findall(r"priorityClassName: (\S+)", text)) == priorities
    assert set(re.findall(r"storageClassName: (\S+)", text)) < classes
    assert re.findall(r"rdma/(\w+)", text) == [rendered("rdma-device-plugin", site).values["resourceName"]]


def test_the_nfs_classes_are_objects_that_a_new_export_can_replace():
    nfs = rendered("nfs", Site(nfs_export="nfs1.example.test:/srv"))
    assert "storageClasses" not in nfs.values
    assert [(each["parameters"]["server"], each["parameters"]["share"]) for each in nfs.objects] == [
        ("nfs1.example.test", "/srv")
    ] * 2
