"""Which nodes get a new offline bundle, and what `upgrade` and `cluster` do if one of them cannot take it."""

from unittest.mock import Mock

import pytest

from bootstrap.addons.installer import Installer
from bootstrap.cluster.plan.types import PlanOptions
from bootstrap.errors import Exit, Failed, Problem, Refused
from bootstrap.host.bundle import bundle_setup
from bootstrap.load import runner
from bootstrap.offline import delivery
from bootstrap.state import parked
from bootstrap.state.share import Share
from bootstrap.upgrade import command
from bootstrap.upgrade.addon_upgrade import AddonUpgrade
from tests.unit.interrupted import commands
from tests.unit.interrupted.commands import assert_in_order, errors, fail, killed_at, only_on
from tests.unit.interrupted.mock_cluster import MockCluster
from tests.unit.interrupted.test_upgrade import NEW, OLD, due_for_containerd, upgraded

CONTROL_PLANES = ("cp1", "cp2", "cp3")
W1_CANNOT_TAKE_IT = {bundle_setup.switch_on: only_on("w1", fail)}
NEW_INDEX = "offline_bundle: bring its index up to date"
OLD_STAMP = "an older bundle"


@pytest.fixture(autouse=True)
def new_bundle(monkeypatch):
    bundle = Mock(manifest={"files": {}, "images": {}})
    monkeypatch.setattr(delivery, "checked_bundle", lambda *_: bundle)


def offline(cluster):
    for host in cluster.hosts.values():
        host.receipts[bundle_setup.RECEIPT] = {"digest": OLD_STAMP, "inputs": {}}
    return cluster


def outdated(cluster):
    receipts = {name: host.receipts[bundle_setup.RECEIPT] for name, host in cluster.hosts.items()}
    return {name for name, receipt in receipts.items() if receipt["digest"] == OLD_STAMP}


def due_for_kubernetes(cluster=None):
    cluster = offline(cluster or MockCluster(kubernetes_version="1.34.3"))
    cluster.site.set(kubernetes_version="1.34.4")
    return cluster


def with_new_kubernetes(cluster):
    return {name for name, host in cluster.hosts.items() if host.kubelet_version == "1.34.4"}


@pytest.fixture
def outdated_at_addon_change(monkeypatch):
    """Returns a function that mocks the add-ons' installer. Its list gets the outdated hosts at each add-on change."""

    def watch(cluster):
        seen = []
        monkeypatch.setattr(Installer, "converge", lambda *_: seen.append(outdated(cluster)))
        return seen

    return watch


def test_a_worker_that_cannot_take_the_bundle_is_set_aside_and_the_next_run_upgrades_it():
    cluster = offline(due_for_containerd())

    outcome = commands.upgrade(cluster, on=W1_CANNOT_TAKE_IT)

    assert outcome.exit_code is Exit.SET_ASIDE and errors(outcome) == {"w1": "It broke."}
    assert not outcome.hosts["w1"].changes and outcome.hosts["w2"].changes[0] == NEW_INDEX
    assert [each.split(":")[0] for each in outcome.hosts["w1"].pending] == ["offline_bundle", "containerd"]
    assert upgraded(cluster) == {"w2"} and cluster.hosts["w1"].restarts == 0
    assert commands.upgrade(cluster).exit_code is Exit.DONE
    assert upgraded(cluster) == {"w1", "w2"}
    assert_in_order(cluster)


def test_a_control_plane_that_cannot_take_the_bundle_fails_the_upgrade():
    cluster = offline(due_for_containerd(control_planes=3))
    with pytest.raises(Failed, match="cp2: It broke"):
        commands.upgrade(cluster, on={bundle_setup.switch_on: only_on("cp2", fail)})
    assert not upgraded(cluster)


def test_a_change_of_one_node_leaves_the_other_workers_alone():
    cluster = offline(due_for_containerd())

    assert commands.upgrade(cluster, "w1").exit_code is Exit.DONE
    assert upgraded(cluster) == {"w1"} and outdated(cluster) == {"w2"}


def test_every_node_but_a_parked_one_has_the_bundle_before_kubernetes_is_upgraded():
    cluster, seen = due_for_kubernetes(), []
    cluster.nodes["w2"]["cordoned"] = True
    cluster.nodes["w2"]["taints"].append(parked.TAINT)

    outcome = commands.upgrade(
        cluster, *CONTROL_PLANES, on={"kubernetes_upgrade": lambda _: seen.append(outdated(cluster))}
    )

    assert outcome.exit_code is Exit.DONE and outcome.hosts["w1"].changes == [NEW_INDEX]
    assert seen[0] == {"w2"} and with_new_kubernetes(cluster) == set(CONTROL_PLANES)


def test_a_node_in_repair_gets_the_bundle(outdated_at_addon_change):
    broken = MockCluster(with_gpus=["w1"], kubernetes_version="1.34.3", maintenance_budget="2")
    broken.break_gpu("w1", "reboot")
    cluster = due_for_kubernetes(killed_at(broken, commands.repair, "after node_edits.set_cordon"))
    outdated_at_addon_change(cluster)

    assert errors(commands.upgrade(cluster)).keys() == {"w1"}
    assert not outdated(cluster) and with_new_kubernetes(cluster) == {*CONTROL_PLANES, "w2"}


