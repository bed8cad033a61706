"""`remove`, run whole on the mock cluster."""

import pytest

from bootstrap.errors import Exit, Refused
from bootstrap.host.api import kube, node_edits, workloads
from bootstrap.host.kubernetes import teardown
from tests.unit.interrupted import commands
from tests.unit.interrupted.commands import assert_in_order, errors, fail, kill_everywhere
from tests.unit.interrupted.mock_cluster import MockCluster, pod


def resets(cluster):
    return {name: host.resets for name, host in cluster.hosts.items() if host.resets}


def removed(*names, dead=()):
    def check(cluster, outcome):
        assert outcome.exit_code is Exit.DONE, outcome
        assert resets(cluster) == dict.fromkeys(set(names) - set(dead), 1)
        assert not any(cluster.hosts[name].membership["ca"] for name in resets(cluster))
        assert_in_order(cluster, cluster.hosts.keys() - set(names))
        for member in cluster.members:
            balanced = cluster.hosts[member["name"]].setting(
                "api_endpoint", "bootstrap_control_plane_addresses"
            )
            assert balanced == [each["address"] for each in cluster.members]

    return check


def test_a_killed_removal_of_a_control_plane_and_two_workers_is_finished_by_the_next_run():
    names = ("w1", "cp1", "w2")
    kill_everywhere(MockCluster(3, 3), lambda cluster: commands.remove(cluster, *names), removed(*names))


def test_a_killed_removal_of_a_dead_and_a_healthy_control_plane_keeps_the_quorum():
    cluster = MockCluster()
    cluster.switch_off("cp3")
    check = removed("cp1", "cp3", dead=["cp3"])
    kill_everywhere(cluster, lambda cluster: commands.remove(cluster, "cp1", "cp3"), check)


def test_a_worker_that_has_just_died_is_removed_without_a_drain():
    cluster = MockCluster()
    cluster.hosts["w1"].down_until = float("inf")
    removed("w1", dead=["w1"])(cluster, commands.remove(cluster, "w1"))


def test_a_worker_that_has_only_lost_its_ssh_is_drained_first():
    cluster = MockCluster()
    cluster.hosts["w1"].ssh_works = False
    outcome = commands.remove(cluster, "w1")
    removed("w1", dead=["w1"])(cluster, outcome)
    assert outcome.hosts["w1"].changes == ["drain it", "delete its Node"]


@pytest.mark.parametrize("cordoned", [[], ["w1"]])
def test_a_busy_node_stays_with_only_the_operators_own_cordon_wherever_the_run_is_killed(cordoned):
    cluster = MockCluster(3, 3)
    cluster.pods_on("w1").append(pod("job", gpus=8))
    cluster.nodes["w1"]["cordoned"] = bool(cordoned)

    def check(cluster, outcome):
        assert outcome.exit_code is Exit.SET_ASIDE and resets(cluster) == {"w2": 1}
        assert_in_order(cluster, cluster.hosts.keys() - {"w2"}, cordoned)

    kill_everywhere(cluster, lambda cluster: commands.remove(cluster, "w1", "w2"), check)


def test_a_control_plane_stays_if_another_dies_after_the_plan():
    cluster = MockCluster()
    outcome = commands.remove(cluster, "cp1", confirm=lambda shown: cluster.switch_off("cp3"))
    assert "cp3" in errors(outcome)["cp1"] and len(cluster.members) == 3
    assert resets(cluster) == {} and cluster.takes_work("cp1")


def test_ctrl_c_gives_back_every_node_that_has_not_been_reset():
    cluster = MockCluster(3, 3)
    on = {teardown.reset: lambda call: call.run.winding_down.set()}
    assert commands.remove(cluster, "cp1", "w1", "w2", on=on).exit_code is Exit.INTERRUPTED
    assert_in_order(cluster, cluster.hosts.keys() - {"cp1"})


def test_ctrl_c_in_a_drain_removes_nothing():
    cluster = MockCluster()
    outcome = commands.remove(cluster, "w1", on={workloads.evict: lambda call: call.run.winding_down.set()})
    assert outcome.exit_code is Exit.INTERRUPTED
    assert_in_order(cluster)


@pytest.mark.parametrize(
    "on",
    [
        {teardown.reset: fail},
        {"api_endpoint": fail},
        {kube.is_ready: lambda call: False},
        {node_edits.delete: fail},
    ],
    ids=["reset", "load balancer", "virtual IP", "deletion"],
)
def test_a_failure_keeps_the_node_so_that_the_next_run_finds_its_work(on):
    cluster = MockCluster()
    assert commands.remove(cluster, "cp1", on=on).exit_code is Exit.FAILED
    assert cluster.nodes["cp1"]["cordoned"]
    removed("cp1")(cluster, commands.remove(cluster, "cp1"))


def test_nodes_with_ceph_data_go_one_at_a_time_and_only_once_ceph_has_recovered():
    cluster = MockCluster(3, 3)
    cluster.ceph_hosts = ["w1", "w2", "w3"]
    # The mock cluster notes a violation if a node is reset while Ceph still recovers from another.
    removed("w1", "w2")(cluster, commands.remove(cluster, "w1", "w2"))


def test_a_claimed_local_volume_goes_only_with_the_flag():
    cluster, shown = MockCluster(), []
    cluster.volumes["w1"] = [
        {"name": "pv", "path": "/srv/pv", "claim": "a/b", "is_pinned": True, "keeper": ""}
    ]
    with pytest.raises(Refused, match="--erase-local-volumes"):
        commands.remove(cluster, "w1")
    assert cluster.changes == []
    removed("w1")(cluster, commands.remove(cluster, "w1", erase_local_volumes=True, confirm=shown.append))
    assert "/srv/pv" in " ".join(shown[0].hosts["w1"].disturbs)


def test_removing_a_node_that_an_upgrade_left_stuck_deletes_its_record():
    cluster = MockCluster()
    cluster.site.set("w1", containerd_version="2.1.4")
    commands.upgrade(cluster, on={"containerd": fail})
    assert "w1" in cluster.data["rollout"]
    kill_everywhere(cluster, lambda cluster: commands.remove(cluster, "w1"), removed("w1"))


@pytest.mark.parametrize("erase", [False, True])
def test_a_volume_that_is_bound_after_the_plan_keeps_the_node(erase):
    cluster = MockCluster()
    volume = {"name": "pv", "path": "/srv/pv", "claim": "a/b", "is_pinned": True, "keeper": ""}
    outcome = commands.remove(
        cluster, "w1", erase_local_volumes=erase, confirm=lambda shown: cluster.volumes.update(w1=[volume])
    )
    assert outcome.exit_code is Exit.SET_ASIDE and "/srv/pv" in errors(outcome)["w1"]
    assert resets(cluster) == {} and cluster.takes_work("w1")


def test_a_dead_worker_that_comes_back_after_the_plan_keeps_its_node():
    cluster = MockCluster()
    cluster.switch_off("w1")

    def come_back(shown):
        cluster.hosts["w1"].down_until = 0
        cluster.settle()

    outcome = commands.remove(cluster, "w1", confirm=come_back)
    assert "has come back" in errors(outcome)["w1"] and cluster.takes_work("w1")
