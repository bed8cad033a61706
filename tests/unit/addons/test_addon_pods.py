"""Pods' statuses, in the kubelet's and the scheduler's words."""

import pytest

from bootstrap.host import addon_pods, addon_workloads, kube


def pod(node="w1", ready=False, waiting=None, restarts=0, unschedulable=None):
    conditions = [{"type": "Ready", "status": str(ready)}]
    conditions += [{"type": "PodScheduled", "status": "False", "message": unschedulable}] * bool(
        unschedulable
    )
    container = {
        "name": "main",
        "restartCount": restarts,
        "state": {"waiting": dict(zip(("reason", "message"), waiting, strict=True))} if waiting else {},
        "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}},
    }
    return {
        "metadata": {"namespace": "ns", "name": "p", "creationTimestamp": "2020-01-01T00:00:00Z"},
        "spec": {"nodeName": node},
        "status": {"conditions": conditions, "containerStatuses": [container]},
    }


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
    now, later = (addon_pods.lack(pod(**status), waited) for waited in (1, 90))
    assert (now["what"], now["final"], later["final"]) == ("Pod ns/p on w1", final_at_once, final_later)
    assert ("no driver" in now["detail"]) == (status.get("restarts") == 3)


@pytest.mark.parametrize(
    ("pods", "wanted", "is_ready"),
    [
        ([(pod("w1", True), True), (pod("w2", True), True)], 2, True),
        ([(pod("w1", True), True)], 2, False),
        ([(pod("w1", True), True), (pod("w2", True), False)], 2, False),
        ([(pod("w1", True), False), (pod("dead"), True)], 1, True),
        ([(pod("w1"), True), (pod("dead"), True)], 1, False),
    ],
)
def test_a_daemon_set_is_ready_when_its_live_nodes_are(monkeypatch, pods, wanted, is_ready):
    monkeypatch.setattr(addon_workloads, "pods", lambda _: pods)
    status = {"observedGeneration": 2, "desiredNumberScheduled": wanted}
    workload = {"kind": "DaemonSet", "metadata": {"generation": 2}, "spec": {}, "status": status}
    assert (addon_pods._lacks("DaemonSet ns/d", workload, {"dead"}, (), 1, False) == []) == is_ready
