import pytest

from bootstrap.adapters import role_sources
from bootstrap.errors import Refused
from bootstrap.maintenance.core.order import Target
from bootstrap.maintenance.core.rollout_rules import SKIP_LABEL
from bootstrap.observation import UnreachableReason
from bootstrap.os_install import new_os
from bootstrap.reimage.plan.reimage_checks import missing_from_etcd, refuse_unusable_cluster
from bootstrap.reimage.plan.reimage_plan import make_reimage_plan
from bootstrap.reimage.plan.reimage_types import ReimageOptions
from bootstrap.state import saved_marks
from bootstrap.state.rollout_record import Stage
from bootstrap.state.rollout_steps import Step
from tests.unit.builders import Site
from tests.unit.maintenance.standin import Faults, StandInWorld, StoredState


def built(control_planes=3, **settings):
    return Site(control_planes, 4, reimage_method="pxe", **settings).built()


@pytest.fixture
def site():
    return built()


def planned(site, *limit, progress=None, **options):
    survey = site.survey(limit)
    refuse_unusable_cluster(survey)
    options.setdefault("accept_host_keys", tuple(site.hosts))
    return make_reimage_plan(survey, role_sources.catalog(), progress or {}, ReimageOptions(**options))


def refusal(site, *limit, **options):
    with pytest.raises(Refused) as refused:
        planned(site, *limit, **options)
    return str(refused.value)


def leave(site, name, step, stage, command="reimage"):
    site.view["rollout"][name] = {
        "command": command,
        "step": step,
        "stage": stage,
        "touched": True,
        "issued_key": "",
    }
    site.view["nodes"][name]["cordoned"] = True


def wipe_midway(site, name, step="apply"):
    leave(site, name, step, "install")
    del site.view["nodes"][name]
    site.view["etcd"] = [member for member in site.view["etcd"] if member["name"] != name]
    site.lose(name, UnreachableReason.KEY_CHANGED)


def test_only_the_named_hosts_are_taken(site):
    plan = planned(site, "cp1", "w1")
    assert {name: node.is_out for name, node in plan.nodes.items()} == {"cp1": False, "w1": False}
    assert plan.progress == {"cp1": "due", "w1": "due"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"reimage_method": ""}, "no reimage_method"),
        ({"reimage_method": "command"}, "reimage_command is empty"),
    ],
)
def test_a_host_needs_a_method(site, settings, cause):
    site.set("w1", **settings)
    assert cause in refusal(site, "w1")


def test_a_lone_control_plane_is_refused_with_the_way_round():
    said = refusal(built(1), "cp1")
    assert "`bootstrap backup`" in said and "`bootstrap restore`" in said


def test_a_second_control_plane_is_not_spared(site):
    site.lose("cp2")
    assert "etcd on cp2 is down" in refusal(site, "cp1")
    assert list(planned(site, "w1").nodes) == ["w1"]


def test_a_dead_control_plane_goes_before_the_others(site):
    site.lose("cp2")
    plan = planned(site, "cp1", "cp2")
    assert {name: node.is_out for name, node in plan.nodes.items()} == {"cp1": False, "cp2": True}


def test_a_control_plane_that_is_set_aside_does_not_count_as_mended(site):
    site.lose("cp2", UnreachableReason.KEY_CHANGED)
    assert "etcd on cp2 is down" in refusal(site, "cp1", "cp2")


def test_two_dead_control_planes_of_five_cannot_both_rejoin():
    site = built(5)
    site.lose("cp1")
    site.lose("cp2")
    assert "etcd on cp2 is down" in refusal(site, "cp1", "cp2")


@pytest.mark.parametrize("control_planes", [2, 3])
def test_a_wiped_control_plane_is_gone_on_with_and_no_other_is_begun(control_planes):
    site = built(control_planes)
    wipe_midway(site, "cp1", "stuck")
    assert planned(site, "cp1").nodes["cp1"].stage is Stage.INSTALL
    assert "etcd on cp1 is down" in refusal(site, "cp2")


