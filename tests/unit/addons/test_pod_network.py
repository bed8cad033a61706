"""Calico's and Cilium's values, and the wait for a pod network on new nodes."""

from types import SimpleNamespace

import pytest

from bootstrap.addons.installer import Installer, Started
from bootstrap.addons.render import digest, without
from bootstrap.cluster.addon_steps import start_pod_network
from bootstrap.cluster.apply import ClusterApply
from tests.unit.addons.sites import installed, rendered, work
from tests.unit.builders import Site

CORDON = "node.kubernetes.io/unschedulable"


def tolerates(tolerations, key, effect):
    return any(each.get("key", key) == key and each.get("effect", effect) == effect for each in tolerations)


def starters(cni, site):
    """The tolerations of the Deployments that have to run before any node is Ready."""
    values = rendered(cni, site).values
    if cni == "cilium":
        return [values["operator"]["tolerations"]]
    return [
        values["tolerations"],
        values["installation"]["typhaDeployment"]["spec"]["template"]["spec"]["tolerations"],
    ]


@pytest.mark.parametrize("cni", ["calico", "cilium"])
def test_operators_start_on_new_nodes_and_leave_drained_and_dead_ones(cni):
    site = Site(cni=cni)
    site.set("cp1", node_taints=["site/etcd=yes:NoSchedule"])
    for tolerations in starters(cni, site):
        for key in ("bootstrap/unverified", "node.kubernetes.io/not-ready", "site/etcd"):
            assert tolerates(tolerations, key, "NoSchedule")
        assert not tolerates(tolerations, CORDON, "NoSchedule")
        assert not tolerates(tolerations, "node.kubernetes.io/unreachable", "NoExecute")


def test_a_single_node_keeps_typha_through_its_drain():
    site = Site(1, 0, cni="calico")
    assert all(tolerates(each, CORDON, "NoSchedule") for each in starters("calico", site))
    assert rendered("calico", site).values["installation"]["controlPlaneReplicas"] == 1


@pytest.mark.parametrize(("workers", "replicas"), [(0, 1), (1, 1), (2, 2), (9, 2)])
def test_ciliums_operator_leaves_a_node_to_spare(workers, replicas):
    assert rendered("cilium", Site(1, workers, cni="cilium")).values["operator"]["replicas"] == replicas


def test_a_new_cluster_gets_calicos_api_server_and_host_ports_under_cilium():
    assert rendered("calico", Site(cni="calico")).values["apiServer"] == {"enabled": True}
    assert rendered("cilium", Site(cni="cilium")).values["cni"] == {"chainingMode": "portmap"}
    replacing = Site(cni="cilium", addon_values={"cilium": {"kubeProxyReplacement": True}})
    assert "cni" not in rendered("cilium", replacing).values


def test_calico_from_an_earlier_release_gains_the_tolerations_and_restarts_no_node():
    site = installed(Site(cni="calico"))
    now = rendered("calico", site)
    earlier = without(now.values, now.addon.harmless_values) | {"apiServer": {"enabled": False}}
    record = site.view["addons"]["installed"]["calico"]["record"]
    record.update(digest=digest([now.version, earlier]), remember={"mtu": 1500})

    plan = site.plan(addons=True).addons["calico"]

    assert (plan.changes, plan.pending) == (["apply changed values"], [])
    assert plan.rendered.values["apiServer"] == {"enabled": False}


def test_cilium_from_an_earlier_release_stays_as_it_is():
    site = installed(Site(cni="cilium"))
    now = rendered("cilium", site)
    record = site.view["addons"]["installed"]["cilium"]["record"]
    record.update(digest=digest([now.version, without(now.values, ["cni"])]), remember={"mtu": 1500})
    assert work(site) == {}


@pytest.mark.parametrize("cni", ["calico", "cilium"])
def test_a_new_nodes_taint_needs_no_upgrade_unless_more_has_changed(cni):
    site = installed(Site(cni=cni))
    site.add("w3", node_taints=["team=a:NoSchedule"])
    assert site.plan(addons=True).addons[cni].changes == ["apply changed values"]

    site.set(addon_values={cni: {"debug": True}})
    assert site.plan(addons=True).addons[cni].pending == ["apply changed values"]


@pytest.mark.parametrize(("version", "warns"), [("1.33.4", True), ("1.34.3", False), ("1.36.4", False)])
def test_a_kubernetes_that_calico_is_not_tested_with_is_named(version, warns):
    warnings = Site(cni="calico", kubernetes_version=version).plan(addons=True).warnings
    assert any("Kubernetes 1.34 to 1.36" in warning for warning in warnings) == warns


@pytest.mark.parametrize(("pod", "failed"), [("calico-node", {"w1"}), ("tigera-operator", {"w1", "w2"})])
def test_a_pod_that_cannot_pull_fails_only_the_nodes_that_need_it(monkeypatch, pod, failed):
    site = Site(cni="calico")
    nodes = {name: {"ready": False, "reason": "NetworkReady=false"} for name in ("w1", "w2")}
    lack = {
        "what": f"Pod ns/{pod} on w1",
        "node": "w1",
        "reason": "ErrImagePull",
        "detail": "",
        "final": True,
    }

    def readiness(_, started, explain):
        return {
            "lacks": [lack] if not started.only or (pod == "calico-node" and "w1" in started.only) else []
        }

    def wait_until(condition, *_, **__):
        if condition():
            return True
        nodes["w2"]["ready"] = True
        return condition()

    monkeypatch.setattr(Installer, "start", lambda _, plan: Started(plan, {}))
    monkeypatch.setattr(Installer, "readiness", readiness)
    quiet = SimpleNamespace(write=print, step=print, idle=print, scrub=str)
    run = SimpleNamespace(
        inventory=site.survey().inventory, journal=quiet, progress=quiet, phase=print, wait_until=wait_until
    )
    run.open_api = lambda _: None
    state = ClusterApply(run, site.survey(), site.plan(["w1", "w2", "cp1"], addons=True), None)
    state.api, outcome = SimpleNamespace(call=lambda _: nodes), state.outcome
    nodes["cp1"] = {"ready": True, "reason": ""}

    start_pod_network(state)

    assert {name for name, host in outcome.hosts.items() if host.error} == failed
    assert pod in outcome.addons["calico"].error
