"""`reimage`, run whole on the mock cluster."""

import pickle

import pytest

from bootstrap.errors import Exit, Failed, Refused
from bootstrap.host import download
from bootstrap.host.api import cluster_records, workloads
from bootstrap.host.kubernetes import credentials, teardown
from bootstrap.host.os import disk_layout, host_key, install_facts
from bootstrap.maintenance.core.rollout_rules import Budgets
from bootstrap.state.share import Share
from tests.unit.interrupted import commands
from tests.unit.interrupted.commands import assert_in_order, errors, fail, kill_everywhere, only_on
from tests.unit.interrupted.mock_cluster import MockCluster

BY_COMMAND = {
    "reimage_method": "command",
    "reimage_command": ["true"],
    "reimage_command_installs_host_key": True,
}
BY_IMAGE = {"reimage_method": "image"}
BY_PXE = {"reimage_method": "pxe"}
TWO_AT_ONCE = Budgets(Share(2))


def installs(cluster):
    return {name: host.installs for name, host in cluster.hosts.items() if host.installs}


def reinstalled_once(*names, cordoned=()):
    def check(cluster, outcome):
        assert outcome.exit_code is Exit.DONE, outcome
        assert installs(cluster) == dict.fromkeys(names, 1)
        assert_in_order(cluster, cordoned=cordoned)

    return check


def volume(path):
    return {"name": "pv", "path": path, "claim": "default/data", "is_pinned": True, "keeper": ""}


def test_a_killed_reimage_of_a_control_plane_and_a_worker_is_finished_by_the_next_run():
    cluster = MockCluster(**BY_COMMAND)
    cluster.nodes["w1"]["cordoned"] = True
    check = reinstalled_once("cp1", "w1", cordoned=["w1"])
    kill_everywhere(cluster, lambda cluster: commands.reimage(cluster, "cp1", "w1"), check)


def test_a_killed_reimage_by_image_is_finished_from_another_machine_and_the_images_key_is_replaced():
    cluster = MockCluster(1, **BY_IMAGE)
    first_keys = dict(cluster.known_hosts)

    def from_another_machine(cluster):
        cluster.known_hosts = dict(first_keys)
        return commands.reimage(cluster, "w1")

    def check(cluster, outcome):
        reinstalled_once("w1")(cluster, outcome)
        key = cluster.hosts["w1"].key
        assert key.startswith("ssh-ed25519 own-")
        assert cluster.data["config_maps"][cluster_records.HOST_KEYS] == {"w1": key}

    # The kill points include those between the two steps that replace the key.
    kill_everywhere(cluster, from_another_machine, check)
    assert [change.partition("[")[0] for change in cluster.changes if change.startswith("host_key")] == [
        "host_key.prepare",
        "host_key.activate",
    ]


def test_a_killed_reimage_of_a_dead_host_is_finished_by_the_next_run():
    cluster = MockCluster(1, **BY_PXE)
    cluster.switch_off("w1")
    kill_everywhere(cluster, lambda cluster: commands.reimage(cluster, "w1"), reinstalled_once("w1"))


def test_a_dead_control_plane_goes_before_the_healthy_ones():
    cluster = MockCluster(**BY_COMMAND)
    cluster.switch_off("cp3")
    reinstalled_once("cp1", "cp2", "cp3")(cluster, commands.reimage(cluster, "cp1", "cp2", "cp3"))
    assert next(change for change in cluster.changes if "erasure" in change) == "the erasure of cp3"


def test_a_dead_host_that_comes_back_after_the_plan_is_not_erased():
    cluster = MockCluster(1, **BY_COMMAND)
    cluster.switch_off("w1")
    outcome = commands.reimage(cluster, "w1", confirm=lambda _: setattr(cluster.hosts["w1"], "down_until", 0))
    assert outcome.exit_code is Exit.SET_ASIDE and installs(cluster) == {} and cluster.takes_work("w1")


def test_a_host_that_has_only_lost_its_ssh_is_not_erased():
    cluster = MockCluster(1, **BY_COMMAND)
    cluster.hosts["w1"].ssh_works = False
    assert commands.reimage(cluster, "w1").exit_code is Exit.SET_ASIDE
    assert cluster.changes == []


def test_the_next_run_waits_for_an_install_that_is_under_way():
    cluster = MockCluster(1, **BY_COMMAND)
    cluster.install_seconds["w1"] = 900

    def interrupt_later(call):
        call.clock.interrupt_at = cluster.now + 60

    with pytest.raises(KeyboardInterrupt):
        commands.reimage(cluster, "w1", on={"reimage_command": interrupt_later})
    reinstalled_once("w1")(cluster, commands.reimage(cluster, "w1"))


