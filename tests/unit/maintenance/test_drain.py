"""What a drain does, given the pods and disruption budgets that the API lists."""

import pytest

from bootstrap.host.api.workloads import selects, summarise
from bootstrap.maintenance.core.drain import DrainPolicy, Occupants

PLAIN = DrainPolicy()


def budget(allowed, desired, expected, name="web", namespace="default"):
    return {
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {}},
        "status": {"disruptionsAllowed": allowed, "desiredHealthy": desired, "expectedPods": expected},
    }


def pod(name, kind="ReplicaSet", limits=None, budgets=(), ready="True", **metadata):
    owners = [{"kind": kind, "name": "owner", "controller": True}] if kind else []
    listed = {
        "metadata": {"name": name, "namespace": "default", "uid": name, "ownerReferences": owners} | metadata,
        "spec": {"containers": [{"resources": {"limits": limits or {}}}]},
        "status": {"conditions": [{"type": "Ready", "status": ready}]},
    }
    return summarise(listed, budgets)


def job(name="train", kind="Job"):
    return pod(name, kind, {"nvidia.com/gpu": "8"})


def names(pods):
    return [each["name"] for each in pods]


def rule(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        (None, False),
        ({}, True),
        ({"matchLabels": {"app": "web"}}, True),
        ({"matchLabels": {"app": "web", "tier": "front"}}, False),
        (rule("app", "In", "db", "web"), True),
        (rule("tier", "In", "front"), False),
        (rule("app", "NotIn", "web"), False),
        (rule("tier", "NotIn", "front"), True),
        (rule("app", "Exists"), True),
        (rule("app", "DoesNotExist"), False),
        ({"matchLabels": {"app": "web"}, **rule("tier", "Exists")}, False),
    ],
)
def test_selectors(selector, selected):
    assert selects(selector, {"app": "web"}) is selected


def test_a_job_is_known_by_its_label_its_owner_or_its_name():
    labelled = pod("a", "Job", labels={"jobset.sigs.k8s.io/jobset-name": "llm"})
    found = [each["job"] for each in (labelled, pod("b", "Job"), pod("c", ""))]
    assert found == ["default/llm", "default/Job/owner", "default/c"]


def test_mig_devices_count_as_gpus():
    assert pod("a", limits={"nvidia.com/mig-1g.10gb": "2", "cpu": "500m"})["gpus"] == 2


def test_a_budget_covers_only_its_namespace():
    assert pod("a", budgets=[budget(0, 1, 1, namespace="other")])["budgets"] == []


def test_daemons_and_static_pods_stay():
    static = pod("etcd", "Node", annotations={"kubernetes.io/config.mirror": "x"})
    pods = [pod("plugin", "DaemonSet"), pod("logs", "DaemonSet"), static, pod("web")]
    present = Occupants(pods, [{"process": "plugin (pid 5)", "pod": "plugin"}])
    assert (names(present.to_evict()), names(present.gpu_daemons)) == (["web"], ["plugin"])
    assert present.job_blocker(PLAIN) == present.lasting_blocker(PLAIN) == ""


def test_only_evict_jobs_evicts_a_job():
    present = Occupants([job(kind="")], [])
    assert "default/train" in present.job_blocker(DrainPolicy(wait_for_jobs=60, force=True))
    evicting = DrainPolicy(evict_jobs=True)
    assert present.job_blocker(evicting) == present.lasting_blocker(evicting) == ""


def test_a_pod_that_uses_a_gpu_without_asking_is_a_job():
    assert names(Occupants([pod("a"), pod("b")], [{"process": "python (pid 7)", "pod": "b"}]).jobs) == ["b"]


def test_no_flag_clears_a_process_outside_kubernetes():
    present = Occupants([], [{"process": "python (pid 7)", "pod": ""}])
    assert "python (pid 7)" in present.job_blocker(DrainPolicy(evict_jobs=True, force=True))


def test_a_pod_without_a_controller_needs_force():
    present = Occupants([pod("notebook", "")], [])
    assert "default/notebook" in present.lasting_blocker(PLAIN)
    assert present.lasting_blocker(DrainPolicy(force=True)) == ""


@pytest.mark.parametrize(
    ("budgets", "ready", "said"),
    [
        ([budget(1, 1, 2)], "True", "evicts default/a"),
        ([budget(0, 1, 2)], "True", "must wait for the disruption budget default/web"),
        ([budget(0, 2, 2)], "True", "would be set aside: The disruption budget default/web never lets"),
        ([budget(0, 2, 2)], "False", "must wait"),
        ([budget(1, 1, 2), budget(1, 1, 2, "other")], "True", "several disruption budgets"),
    ],
)
def test_the_preview_names_what_a_budget_does(budgets, ready, said):
    present = Occupants([pod("a", budgets=budgets, ready=ready)], [])
    assert said in present.preview(DrainPolicy(force=True))[-1]


def test_an_operators_budget_is_waited_for():
    """While Ceph recovers from one node's drain, Rook covers the other nodes' disks with such budgets."""
    budgets = [budget(0, 1, 1, "osd-host-w2"), budget(0, 2, 3, "osd")]
    for each in budgets:
        each["metadata"]["ownerReferences"] = [{"kind": "CephCluster", "controller": True}]
    present = Occupants([pod("osd", budgets=budgets)], [])
    assert present.lasting_blocker(PLAIN) == ""
    assert present.preview(PLAIN)[-1].startswith("must wait for the disruption budget")


def test_no_job_is_evicted_while_a_budget_holds_another_job_on_the_node():
    owned = budget(0, 1, 1)
    owned["metadata"]["ownerReferences"] = [{"kind": "VirtualMachineInstance", "controller": True}]
    guarded = pod("guarded", "Job", {"nvidia.com/gpu": "4"}, [owned])
    assert names(Occupants([job(), guarded], []).to_evict()) == ["guarded"]

    guarded["terminating"] = True
    assert names(Occupants([job(), guarded], []).to_evict()) == ["train"]


def test_the_preview_says_what_becomes_of_jobs():
    present = Occupants([job()], [])
    assert present.preview(PLAIN)[0].startswith("would be set aside")
    assert present.preview(DrainPolicy(60, evict_jobs=True)) == [
        "waits up to 60 s for GPU pods default/train",
        "evicts GPU jobs default/train",
    ]


def test_the_clusters_own_replicas_go_one_at_a_time():
    first, second = (pod(name, namespace="kube-system") for name in ("dns1", "dns2"))
    assert names(Occupants([first, second], []).to_evict()) == ["dns1"]
    assert Occupants([{**first, "terminating": True}, second], []).to_evict() == []
    assert names(Occupants([pod("a"), pod("b")], []).to_evict()) == ["a", "b"]
