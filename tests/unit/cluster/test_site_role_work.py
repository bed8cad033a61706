"""When a site's own roles run, in `cluster` and in `upgrade`."""

from pathlib import Path

import pytest

from bootstrap.cluster.plan.role_work import may_reboot
from bootstrap.model import SiteRole
from bootstrap.status import pending
from bootstrap.upgrade.plan.options import UpgradeOptions
from bootstrap.upgrade.plan.planner import make_upgrade_plan
from tests.unit.builders import RESTARTS, Site, busy


def role(name="lustre", digest="1", needs_drain=True, **variables):
    words = frozenset([*variables, "rack"])
    return SiteRole(f"site_{name}", Path("/roles", name), digest, words, variables, needs_drain)


@pytest.fixture
def site():
    site = Site(1, 2)
    site.replace("w1", site_roles=(role(token="hunter2"),))
    return site.built()


def upgrade_plan(site, *only):
    survey = site.survey()
    plan = site.plan_from(survey, RESTARTS, max_absent=None, for_rollout="upgrade")
    return make_upgrade_plan(survey, plan, UpgradeOptions(only))


def test_on_a_new_host_they_run_in_their_order_before_the_join(site):
    site.add("w3")
    site.replace("w3", site_roles=(role("zfs"), role(token="hunter2")))
    host_plan = site.plan().hosts["w3"]
    assert list(host_plan.roles)[2:6] == ["kubernetes_packages", "site_zfs", "site_lustre", "node_join"]
    assert host_plan.variables["token"] == "hunter2" and may_reboot(host_plan)
    assert host_plan.variables["bootstrap_site_role_folders"]["site_zfs"] == "/roles/zfs"


def test_a_second_run_plans_nothing_and_the_receipt_holds_no_value(site):
    assert not busy(site.plan())
    assert "hunter2" not in str(site.probes["w1"]["receipts"])


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        (role(token="hunter3"), "site_lustre: token changed"),
        (role(), "site_lustre: token changed"),
        (role(digest="2", token="hunter2"), "site_lustre: its files changed"),
        (role("zfs"), "site_zfs: run it for the first time"),
    ],
)
def test_on_a_node_in_service_a_change_is_pending_without_check_mode(site, changed, reason):
    site.replace("w1", site_roles=(changed,))
    host_plan = site.plan().hosts["w1"]
    assert not (host_plan.changes or host_plan.to_rehearse or may_reboot(host_plan))
    assert pending.of_host(site.survey(), host_plan) == [reason]


def test_a_setting_counts_only_if_the_role_mentions_it(site):
    site.set("w1", reboot_timeout=60)
    assert not site.plan().hosts["w1"].pending
    site.set("w1", rack="b2")
    assert site.plan().hosts["w1"].pending == ["site_lustre: rack changed"]


def test_a_role_that_was_cut_short_runs_again(site):
    site.probes["w1"]["receipts"]["site_lustre"].update(digest="", inputs={})
    assert site.plan().hosts["w1"].pending == ["site_lustre: its last run did not finish"]


def test_a_role_that_needs_no_drain_runs_at_once(site):
    site.replace("w2", site_roles=(role("motd", needs_drain=False),))
    host_plan = site.plan().hosts["w2"]
    assert list(host_plan.roles) == ["site_motd"] and not host_plan.pending and not may_reboot(host_plan)


def test_a_host_with_a_gpu_job_does_not_join_past_its_role(site):
    site.add("w3")
    site.replace("w3", site_roles=(role(),))
    site.probes["w3"]["gpu_processes"] = ["train (pid 7)"]
    assert "site_lustre" in site.plan().hosts["w3"].set_aside.found


def test_a_reinstalled_host_gets_its_roles_again(site):
    site.wipe("w1")
    assert "site_lustre" in site.plan().hosts["w1"].roles


@pytest.mark.parametrize("only", [(), ("os",)])
def test_upgrade_runs_them_in_a_drain_that_is_not_rolled_back(site, only):
    site.replace("w1", site_roles=(role("motd", needs_drain=False), role(digest="2")))
    nodes = upgrade_plan(site, *only).nodes
    assert list(nodes) == ["w1"] and nodes["w1"].roles == ["site_motd", "site_lustre"]
    assert not nodes["w1"].is_reversible and "cannot undo site_motd, site_lustre" in nodes["w1"].lasting[0]


def test_another_scope_leaves_them_pending(site):
    site.replace("w1", site_roles=(role(digest="2", token="hunter2"),))
    plan = upgrade_plan(site, "driver")
    assert not plan.nodes and plan.left["w1"] == ["site_lustre: its files changed"]


def test_a_role_that_needs_no_drain_does_not_cost_another_change_its_rollback(site):
    site.replace("w2", site_roles=(role("motd", needs_drain=False),))
    site.probes["w2"]["receipts"]["containerd"]["drift"] = ["its configuration was edited"]
    node = upgrade_plan(site).nodes["w2"]
    assert node.roles == ["containerd"] and node.is_reversible


def test_a_stuck_node_reruns_the_roles_that_are_still_listed(site):
    parts = ["site_lustre", "site_dropped"]
    site.view["rollout"]["w1"] = {"command": "upgrade", "step": "stuck", "touched": True, "parts": parts}
    site.view["nodes"]["w1"]["cordoned"] = True
    assert upgrade_plan(site).nodes["w1"].roles == ["site_lustre"]
