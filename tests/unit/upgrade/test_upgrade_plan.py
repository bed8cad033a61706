import pytest

from bootstrap.adapters import role_sources
from bootstrap.errors import Refused
from bootstrap.maintenance.core.rollout_rules import SKIP_LABEL, Budgets
from bootstrap.state.share import Share
from bootstrap.state.survey import Survey
from bootstrap.upgrade.plan import version_skew
from bootstrap.upgrade.plan.options import UpgradeOptions
from bootstrap.upgrade.plan.planner import make_upgrade_plan
from tests.unit.addons.sites import gpu_site, installed
from tests.unit.builders import RESTARTS, VERSION, Site
from tests.unit.gpu.hardware import board, state

OLD, NEW = "580.178.04", "595.91.07"
WORKERS = ["w1", "w2", "w3"]


def built(control_planes=3):
    site = Site(control_planes, len(WORKERS), nvidia_driver_version=OLD)
    for name in WORKERS:
        site.probes[name]["gpu"] = state(board(), OLD)
    return site.built()


@pytest.fixture
def site():
    """A cluster with a new driver version in the inventory."""
    site = built()
    site.set(*WORKERS, nvidia_driver_version=NEW)
    return site


def ahead(site, limit=None):
    survey = site.survey(limit)
    return Survey(survey.inventory, survey.observation, survey.settings["kubernetes_version"])


def options_from(**given):
    budgets = {name: given.pop(name) for name in list(given) if name.startswith("max_")}
    return UpgradeOptions(budgets=Budgets(**budgets), **given)


def upgrade_plan(site, limit=None, **given):
    options = options_from(**given)
    survey = ahead(site, limit) if "kubernetes_upgrade" in options.scope else site.survey(limit)
    plan = site.plan_from(survey, RESTARTS, max_absent=Share(100, percent=True), for_rollout="upgrade")
    return make_upgrade_plan(survey, plan, options)


def leave(site, name, step, touched=True, cordoned=True):
    site.view["rollout"][name] = {
        "command": "upgrade",
        "step": step,
        "touched": touched,
        "parts": ["nvidia_driver"],
    }
    site.view["nodes"][name]["cordoned"] = cordoned


def test_a_built_site_needs_nothing():
    assert upgrade_plan(built()).nodes == {}


def test_a_driver_change_takes_the_gpu_nodes_and_can_be_undone(site):
    plan = upgrade_plan(site)
    assert list(plan.nodes) == WORKERS
    node = plan.nodes["w1"]
    assert node.roles[:2] == ["nvidia_driver", "nvidia_fabric_manager"]
    assert f"{OLD} to {NEW}" in node.changes[0]
    assert (node.is_reversible, node.lasting, plan.needs_snapshot) == (True, [], False)


def test_the_plan_says_that_taints_alone_have_no_rollback():
    site = built()
    site.set("w1", node_taints=["gpu=yes:NoExecute"])
    node = upgrade_plan(site).nodes["w1"]
    assert list(node.parts) == ["node_taints"] and not node.is_reversible
    assert "stays cordoned" in node.lasting[0]


def test_taints_beside_a_driver_change_are_rolled_back_with_it(site):
    site.set("w1", node_taints=["gpu=yes:NoExecute"])
    node = upgrade_plan(site).nodes["w1"]
    assert "node_taints" in node.parts and (node.is_reversible, node.lasting) == (True, [])


@pytest.mark.parametrize("with_a_role", [False, True])
def test_the_plan_says_that_gpu_sharing_is_not_rolled_back(with_a_role):
    site = installed(gpu_site())
    site.set("w1", gpu_time_slices=4, **({"kubelet_config": {"maxPods": 77}} if with_a_role else {}))
    site.probes["w1"]["gpu_pods"] = ["notebook"]
    node = upgrade_plan(site).nodes["w1"]
    assert "the earlier GPU sharing" in node.lasting
    assert node.is_reversible == with_a_role == ("stays cordoned" not in str(node.lasting))


def test_only_leaves_the_rest_pending(site):
    site.set("w1", kubelet_config={"maxPods": 77})
    plan = upgrade_plan(site, only=("driver",))
    assert "kubernetes_packages" not in plan.nodes["w1"].parts
    assert any(line.startswith("kubernetes_packages:") for line in plan.left["w1"])
    plan = upgrade_plan(site, only=("runtime",))
    assert {name: node.roles for name, node in plan.nodes.items()} == {"w1": ["kubernetes_packages"]}
    assert plan.left["w2"][0].startswith("nvidia_driver:")


@pytest.mark.parametrize("options", [{"only": ("drivers",)}, {"max_unavailable": Share(0)}])
def test_senseless_options_are_refused(options):
    with pytest.raises(Refused, match=r"--only is 'drivers'|at least 1"):
        options_from(**options)


