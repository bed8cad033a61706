"""Tests the cluster checks against a mock API."""

import json

import pytest

from bootstrap.errors import Exit
from bootstrap.health.checks.verdict import CLUSTER
from bootstrap.host.api import cluster_evidence
from bootstrap.validate.evidence_folder import Evidence
from tests.unit.validate.server import NOW, Server, flaws, fleet, report, verdict
from tests.unit.validate.standin_api import StandinApi

EXPORTER = "monitoring/exporter-w2"


def seen(api, **more):
    return Evidence(CLUSTER, {"cluster.json": json.dumps(cluster_evidence.gather(api.get) | more)})


def test_a_healthy_managed_cluster_passes_and_its_etcd_is_skipped():
    found = report(seen(StandinApi())).verdicts
    assert {each.host for each in found} == {CLUSTER, "w1", "w2", "w3"}
    assert {each.check for each in found if each.status != "pass"} == {"cluster.etcd", "cluster.certificates"}
    assert "hides etcd" in verdict("cluster.etcd", seen(StandinApi())).found


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (
            lambda a: a.failing.append("etcd"),
            ["fail (cluster) cluster.api API", "fail (cluster) cluster.etcd etcd"],
        ),
        (
            lambda a: a.add_pod("openshift-etcd/etcd-a", "app=etcd,k8s-app=etcd", ready=False),
            ["fail (cluster) cluster.etcd openshift-etcd/etcd-a"],
        ),
        (lambda a: a.unready("kube-system/dns"), ["fail (cluster) cluster.dns DNS"]),
        (lambda a: a.add_node("w2", ready=False), ["fail w2 cluster.node node"]),
        (lambda a: a.add_node("w2", advertised=7), ["fail w2 cluster.gpus GPUs"]),
        (lambda a: a.add_node("w2", capacity=7, advertised=7), ["fail w2 cluster.gpus GPUs"]),
        (lambda a: a.add_node("w2", capacity=0, advertised=0), ["fail w2 cluster.gpus GPUs"]),
        (lambda a: a.add_node("w2", labels={}), ["warn w2 cluster.labels labels"]),
        (lambda a: a.unready(EXPORTER), [f"fail w2 cluster.dcgm_exporter {EXPORTER}"]),
        (
            lambda a: a.refusals.update({"exporter-w2:9400": 503}),
            [f"fail w2 cluster.dcgm_exporter {EXPORTER}"],
        ),
        (lambda a: a.pods.pop(EXPORTER), ["warn w2 cluster.dcgm_exporter DCGM exporter"]),
        (lambda a: a.scraped.remove("w2"), [f"fail w2 cluster.prometheus {EXPORTER}"]),
    ],
)
def test_a_flaw_is_named_with_and_without_the_hosts_evidence(damage, expected):
    api = StandinApi()
    damage(api)
    assert flaws(seen(api)) == flaws(*fleet(3, ports=0), seen(api)) == expected


@pytest.mark.parametrize(
    ("hidden", "check"),
    [
        ("/pods?", "cluster.dns"),
        (":9400", "cluster.dcgm_exporter"),
        (":9090", "cluster.prometheus"),
    ],
)
def test_what_may_not_be_read_is_skipped_with_the_reason(hidden, check):
    api = StandinApi()
    api.refusals[hidden] = 403
    assert flaws(seen(api)) == []
    assert (verdict(check, seen(api)).status, "403" in verdict(check, seen(api)).found) == ("skip", True)


@pytest.mark.parametrize("hidden", ["/events", "/pods"])
def test_nodes_are_judged_without_permission_to_list_events_or_pods(hidden):
    api = StandinApi()
    api.add_node("w2", ready=False)
    api.refusals[hidden] = 403
    assert flaws(seen(api)) == ["fail w2 cluster.node node"]


@pytest.mark.parametrize("status", [403, 429, 500])
def test_a_cluster_whose_nodes_cannot_be_read_does_not_pass(status):
    api = StandinApi()
    api.add_node("w2", ready=False)
    api.refusals["/nodes"] = status
    found = verdict("cluster.node", seen(api))
    assert (found.status, str(status) in found.found) == ("error", True)
    assert report(seen(api)).exit_code == report(*fleet(3, ports=0), seen(api)).exit_code == Exit.SET_ASIDE


def test_monitoring_that_is_not_installed_is_skipped():
    api = StandinApi()
    del api.pods["monitoring/prometheus-0"]
    assert verdict("cluster.prometheus", seen(api)).found == "No Prometheus is installed"
    api.pods.clear()
    assert verdict("cluster.dcgm_exporter", seen(api)).found == "No DCGM exporter is installed"


@pytest.mark.parametrize(("advertised", "fails"), [(2, False), (8, False), (1, True), (3, True)])
def test_advertised_gpus_are_those_found_or_shares_of_them(advertised, fails):
    api = StandinApi()
    api.add_node("w1", capacity=advertised, advertised=advertised)
    assert verdict("cluster.gpus", Server(gpus=2), seen(api)).status == ("fail" if fails else "pass")


def test_the_inventory_adds_its_nodes_labels_and_control_planes():
    hosts = fleet(4, ports=0)
    hosts[0].label(rack="a1")
    hosts[1].host["control_plane"] = {
        "api_ready": True,
        "endpoint": "vip:8443",
        "endpoint_ready": False,
        "certificates_expire": NOW + 86400,
    }
    members = [{"id": "1", "name": "w2", "address": "a", "voting": True, "healthy": False}]
    assert sorted(flaws(*hosts, seen(StandinApi(), etcd_members=members, dns_query="no answer"))) == [
        "fail (cluster) cluster.dns DNS",
        "fail (cluster) cluster.etcd member w2",
        "fail w1 cluster.labels label rack",
        "fail w2 cluster.api API endpoint",
        "fail w4 cluster.node node",
        "warn w2 cluster.certificates certificates",
    ]


@pytest.mark.parametrize(("age", "left", "status"), [(15, 15, "pass"), (350, 15, "warn"), (366, -1, "fail")])
def test_a_served_certificate_is_judged_by_its_lifetime(age, left, status):
    cluster = seen(StandinApi(), time=NOW, certificate=[NOW - age * 86400, NOW + left * 86400])
    assert verdict("cluster.certificates", cluster).status == status


def test_gpus_that_no_node_advertises_fail_unless_dra_offers_them():
    api = StandinApi()
    for name in list(api.nodes):
        api.add_node(name, capacity=0, advertised=0)
    assert verdict("cluster.gpus", seen(api)).status == "fail"
    assert verdict("cluster.gpus", seen(api, has_dra=True)).status == "skip"
