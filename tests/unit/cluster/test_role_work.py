"""Work follows the change, and a node in service is not disturbed."""

import json

import pytest

from bootstrap.observation import RoleEffect
from bootstrap.state.survey import UNVERIFIED
from tests.unit.builders import HARMLESS, RESTARTS, Site, busy

EDITED = "/etc/containerd/config.toml was edited"


@pytest.fixture
def site():
    return Site().built()


def test_a_second_run_plans_nothing(site):
    plan = site.plan()
    assert not busy(plan) and not plan.has_changes and not plan.warnings


@pytest.mark.parametrize("proxy", ["", "http://proxy.test:3128"])
def test_adding_a_worker_plans_nothing_on_the_others(proxy):
    site = Site(http_proxy=proxy).built()
    site.add("w3")
    assert busy(site.plan()) == {"w3"}


def test_a_hand_edit_is_rehearsed_on_that_host_alone(site):
    site.probes["w1"]["receipts"]["containerd"]["drift"] = [EDITED]
    plan = site.plan()
    assert busy(plan) == {"w1"}
    assert plan.hosts["w1"].to_rehearse == ["containerd"] and not plan.hosts["w1"].roles


@pytest.mark.parametrize(
    ("rehearsal", "changes", "pending"),
    [
        (HARMLESS, [f"containerd: {EDITED}"], []),
        (RESTARTS, [], [f"containerd: {EDITED}; restarts it"]),
        (RoleEffect(error="it broke"), [], [f"containerd: {EDITED}; its effect is unknown, since it broke"]),
    ],
)
def test_the_rehearsal_decides_between_mend_and_pending(site, rehearsal, changes, pending):
    site.probes["w1"]["receipts"]["containerd"]["drift"] = [EDITED]
    host_plan = site.plan(rehearsal=rehearsal).hosts["w1"]
    assert (host_plan.changes, host_plan.pending) == (changes, pending)


def test_a_stopped_unit_is_started_even_if_its_role_is_pending(site):
    receipt = site.probes["w1"]["receipts"]["containerd"]
    receipt["stopped"] = ["containerd.service"]
    assert site.plan().hosts["w1"].changes == ["start containerd.service"]
    receipt["drift"] = [EDITED]
    assert site.plan(rehearsal=RESTARTS).hosts["w1"].changes == ["start containerd.service"]


def test_a_node_that_takes_no_work_yet_may_be_disturbed(site):
    site.view["nodes"]["w1"]["taints"].append(UNVERIFIED)
    site.probes["w1"]["receipts"]["containerd"]["drift"] = [EDITED]
    host_plan = site.plan().hosts["w1"]
    assert list(host_plan.roles) == ["containerd"] and host_plan.admit


def test_a_setting_runs_only_the_role_that_reads_it(site):
    site.set("w2", time_sync=False)
    plan = site.plan()
    assert busy(plan) == {"w2"}
    assert plan.hosts["w2"].changes == ["host_prepare: time_sync True to False"]


def test_a_setting_that_leaves_no_trace_plans_nothing(site):
    site.set(dpkg_lock_timeout=5)
    assert not busy(site.plan())


def test_a_new_digest_with_the_same_outcome_only_refreshes_the_receipt(site):
    site.probes["w1"]["receipts"]["containerd"]["digest"] = "of an older release"
    host_plan = site.plan(rehearsal=RoleEffect()).hosts["w1"]
    assert host_plan.changes == ["containerd: refresh its receipt"] and not host_plan.needs_packages


def test_logins_reach_neither_the_probe_nor_the_plan(site):
    mirror = {"registry": "r.test", "url": "https://m.test", "username": "u", "password": "hunter2"}
    site.set(registry_mirrors=[mirror], http_proxy="http://u:hunter2@proxy.test")
    host_plan = site.plan(rehearsal=HARMLESS).hosts["w1"]
    shown = json.dumps(
        [host_plan.changes, [stamp["inputs"] for stamp in host_plan.variables["bootstrap_receipts"].values()]]
    )
    assert "registry_mirrors changed" in shown and "hunter2" not in shown


def test_a_deleted_node_is_registered_again(site):
    del site.view["nodes"]["w1"]
    host_plan = site.plan().hosts["w1"]
    assert host_plan.register and not host_plan.enters_by


def test_leftover_tokens_are_revoked_and_strangers_left_alone(site):
    site.view["leftover_tokens"] = 1
    site.view["nodes"]["stranger"] = site.view["nodes"]["w1"]
    plan = site.plan()
    assert plan.revoke_tokens and not busy(plan) and "stranger" in plan.warnings[0]