def test_the_skip_label_exempts_a_node_unless_it_is_in_mid_change(site):
    for name, value in zip(WORKERS, ("true", "false", "true"), strict=True):
        site.view["nodes"][name]["labels"][SKIP_LABEL] = value
    leave(site, "w3", "apply")
    plan = upgrade_plan(site)
    assert (list(plan.nodes), plan.set_aside) == (["w2", "w3"], {})
    assert plan.left["w1"] and any("w1 is left as it is" in warning for warning in plan.warnings)


def test_down_and_cordoned_nodes_count_against_max_absent_even_outside_the_limit(site):
    site.lose("w1")
    site.view["nodes"]["w2"]["cordoned"] = True
    with pytest.raises(Refused, match=r"(?s)2 of 3 workers.*w1: It is down.*w2: It is cordoned"):
        upgrade_plan(site, {"w3"})
    plan = upgrade_plan(site, max_absent=Share(2))
    assert (list(plan.nodes), list(plan.set_aside)) == (["w2", "w3"], ["w1"])


def test_a_node_that_is_not_ready_is_set_aside(site):
    site.view["nodes"]["w1"]["ready"] = False
    plan = upgrade_plan(site)
    assert "not Ready" in plan.set_aside["w1"].found and "w1" not in plan.nodes


@pytest.mark.parametrize("step", ["gate", "stuck"])
def test_a_changed_node_is_finished_though_nothing_is_pending_and_whatever_only_says(step):
    site = built()
    leave(site, "w1", step)
    site.view["nodes"]["w1"]["ready"] = False
    plan = upgrade_plan(site, only=("os",))
    assert {name: node.roles for name, node in plan.nodes.items()} == {"w1": ["nvidia_driver"]}


def test_a_node_in_flight_is_not_absent(site):
    leave(site, "w1", "drain", touched=False)
    assert list(upgrade_plan(site, max_absent=Share(0)).nodes) == WORKERS


def test_a_limit_may_leave_out_a_stuck_node_but_none_in_flight(site):
    leave(site, "w1", "stuck")
    assert list(upgrade_plan(site, {"w2"}).nodes) == ["w2"]
    leave(site, "w1", "apply")
    with pytest.raises(Refused, match="w1: An earlier upgrade left these out of service"):
        upgrade_plan(site, {"w2"})


def test_records_of_accepted_and_vanished_nodes_are_forgotten():
    site = built()
    leave(site, "w1", "stuck", cordoned=False)
    site.view["rollout"]["gone"] = {"command": "upgrade", "step": "apply"}
    plan = upgrade_plan(site)
    assert (plan.forget, plan.nodes) == (["w1", "gone"], {})


def test_kubernetes_gets_a_snapshot_and_no_rollback():
    site = built()
    site.set(kubernetes_version="1.35.0")
    plan = upgrade_plan(site)
    assert plan.upgrades_kubernetes and plan.needs_snapshot and list(plan.nodes) == list(site.hosts)
    for node in plan.nodes.values():
        assert node.roles[0] == "kubernetes_upgrade"
        assert not node.is_reversible and "not rolled back" in node.lasting[0]
    narrowed = upgrade_plan(site, only=("runtime",))
    assert (narrowed.nodes, narrowed.left["w1"]) == ({}, [f"Kubernetes {VERSION} to 1.35.0"])


@pytest.mark.parametrize(("control_planes", "snapshot"), [(1, True), (3, False)])
def test_a_lone_control_plane_is_snapshotted_before_a_restart(control_planes, snapshot):
    plan = upgrade_plan(built(control_planes), renew_certificates=True)
    assert (list(plan.nodes["cp1"].parts), plan.needs_snapshot) == (["certificates"], snapshot)


def skew(site, wanted, limit=None):
    site.set(kubernetes_version=wanted)
    return " ".join(
        map(str, version_skew.problems(ahead(site, limit), VERSION, wanted, role_sources.catalog()))
    )


@pytest.mark.parametrize("wanted", [VERSION, "1.34.10", "1.35.0"])
def test_a_patch_or_the_next_minor_is_allowed(wanted):
    assert skew(built(), wanted) == ""


@pytest.mark.parametrize(
    ("wanted", "versions", "said"),
    [
        ("1.34.2", {}, "cannot go back to 1.34.2"),
        ("1.36.0", {}, "Upgrade to 1.35 first"),
        ("1.35.0", {"cp2": "1.33.4"}, "Upgrade to 1.34 first"),
        ("1.35.0", {"w1": "1.31.9"}, "Node w1 runs 1.31.9, which is too old"),
    ],
)
def test_too_much_skew_is_named(wanted, versions, said):
    site = built()
    for name, version in versions.items():
        site.view["nodes"][name]["version"] = version
    assert said in skew(site, wanted)


def test_kubernetes_needs_every_control_plane_before_a_worker():
    site = built()
    assert skew(site, "1.35.0", {"cp1"}) == ""
    assert "cp2, cp3: Control planes go to 1.35.0 before any worker" in skew(site, "1.35.0", {"cp1", "w1"})
    site.lose("cp3")
    assert "cp3: Kubernetes is upgraded only when every control plane answers" in skew(site, "1.35.0")
