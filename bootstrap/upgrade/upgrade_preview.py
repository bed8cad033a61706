"""What a rollout would disturb, for the plan that the operator sees."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.cluster.plan.types import Plan
from bootstrap.maintenance.core.drain import DrainPolicy, Occupants
from bootstrap.maintenance.core.idle_order import WhenIdle
from bootstrap.maintenance.scheduler import occupants
from bootstrap.outcome import Outcome
from bootstrap.run import Run
from bootstrap.state.survey import Survey
from bootstrap.upgrade.plan.options import UpgradeOptions
from bootstrap.upgrade.plan.planner import make_upgrade_plan
from bootstrap.upgrade.plan.upgrade_plan import NodeUpgrade, UpgradePlan


def disturbances(
    node: NodeUpgrade,
    survey: Survey,
    present: Occupants,
    policy: DrainPolicy,
    when_idle: WhenIdle | None = None,
) -> list[str]:
    current = survey.node(node.host)
    has_foreign_cordon = node.earlier.foreign_cordon if node.earlier else current and current["cordoned"]
    stops_api = node.host.control_plane and survey.view and len(survey.view["etcd"]) < 3
    reboot = "a site role may reboot it" if node.site_roles else "no reboot is expected"
    lines = [
        f'goes on from "{node.earlier.state.step}", where an earlier run left it' if node.earlier else "",
        "is drained and rebooted" if node.reboots else f"is drained; {reboot}",
        *(_between_jobs(present, policy, when_idle) if when_idle else present.preview(policy)),
        "runs the load checks before and after its change" if node.is_load_gated else "",
        "stays cordoned afterwards, as someone else cordoned it" if has_foreign_cordon else "",
        "the API will be down while it restarts; etcd is snapshotted first" if stops_api else "",
        *(f"cannot be restored: {what}" for what in node.lasting),
    ]
    return list(filter(None, lines))


def _between_jobs(present: Occupants, policy: DrainPolicy, when_idle: WhenIdle) -> list[str]:
    if not present.busy_with:
        return present.preview(policy)
    once_idle = Occupants([pod for pod in present.evicted if pod not in present.jobs], []).preview(policy)
    return [
        f"waits up to {when_idle.deadline / 3600:.4g} h until it is idle; now it runs {present.busy_with}",
        *once_idle,
        *(f"after that deadline, {line}" for line in present.preview(policy) if line not in once_idle),
    ]


def shown(
    outcome: Outcome,
    survey: Survey,
    plan: UpgradePlan,
    present: Mapping[str, Occupants],
    policy: DrainPolicy,
    when_idle: WhenIdle | None,
) -> Outcome:
    planned = {
        name: replace(
            outcome.hosts[name],
            changes=node.changes,
            disturbs=disturbances(node, survey, present[name], policy, when_idle),
        )
        for name, node in plan.nodes.items()
    }
    return Outcome(outcome.hosts | planned, outcome.warnings)


def add_to(outcome: Outcome, run: Run, survey: Survey, planned: Plan) -> None:
    """Adds to the output of `bootstrap plan` what `upgrade` without flags would disturb on each node."""
    plan = make_upgrade_plan(survey, planned, UpgradeOptions(), preview=True)
    with contextlib.closing(ControlPlanes(run.fleet, survey.serving)) as api:
        present = occupants(survey, api, [node.host for node in plan.nodes.values()])
    for name, node in plan.nodes.items():
        outcome.hosts[name].disturbs = disturbances(node, survey, present[name], DrainPolicy())