def test_an_unfinished_install_starts_over_if_the_kill_came_before_its_start_was_recorded():
    cluster = MockCluster(1, **BY_COMMAND)
    cluster.install_seconds["w1"], cluster.kill_points = 300, []
    commands.reimage(cluster, "w1")
    killed = next(
        pickle.loads(state) for moment, state in cluster.kill_points if "after the erasure" in moment
    )
    assert commands.reimage(killed, "w1").exit_code is Exit.DONE
    # The next run cannot tell a host that is installing from one whose install never began.
    assert installs(killed) == {"w1": 2}
    assert_in_order(killed)


def test_a_host_that_does_not_come_back_stops_the_rollout_and_is_the_first_to_be_tried_again():
    cluster = MockCluster(1, reimage_timeout=60, **BY_PXE)
    cluster.site.set("w1", bmc_address="w1")
    cluster.install_seconds["w1"] = 10**6
    outcome = commands.reimage(cluster, "w1", "w2")
    assert "within 60 s" in errors(outcome)["w1"] and installs(cluster) == {"w1": 1}
    assert outcome.hosts["w1"].changes and outcome.hosts["w1"].pending

    cluster.install_seconds.clear()
    assert commands.reimage(cluster, "w1", "w2").exit_code is Exit.DONE
    assert installs(cluster) == {"w1": 2, "w2": 1}
    assert_in_order(cluster)


def test_what_a_failed_site_program_printed_stays_out_of_the_cluster():
    cluster = MockCluster(1, **BY_COMMAND)

    def leak(call):
        raise Failed("reimage_command ended with status 1.\n    password=hunter2")

    outcome = commands.reimage(cluster, "w1", on={"reimage_command": leak})
    assert "hunter2" in errors(outcome)["w1"] and "hunter2" not in str(cluster.data)


@pytest.mark.parametrize("broken", ["packages", "node_join", disk_layout.describe])
def test_a_host_that_fails_after_its_install_takes_no_work_and_is_not_erased_again(broken):
    cluster = MockCluster(1, upgrade_gate_timeout=10, **BY_COMMAND)
    outcome = commands.reimage(cluster, "w1", "w2", on={broken: fail})
    assert "It broke" in errors(outcome)["w1"] and not cluster.takes_work("w1")
    assert installs(cluster) == {"w1": 1}
    reinstalled_once("w1", "w2")(cluster, commands.reimage(cluster, "w1", "w2"))


def test_an_old_os_that_cannot_be_reset_and_an_image_that_cannot_be_ejected_give_only_warnings():
    cluster = MockCluster(1, **BY_IMAGE)

    def jam(call):
        raise Failed("The drive is jammed.")

    outcome = commands.reimage(cluster, "w1", on={teardown.reset: fail, "eject_media": jam})
    reinstalled_once("w1")(cluster, outcome)
    assert all(cause in " ".join(outcome.warnings) for cause in ("It broke", "jammed"))


def test_a_host_whose_key_from_the_image_cannot_be_replaced_does_not_join():
    cluster = MockCluster(1, reimage_timeout=60, **BY_IMAGE)
    assert "It broke" in errors(commands.reimage(cluster, "w1", on={host_key.activate: fail}))["w1"]
    assert "w1" not in cluster.nodes
    reinstalled_once("w1")(cluster, commands.reimage(cluster, "w1"))


@pytest.mark.parametrize(("moment", "erased"), [(workloads.evict, {}), (teardown.reset, {"w1": 1})])
def test_ctrl_c_finishes_only_a_host_that_has_begun_to_leave(moment, erased):
    cluster = MockCluster(1, **BY_COMMAND)
    outcome = commands.reimage(cluster, "w1", "w2", on={moment: lambda call: call.run.winding_down.set()})
    assert outcome.exit_code is Exit.INTERRUPTED and installs(cluster) == erased
    assert cluster.takes_work("w1") and cluster.takes_work("w2")
    reinstalled_once("w1", "w2")(cluster, commands.reimage(cluster, "w1", "w2"))


def test_a_host_is_not_erased_after_a_second_ctrl_c():
    cluster = MockCluster(1, **BY_COMMAND)

    def slow_reset(call):
        call.clock.interrupt_at = cluster.now + 10
        call.clock.take(100)

    with pytest.raises(KeyboardInterrupt):
        commands.reimage(cluster, "w1", on={teardown.reset: slow_reset})
    assert installs(cluster) == {}
    reinstalled_once("w1")(cluster, commands.reimage(cluster, "w1"))


def test_an_error_in_a_join_is_reported_as_itself_and_not_as_a_lost_lock():
    cluster = MockCluster(1, **BY_COMMAND)
    on = {credentials.issue: fail, credentials.revoke: lambda call: call.clock.take(8)}
    with pytest.raises(Failed, match="It broke"):
        commands.reimage(cluster, "w1", on=on)


