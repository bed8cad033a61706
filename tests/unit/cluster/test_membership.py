"""Who starts, joins or is kept out of the cluster."""

import pytest

from bootstrap.errors import Refused
from bootstrap.observation import UnreachableReason
from bootstrap.state.share import Share
from tests.unit.builders import CA, HARMLESS, RESTARTS, VERSION, Site, busy


def entering(plan):
    return {name: host_plan.enters_by for name, host_plan in plan.hosts.items() if host_plan.enters_by}


def test_one_host_starts_the_cluster_and_the_others_join():
    plan = Site().plan()
    assert entering(plan) == {"cp1": "init", "cp2": "join", "cp3": "join", "w1": "join", "w2": "join"}
    base = ["host_prepare", "containerd", "kubernetes_packages"]
    assert list(plan.hosts["cp2"].roles) == [*base, "api_endpoint", "control_plane", "pod_network"]
    assert list(plan.hosts["w1"].roles) == [*base, "node_join", "pod_network"]
    assert all(host_plan.admit for host_plan in plan.hosts.values())


def test_a_killed_init_resumes_where_it_began():
    site = Site()
    site.probes["cp3"]["membership"].update(unfinished="init", ca=CA, control_plane=True)
    site.probes["cp3"]["fitness"]["listeners"]["6443"] = "kube-apiserver"
    assert [name for name, how in entering(site.plan()).items() if how == "init"] == ["cp3"]


@pytest.mark.parametrize("limit", [None, ["cp1"]])
@pytest.mark.parametrize("kind", UnreachableReason)
def test_no_init_unless_every_control_plane_answers(kind, limit):
    site = Site()
    site.lose("cp3", kind)
    assert "only when every control plane answers, and cp3 did not" in site.refusal(limit)


def test_no_init_on_workers():
    assert "--limit leaves no control plane" in Site().refusal(["w1"])


@pytest.mark.parametrize("limit", [None, ["cp1"]])
def test_when_only_workers_remain_restore_is_named(limit):
    site = Site().built()
    for name in ("cp1", "cp2", "cp3"):
        site.wipe(name)
    said = site.refusal(limit)
    assert said.startswith("w1, w2: ") and "`restore`" in said


@pytest.mark.parametrize("limit", [None, ["cp1"]])
def test_two_clusters_are_refused(limit):
    site = Site().built()
    site.probes["w2"]["membership"]["ca"] = "b" * 64
    assert site.refusal(limit).startswith("w2: The hosts belong to different clusters")


@pytest.mark.parametrize("limit", [None, ["w1"]])
def test_no_quorum_is_refused(limit):
    site = Site().built()
    site.lose("cp1")
    site.lose("cp2")
    assert "Only 1 of 3 control planes answer" in site.refusal(limit)


@pytest.mark.parametrize("kind", [UnreachableReason.DOWN, UnreachableReason.KEY_CHANGED])
def test_a_dead_control_plane_is_set_aside_and_a_worker_still_joins(kind):
    site = Site().built()
    site.lose("cp1", kind)
    site.add("w3")
    plan = site.plan()
    assert plan.hosts["cp1"].set_aside.hosts == ("cp1",)
    assert busy(plan) == {"w3"}
    assert [host.name for host in plan.serving] == ["cp2", "cp3"]


def test_max_absent_bounds_dead_workers():
    site = Site().built()
    site.lose("w1")
    assert site.plan().hosts["w1"].set_aside
    site.lose("w2")
    assert "2 of 2 workers are absent, and --max-absent allows 1" in site.refusal()
    assert site.plan(max_absent=Share(2)).hosts["w2"].set_aside
    assert list(site.plan(["cp1"]).hosts) == ["cp1"]


@pytest.mark.parametrize(
    ("text", "total", "count"), [("10%", 3, 1), ("10%", 29, 2), ("0%", 9, 0), ("0", 9, 0), ("4", 2, 4)]
)
def test_shares(text, total, count):
    assert Share.parse(text, "--max-absent").of(total) == count


@pytest.mark.parametrize("text", ["", "-1", "1.5", "101%", "many"])
def test_bad_shares(text):
    with pytest.raises(Refused, match="--max-absent"):
        Share.parse(text, "--max-absent")


def test_a_hand_built_cluster_needs_adopt_and_is_not_restarted():
    site = Site().built()
    for probe in site.probes.values():
        probe["membership"]["record"] = None
        probe["receipts"] = {}
    assert "--adopt" in site.refusal()
    plan = site.plan(adopt=True, rehearsal=RESTARTS)
    assert not entering(plan)
    for host_plan in plan.hosts.values():
        assert host_plan.adopt and {"containerd", "kubernetes_packages"} <= set(host_plan.held_back) - set(
            host_plan.roles
        )


def test_a_wiped_control_plane_replaces_its_stale_member_and_node():
    site = Site().built()
    site.wipe("cp1")
    plan = site.plan()
    assert busy(plan) == {"cp1"} and entering(plan) == {"cp1": "join"}
    assert {"remove its stale etcd member a1", "delete its stale Node"} <= set(plan.hosts["cp1"].changes)


def test_a_stale_member_stays_if_removing_it_would_lose_quorum():
    site = Site().built()
    site.wipe("cp1")
    site.view["etcd"][1]["healthy"] = False
    host_plan = site.plan().hosts["cp1"]
    assert "would lose quorum" in host_plan.set_aside.found and not host_plan.changes


def test_etcd_does_not_grow_while_a_member_is_down():
    site = Site().built()
    site.lose("cp1")
    site.add("cp4")
    host_plan = site.plan().hosts["cp4"]
    assert "while cp1 is down" in host_plan.set_aside.found and not host_plan.changes


def test_a_new_control_plane_is_announced_to_every_balancer_or_waits():
    site = Site().built()
    site.add("cp4")
    plan = site.plan()
    assert entering(plan) == {"cp4": "join"}
    assert all(list(plan.hosts[name].roles) == ["api_endpoint"] for name in ("cp1", "cp2", "cp3"))
    assert "two hosts would hold the virtual IP" in site.plan(["cp4"]).hosts["cp4"].set_aside.found


def test_a_joining_node_gets_the_running_version():
    site = Site().built()
    site.set(kubernetes_version="1.35.1")
    site.add("w3")
    plan = site.plan()
    assert plan.hosts["w3"].variables["kubernetes_version"] == VERSION
    assert plan.hosts["w1"].pending == [f"Kubernetes {VERSION} to 1.35.1"] and not plan.hosts["w1"].changes


def test_gpu_work_keeps_a_host_out_only_if_joining_would_disturb_it():
    site = Site().built()
    site.add("w3")
    site.probes["w3"]["gpu_processes"] = ["train (pid 7)"]
    host_plan = site.plan(rehearsal=RESTARTS).hosts["w3"]
    assert "train (pid 7)" in host_plan.set_aside.found and not host_plan.changes
    assert entering(site.plan(rehearsal=HARMLESS)) == {"w3": "join"}


def test_with_the_api_down_only_control_planes_are_mended():
    site = Site().built()
    site.add("w3")
    site.stop_api()
    site.probes["cp1"]["receipts"]["control_plane"]["stopped"] = ["kubelet.service"]
    plan = site.plan()
    assert len(plan.api_down) == 3
    assert busy(plan) == {"cp1"} and plan.hosts["cp1"].changes == ["start kubelet.service"]