def test_the_last_member_is_not_begun_while_the_other_of_two_is_away():
    site = built(2)
    wipe_midway(site, "cp1")
    plan = planned(site, "cp1", "cp2")
    assert {name: node.is_out for name, node in plan.nodes.items()} == {"cp1": True, "cp2": False}
    assert missing_from_etcd(site.survey(), site.hosts["cp2"], site.view["etcd"]) == ["cp1"]


def test_a_control_plane_that_could_not_rejoin_is_not_erased(site):
    del site.probes["cp2"]["receipts"]["api_endpoint"]
    assert "keepalived on cp2" in refusal(site, "cp1")


def test_a_silent_host_whose_kubelet_reports_is_not_dead(site):
    site.lose("w1")
    assert planned(site, "w1").nodes["w1"].is_dead
    site.view["nodes"]["w1"]["reporting"] = True
    plan = planned(site, "w1")
    assert not plan.nodes and "may be running jobs" in plan.set_aside["w1"].found


@pytest.mark.parametrize("kind", [UnreachableReason.KEY_CHANGED, UnreachableReason.UNUSABLE])
def test_a_host_that_answers_but_cannot_be_looked_at_is_set_aside(site, kind):
    site.lose("w1", kind)
    plan = planned(site, "w1", "w2")
    assert (list(plan.set_aside), list(plan.nodes)) == (["w1"], ["w2"])


def test_the_skip_label_exempts_a_node(site):
    site.view["nodes"]["w1"]["labels"][SKIP_LABEL] = "true"
    plan = planned(site, "w1")
    assert (plan.nodes, plan.progress) == ({}, {})


def test_dead_workers_count_against_max_absent_unless_this_run_mends_them(site):
    site.lose("w1")
    site.lose("w2")
    assert "--max-absent" in refusal(site, "w3")
    assert list(planned(site, "w1", "w2", "w3").nodes) == ["w1", "w2", "w3"]


def test_a_rerun_spares_what_is_done(site):
    progress = {"w1": "done 0", "w2": "due"}
    assert list(planned(site, "w1", "w2", progress=progress).nodes) == ["w2"]
    assert list(planned(site, "w1", "w2", progress=progress, again=True).nodes) == ["w1", "w2"]
    assert "pass --again" in refusal(site, "w1", progress=progress)
    assert list(planned(site, "w1", progress=progress, again=True).nodes) == ["w1"]


def test_a_run_killed_after_its_last_node_erases_nothing_again(site):
    plan = planned(site, "w1", "w2", progress={"w1": "done 0", "w2": "done 0", "retired": "due"})
    assert (plan.nodes, plan.done, plan.progress["retired"]) == ({}, ["w1", "w2"], None)


def test_a_node_in_mid_reinstall_must_be_in_the_limit(site):
    wipe_midway(site, "w1")
    assert "Include it in --limit" in refusal(site, "w2")


def test_a_reinstalled_node_that_was_accepted_by_hand_is_not_erased_again(site):
    leave(site, "w1", "stuck", "join")
    assert planned(site, "w1").nodes["w1"].stage is Stage.JOIN
    assert planned(site, "w1", again=True).nodes["w1"].stage is Stage.NOT_BEGUN
    site.view["nodes"]["w1"]["cordoned"] = False
    plan = planned(site, "w1", progress={"w1": "done 0"})
    assert (plan.nodes, plan.forget) == ({}, ["w1"])


def test_a_node_that_an_upgrade_left_stuck_is_taken_over_but_a_running_upgrade_is_not(site):
    leave(site, "w1", "stuck", "", command="upgrade")
    node = planned(site, "w1").nodes["w1"]
    assert (node.stage, node.earlier.state.touched) == (Stage.NOT_BEGUN, True)
    leave(site, "w1", "gate", "", command="upgrade")
    assert "`bootstrap upgrade` finishes that" in refusal(site, "w2")


def test_a_host_that_did_not_come_back_is_tried_before_another_is_erased(site):
    wipe_midway(site, "w1", "stuck")
    for again in (False, True):
        plan = planned(site, "w1", "w2", again=again)
        targets = [Target(name, reversible=False) for name in plan.nodes]
        world = StandInWorld(targets, faults=Faults(always={("w1", Step.APPLY)}))
        world.records["w1"] = StoredState(plan.nodes["w1"].earlier.state, foreign_cordon=False)
        rollout = world.upgrade()
        assert (rollout.states["w1"].step, rollout.not_reached) == (Step.STUCK, ["w2"])