def test_kubernetes_is_upgraded_without_a_worker_only_once_that_is_drained():
    cluster = due_for_kubernetes()
    with pytest.raises(Failed, match=r"(?s)w1: It broke.*Fix it or drain it.*other hosts have the bundle"):
        commands.upgrade(cluster, *CONTROL_PLANES, on=W1_CANNOT_TAKE_IT)
    assert all("bundle_setup" in change for change in cluster.changes)

    cluster.nodes["w1"]["cordoned"] = True
    outcome = commands.upgrade(cluster, *CONTROL_PLANES, on=W1_CANNOT_TAKE_IT)

    assert outcome.exit_code is Exit.SET_ASIDE and outcome.hosts["w1"].pending == [NEW_INDEX]
    assert any(each.startswith("w1: It could not take") for each in outcome.warnings)
    assert with_new_kubernetes(cluster) == set(CONTROL_PLANES)


def test_a_killed_upgrade_of_something_else_does_not_let_kubernetes_go_without_a_worker():
    cluster = MockCluster(containerd_version=OLD, kubernetes_version="1.34.3")
    cluster.site.set("w2", containerd_version=NEW)
    cluster = due_for_kubernetes(killed_at(offline(cluster), commands.upgrade, "after the role containerd"))

    with pytest.raises(Failed, match="Fix it or drain it"):
        commands.upgrade(cluster, on=W1_CANNOT_TAKE_IT)
    assert not with_new_kubernetes(cluster)


def test_a_killed_upgrade_of_kubernetes_is_finished_without_a_worker():
    cluster = killed_at(due_for_kubernetes(), commands.upgrade, "after the role kubernetes_upgrade on cp2")
    cluster.hosts["w1"].receipts[bundle_setup.RECEIPT]["digest"] = OLD_STAMP

    assert errors(commands.upgrade(cluster, on=W1_CANNOT_TAKE_IT)).keys() == {"w1"}
    assert with_new_kubernetes(cluster) == {*CONTROL_PLANES, "w2"}
    assert_in_order(cluster)


def test_a_node_in_service_that_does_not_answer_must_be_drained_before_the_upgrade():
    cluster = due_for_kubernetes()
    cluster.hosts["w1"].ssh_works = False
    with pytest.raises(Refused, match=r"w1: It does not answer on SSH\. This upgrade starts new pods"):
        commands.upgrade(cluster, *CONTROL_PLANES)
    assert not cluster.changes

    cluster.nodes["w1"]["cordoned"] = True
    commands.upgrade(cluster, *CONTROL_PLANES)
    assert with_new_kubernetes(cluster) == set(CONTROL_PLANES)


def test_a_run_that_finishes_a_killed_upgrade_names_a_node_that_does_not_answer():
    cluster = killed_at(due_for_kubernetes(), commands.upgrade, "after the role kubernetes_upgrade on cp2")
    cluster.hosts["w1"].ssh_works, shown = False, []

    commands.upgrade(cluster, *CONTROL_PLANES, confirm=shown.append)

    assert any(each.startswith("w1: A node that does not answer on SSH") for each in shown[0].warnings)


def test_every_node_has_the_bundle_before_upgrade_changes_an_addon(monkeypatch, outdated_at_addon_change):
    def with_cilium(*arguments):
        addons = AddonUpgrade(*arguments)
        addons.due = {"cilium": Mock(steps=["upgrade it"], may_restart_mps=False)}
        addons.due["cilium"].addon.is_site_chart = False
        addons.without_current_nodes = lambda plan: plan
        return addons

    monkeypatch.setattr(command, "AddonUpgrade", with_cilium)
    cluster = offline(MockCluster())
    seen = outdated_at_addon_change(cluster)

    commands.upgrade(cluster, "w1")

    assert seen == [set()]


@pytest.mark.parametrize(("on", "left"), [({}, set()), (W1_CANNOT_TAKE_IT, {"w1"})], ids=["all", "one fails"])
def test_the_workers_get_the_bundle_before_cluster_installs_an_addon(on, left, outdated_at_addon_change):
    cluster = offline(MockCluster(with_gpus=["w1"]))
    seen = outdated_at_addon_change(cluster)

    outcome = commands.build(cluster, PlanOptions(max_absent=Share(1)), on, limit=CONTROL_PLANES)

    assert seen[0] == left == errors(outcome).keys()
    assert any(each.startswith("w1, w2: These hosts are outside --limit") for each in outcome.warnings)


def test_a_load_gate_with_no_node_to_measure_is_refused_before_the_delivery():
    cluster = offline(due_for_containerd())
    with pytest.raises(Refused, match="No load check can run"):
        commands.upgrade(cluster, gate="load")
    assert not cluster.changes


def test_the_load_checks_pull_their_images_from_the_new_bundle(monkeypatch):
    cluster, seen = offline(MockCluster(with_gpus=["w1"], containerd_version=OLD)), []
    cluster.site.set("w1", containerd_version=NEW)

    def pull(*_):
        seen.append(outdated(cluster))
        return Problem("The image is missing.")

    monkeypatch.setattr(runner, "gate_problem", pull)
    with pytest.raises(Failed, match=r"(?s)image is missing.*Apart from the offline bundle"):
        commands.upgrade(cluster, gate="load")
    assert seen == [set()]