def test_a_slow_install_does_not_hold_up_the_others():
    cluster = MockCluster(1, 5, **BY_COMMAND)
    cluster.install_seconds["w2"] = 900
    workers, joined = ["w1", "w2", "w3", "w4", "w5"], []

    def note_join(call):
        joined.append(call.host.name)
        assert sum(map(cluster.takes_work, workers)) >= 3

    outcome = commands.reimage(cluster, *workers, budgets=TWO_AT_ONCE, on={"node_join": note_join})
    reinstalled_once(*workers)(cluster, outcome)
    assert joined == ["w1", "w3", "w4", "w5", "w2"]


def test_nodes_with_ceph_data_go_one_at_a_time_and_only_once_ceph_has_recovered():
    cluster = MockCluster(1, 3, **BY_COMMAND)
    cluster.ceph_hosts = workers = ["w1", "w2", "w3"]
    # The mock cluster notes a violation if a node is drained while Ceph still recovers from another.
    reinstalled_once(*workers)(cluster, commands.reimage(cluster, *workers, budgets=TWO_AT_ONCE))


def test_a_ceph_that_does_not_recover_keeps_its_node_from_being_erased():
    cluster = MockCluster(1, **BY_COMMAND)
    cluster.ceph_hosts = ["w1", "w2"]
    cluster.switch_off("w2")
    outcome = commands.reimage(cluster, "w1")
    assert "Degraded" in errors(outcome)["w1"] and installs(cluster) == {} and cluster.takes_work("w1")


def refusal(cluster, *limit, **arguments):
    with pytest.raises(Refused) as refused:
        commands.reimage(cluster, *limit, **arguments)
    assert cluster.changes == []
    return str(refused.value)


def test_a_local_volume_is_erased_only_with_the_flag_and_only_if_the_plan_showed_it():
    cluster = MockCluster(1, **BY_IMAGE)
    cluster.volumes["w1"] = [volume("/srv/pv"), {**volume("/data set/pv"), "name": "kept"}]
    assert "--erase-local-volumes" in refusal(cluster, "w1")

    def add_volume(shown):
        assert "/srv/pv" in " ".join(shown.hosts["w1"].disturbs)
        cluster.volumes["w1"].append({**volume("/srv/new"), "name": "new"})

    outcome = commands.reimage(cluster, "w1", erase_local_volumes=True, confirm=add_volume)
    assert "/srv/new" in errors(outcome)["w1"] and installs(cluster) == {}
    reinstalled_once("w1")(cluster, commands.reimage(cluster, "w1", erase_local_volumes=True))


@pytest.mark.parametrize(("volumes", "exit_code"), [([volume("/data set/pv")], Exit.FAILED), ([], Exit.DONE)])
def test_a_mount_that_the_new_os_lacks_fails_the_gate_only_if_it_has_a_volume(volumes, exit_code):
    cluster = MockCluster(1, **BY_IMAGE)
    cluster.volumes["w1"] = volumes
    outcome = commands.reimage(cluster, "w1", on={disk_layout.describe: lambda call: []})
    assert outcome.exit_code is exit_code and cluster.takes_work("w1") == (not volumes)
    assert "/data set" in f"{errors(outcome)} {outcome.warnings}"


def test_a_bmc_of_another_machine_is_refused():
    cluster = MockCluster(1, **BY_PXE)
    cluster.site.set("w1", bmc_address="w2")
    assert "bmc_address" in refusal(cluster, "w1")


def test_a_host_whose_disks_cannot_be_read_and_a_missing_program_are_refused_together():
    cluster = MockCluster(1, **BY_COMMAND)
    cluster.site.set("w2", reimage_command=["./no-such-program"])
    said = refusal(cluster, "w1", "w2", on={install_facts.describe: only_on("w1", fail)})
    assert "It broke" in said and "no-such-program" in said


MIRROR = {**BY_IMAGE, "reimage_mirror_url": "http://ops:hunter2@mirror.example.test/debian"}


def test_a_debian_that_would_get_no_security_updates_is_refused():
    said = refusal(MockCluster(1, **MIRROR), "w1", on={download.unreachable: lambda call: "HTTP 404"})
    assert "mirror.example.test/debian-security/dists/trixie-security/InRelease" in said
    assert "HTTP 404" in said and "hunter2" not in said


def test_a_host_that_cannot_ask_for_security_updates_is_refused():
    assert "It broke" in refusal(MockCluster(1, **MIRROR), "w1", on={download.unreachable: fail})


@pytest.mark.parametrize(("security_mirror", "on"), [("", {}), ("none", {download.unreachable: fail})])
def test_a_security_mirror_that_answers_or_is_declined_lets_the_reimage_go_on(security_mirror, on):
    cluster = MockCluster(1, reimage_security_mirror_url=security_mirror, **MIRROR)
    reinstalled_once("w1")(cluster, commands.reimage(cluster, "w1", on=on))