def test_erased_hosts_count_as_absent(site):
    wipe_midway(site, "w1", "stuck")
    wipe_midway(site, "w2", "stuck")
    assert "has not come back from a reimage" in refusal(site, "w3")


@pytest.mark.parametrize("stage", ["leave", "install"])
def test_a_node_that_serves_is_drained_whatever_its_record_says(site, stage):
    leave(site, "w1", "apply", stage)
    assert planned(site, "w1").nodes["w1"].stage is Stage.NOT_BEGUN


def test_the_only_working_api_server_is_not_spared(site):
    site.probes["cp2"]["cluster"] = None
    assert "cp2 is stuck or serves no API" in refusal(site, "cp1")
    assert planned(site, "cp1", "cp2").nodes["cp2"].is_out


def test_a_stranger_at_the_nodes_address_is_not_erased(site):
    site.wipe("w1")
    assert list(planned(site, "w1").nodes) == ["w1"]
    site.view["nodes"]["w1"]["system_uuid"] = "another"
    assert "is not the machine of the node w1" in refusal(site, "w1")


@pytest.mark.parametrize(
    ("settings", "cause"), [({"gpu_count": 8}, "PCI bus"), ({"cni": "calico"}, "cni=bridge")]
)
def test_a_host_that_could_not_join_again_is_not_erased(site, settings, cause):
    site.set(**settings)
    assert cause in refusal(site, "w1")


def test_progress_from_long_ago_is_neither_trusted_nor_ignored(site):
    assert "30 days ago" in refusal(site, "w1", "w2", progress={"w1": f"done {-30 * 86400}", "w2": "due"})


NEW = {
    "machine_id": "new",
    "product_uuid": "AB-1",
    "has_receipts": False,
    "is_live": False,
    "is_booting": False,
}


@pytest.mark.parametrize(
    ("differs", "doubt"),
    [
        ({"machine_id": "old"}, "old OS"),
        ({"has_receipts": True}, "old OS"),
        ({"is_live": True}, "installer"),
        ({"product_uuid": "cd-2"}, "Another machine"),
    ],
)
def test_only_the_same_machine_with_a_fresh_os_counts(differs, doubt):
    assert new_os.doubt(NEW, ["old"], "ab-1") == ""
    assert doubt in new_os.doubt(NEW | differs, ["old"], "ab-1")


def test_what_was_set_by_hand_returns_and_what_belonged_to_the_old_os_does_not():
    saved = {
        "labels": {"team": "vision", "kubernetes.io/arch": "old", "dropped": "from the inventory"},
        "annotations": {
            "ticket": "42",
            "projectcalico.org/IPv4Address": "old",
            "bootstrap/managed": '{"labels": ["dropped"], "taints": []}',
        },
        "taints": ["team=vision:NoSchedule", "node.kubernetes.io/unreachable:NoExecute"],
    }
    present = {"labels": {"kubernetes.io/arch": "amd64"}, "annotations": {}, "taints": []}
    assert saved_marks.restoring(saved, present) == {
        "labels": {"team": "vision"},
        "annotations": {"ticket": "42"},
        "add_taints": ["team=vision:NoSchedule"],
    }


@pytest.mark.parametrize(
    ("settings", "is_proven"),
    [
        ({"reimage_method": "pxe"}, False),
        ({"reimage_method": "command", "reimage_command": ["maas"]}, False),
        (
            {
                "reimage_method": "command",
                "reimage_command": ["maas"],
                "reimage_command_installs_host_key": True,
            },
            True,
        ),
        ({"reimage_method": "image"}, True),
    ],
)
def test_a_control_plane_is_reinstalled_only_with_a_key_that_is_issued_or_accepted(site, settings, is_proven):
    site.set(**settings)
    assert list(planned(site, "w1", accept_host_keys=()).nodes) == ["w1"]
    assert list(planned(site, "cp1", accept_host_keys=() if is_proven else ("cp1",)).nodes) == ["cp1"]
    if not is_proven:
        assert "--accept-host-key cp1" in refusal(site, "cp1", accept_host_keys=("cp2",))
