import pytest

from bootstrap.observation import UnreachableReason
from bootstrap.power.power_checks import objections
from tests.unit.builders import Site


@pytest.fixture
def site():
    return Site().built()


def objection(site, *names, **to_evict):
    return "\n".join(map(str, objections(site.survey(), [site.hosts[name] for name in names], to_evict)))


def cordon(site, *names):
    for name in names:
        site.view["nodes"][name]["cordoned"] = True


def test_a_node_is_cut_only_when_cordoned_and_empty(site):
    assert "w1: It is in service. Run `kubectl drain w1" in objection(site, "w1")
    cordon(site, "w1")
    assert "still runs shop/web" in objection(site, "w1", w1=[{"namespace": "shop", "name": "web"}])
    assert not objection(site, "w1")


def test_gpu_work_outside_pods_keeps_any_host_in_service(site):
    cordon(site, "w1")
    site.probes["w1"]["gpu"] = {"users": [{"process": "exporter (pid 5)", "pod": "uid"}]}
    site.probes["w1"]["gpu_processes"] = ["exporter (pid 5)"]
    assert not objection(site, "w1")
    site.probes["w1"]["gpu"]["users"].append({"process": "train (pid 7)", "pod": ""})
    assert "train (pid 7)" in objection(site, "w1")
    bare = Site()
    assert not objection(bare, *bare.hosts)
    bare.probes["w1"]["gpu_processes"] = ["train (pid 7)"]
    assert "train (pid 7)" in objection(bare, "w1")


def test_a_silent_host_is_dead_only_if_its_kubelet_is_silent_too(site):
    site.lose("w1")
    assert not objection(site, "w1")
    site.view["nodes"]["w1"]["reporting"] = True
    assert "in service" in objection(site, "w1")
    cordon(site, "w1")
    assert "work outside pods cannot be seen" in objection(site, "w1")
    site.lose("w2", UnreachableReason.UNUSABLE)
    assert "cannot be asked" in objection(site, "w2")


def test_without_the_api_no_member_counts_as_drained(site):
    cordon(site, "w1")
    site.stop_api()
    assert "cannot say what runs on it" in objection(site, "w1")


def test_quorum_is_kept(site):
    cordon(site, "cp1", "cp2")
    assert not objection(site, "cp1")
    assert "cp1, cp2: etcd would be left with 1 of 3" in objection(site, "cp1", "cp2")
    site.lose("cp3")
    assert "cp1: etcd would be left with 1 of 3" in objection(site, "cp1", "cp3")
    assert not objection(site, "cp3")


def test_a_silent_host_is_not_dead_where_no_cluster_confirms_it(site):
    site.lose("w1")
    del site.view["nodes"]["w1"]
    assert "the cluster has no node for it" in objection(site, "w1")
    site.lose("w2")
    site.stop_api()
    assert "no control plane serves the API" in objection(site, "w2")
