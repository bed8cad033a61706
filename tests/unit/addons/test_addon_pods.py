"""Add-on readiness, judged from pod statuses as the kubelet and the scheduler report them."""

import pytest

from bootstrap.host.addons import addon_pods, addon_workloads
from bootstrap.host.api import kube


def pod(node="w1", ready=False, waiting=None, restarts=0, unschedulable=None):
    conditions = [{"type": "Ready", "status": str(ready)}]
    if unschedulable:
        conditions.append({"type": "PodScheduled", "status": "False", "message": unschedulable})
    container = {
        "name": "main",
        "restartCount": restarts,
        "state": {"waiting": dict(zip(("reason", "message"), waiting, strict=True))} if waiting else {},
        "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}},
    }
    return {
        "metadata": {"namespace": "ns", "name": "p", "uid": "u", "creationTimestamp": "2020-01-01T00:00:00Z"},
        "spec": {"nodeName": node},
        "status": {"conditions": conditions, "containerStatuses": [container]},
    }


def failures(monkeypatch, tries, container="main"):
    """Mocks the events of failed image pulls. The kubelet reports each failed pull twice, and also each back-off."""
    about = {"fieldPath": f"spec.containers{{{container}}}"}
    counts = {"Failed to pull image: 502": tries, "Error: ErrImagePull": tries, "Error: ImagePullBackOff": 9}
    events = [
        {"reason": "Failed", "message": m, "count": n, "involvedObject": about} for m, n in counts.items()
    ]
    monkeypatch.setattr(kube, "expect", lambda *_: {"items": events})


@pytest.mark.parametrize(
    ("status", "final_at_once", "final_later"),
    [
        ({"waiting": ("ErrImagePull", 'failed to resolve reference "x": not found')}, True, True),
        ({"waiting": ("ImagePullBackOff", "dial tcp: i/o timeout")}, False, True),
        ({"waiting": ("CreateContainerConfigError", 'secret "x" not found')}, False, True),
        ({"waiting": ("ContainerCreating", "")}, False, False),
        ({"waiting": ("CrashLoopBackOff", ""), "restarts": 1}, False, False),
        ({"waiting": ("CrashLoopBackOff", ""), "restarts": 3}, True, True),
        ({"unschedulable": "0/3 nodes are available: 3 Insufficient cpu."}, False, True),
        ({"unschedulable": "pod has unbound immediate PersistentVolumeClaims"}, False, False),
    ],
)
def test_a_wait_ends_early_only_for_what_will_not_clear(monkeypatch, status, final_at_once, final_later):
    monkeypatch.setattr(kube, "request", lambda *_, **__: (200, "no driver\n"))
    failures(monkeypatch, 1)
    now = addon_pods.lack(pod(**status), 1)
    failures(monkeypatch, 3)
    later = addon_pods.lack(pod(**status), 90)
    assert (now["what"], now["final"], later["final"]) == ("Pod ns/p on w1", final_at_once, final_later)
    assert ("no driver" in now["detail"]) == (status.get("restarts") == 3)


@pytest.mark.parametrize(("tries", "container"), [(1, "main"), (2, "main"), (3, "an-earlier-one")])
def test_an_old_pods_first_pull_errors_are_not_final(monkeypatch, tries, container):
    failures(monkeypatch, tries, container)
    assert not addon_pods.lack(pod(waiting=("ErrImagePull", "502 Bad Gateway")), 600)["final"]


def lacks(monkeypatch, kind, pods, wanted, **spec):
    monkeypatch.setattr(addon_workloads, "pods", lambda _: pods)
    status = {"observedGeneration": 2, "desiredNumberScheduled": wanted}
    metadata = {"namespace": "ns", "generation": 2}
    workload = {"kind": kind, "metadata": metadata, "spec": {"replicas": wanted, **spec}, "status": status}
    return addon_pods._lacks(f"{kind} ns/d", workload, {"dead"}, (), 90, False)


def test_a_deployment_does_not_wait_for_a_replica_that_stays_on_a_dead_node(monkeypatch):
    pods = [(pod("w1", True), True), (pod("w2", True), True), (pod("dead"), True)]
    assert lacks(monkeypatch, "Deployment", pods, 3) == []

    pods[2][0]["metadata"]["deletionTimestamp"] = "2020-01-01T00:05:00Z"
    assert lacks(monkeypatch, "Deployment", pods, 3)[0]["reason"] == "2 of 3 pods ready"


def test_a_deployment_whose_only_pod_is_on_a_dead_node_is_not_ready(monkeypatch):
    [lack] = lacks(monkeypatch, "Deployment", [(pod("dead"), True)], 1)
    assert "on dead, which is down" in lack["detail"] and not lack["final"]


@pytest.mark.parametrize(("node", "is_awaited"), [("dead", False), ("w1", True)])
def test_a_deployment_that_only_a_dead_node_can_run_is_not_waited_for(monkeypatch, node, is_awaited):
    template = {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}
    pending = pod(None, unschedulable="0/3 nodes are available")
    assert bool(lacks(monkeypatch, "Deployment", [(pending, True)], 1, template=template)) == is_awaited


@pytest.mark.parametrize(
    ("strategy", "ends", "others", "resumes"),
    [
        ("Recreate", "2020-01-01T00:05:00Z", [], True),
        ("Recreate", "2999-01-01T00:00:00Z", [], False),
        ("Recreate", None, [], False),
        ("Recreate", "2020-01-01T00:05:00Z", [(pod("w1", True), True)], False),
        ("RollingUpdate", "2020-01-01T00:05:00Z", [], False),
    ],
)
def test_a_recreate_goes_on_once_only_a_dead_nodes_pod_holds_it(monkeypatch, strategy, ends, others, resumes):
    deleted, lost = [], pod("dead")
    monkeypatch.setattr(kube, "delete", deleted.append)
    lost["metadata"]["ownerReferences"] = [{"name": "d-1", "controller": True}]
    lost["metadata"] |= {"deletionTimestamp": ends} if ends else {}

    lacks(monkeypatch, "Deployment", [(lost, True), *others], 1, strategy={"type": strategy})

    assert deleted == (["/apis/apps/v1/namespaces/ns/replicasets/d-1"] if resumes else [])


def test_an_update_that_a_dead_node_holds_up_goes_on_one_pod_at_a_time(monkeypatch):
    deleted = []
    monkeypatch.setattr(kube, "delete", deleted.append)
    pods = [(pod("w1", True), False), (pod("w2", True), False), (pod("dead"), True)]
    assert lacks(monkeypatch, "DaemonSet", pods, 3) and len(deleted) == 1

    pods[0] = (pod("w1"), True)
    assert lacks(monkeypatch, "DaemonSet", pods, 3) and len(deleted) == 1


@pytest.mark.parametrize(
    ("pods", "wanted", "is_ready"),
    [
        ([(pod("w1", True), True), (pod("w2", True), True)], 2, True),
        ([(pod("w1", True), True)], 2, False),
        ([(pod("w1", True), True), (pod("w2", True), False)], 2, False),
        ([(pod("w1", True), True), (pod("dead"), False)], 1, True),
        ([(pod("w1"), True), (pod("dead"), True)], 1, False),
    ],
)
def test_a_daemon_set_is_ready_when_its_live_nodes_are(monkeypatch, pods, wanted, is_ready):
    assert (lacks(monkeypatch, "DaemonSet", pods, wanted) == []) == is_ready
