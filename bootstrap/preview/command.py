"""`plan`: look at the hosts, and say what `cluster` and `upgrade` would change."""

from dataclasses import replace

from bootstrap.cluster.plan.types import PlanOptions
from bootstrap.cluster.planning import as_outcome, plan_for, with_final_deliveries
from bootstrap.host.api import pod_faults
from bootstrap.outcome import Outcome
from bootstrap.run import Run, refuse_blockers
from bootstrap.state import hardware
from bootstrap.upgrade import upgrade_preview


def plan(run: Run, options: PlanOptions) -> Outcome:
    refuse_blockers(run)
    survey = run.look(preflight=True)
    cluster_plan = plan_for(run, survey, replace(options, addons=True))
    outcome = as_outcome(with_final_deliveries(survey, cluster_plan))
    if survey.view and any(host_plan.pending for host_plan in cluster_plan.hosts.values()):
        upgrade_preview.add_to(outcome, run, survey, cluster_plan)
    outcome.warnings += survey.other_runs
    outcome.warnings += [
        str(hardware.short_problem(host_plan.host, host_plan.shortfalls))
        for host_plan in cluster_plan.hosts.values()
        if host_plan.shortfalls
    ]
    outcome.warnings += [
        f"{name}: Its node is not Ready: {node['reason']}"
        for name in outcome.hosts
        if survey.settings["cni"] != "none"
        and name not in cluster_plan.parked
        and (node := survey.node(run.inventory.hosts[name]))
        and not node["ready"]
    ]
    outcome.warnings += [
        f"{name}: {fault} {pod_faults.ADVICE}"
        for name in outcome.hosts
        if (fault := survey.pod_fault(run.inventory.hosts[name]))
    ]
    return outcome
