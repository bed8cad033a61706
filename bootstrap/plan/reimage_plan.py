"""Which hosts `reimage` erases, and where it goes on with those that an earlier run began."""

from collections.abc import Mapping
from typing import Any

from bootstrap.errors import Problem, Refused, name_hosts
from bootstrap.model import Host
from bootstrap.observation import RoleCatalog, Silence
from bootstrap.plan import reimage_checks, rollout_rules
from bootstrap.plan.preflight import grouped
from bootstrap.plan.reimage_types import COMMAND, NodeReimage, ReimageOptions, ReimagePlan, Stage
from bootstrap.plan.survey import Survey

# A host's entry in the stored progress. DONE is followed by the time, in seconds since 1970.
DUE, DONE = "due", "done"
# After this, a rerun may as well mean a new reimage as the end of the old one.
_DONE_COUNTS_FOR_DAYS = 14


def make_reimage_plan(
    survey: Survey, sources: RoleCatalog, progress: Mapping[str, str], options: ReimageOptions
) -> ReimagePlan:
    """`progress` is what an unfinished reimage has stored, by node name."""
    assert survey.view
    by_node = {host.node_name: host for host in survey.inventory.hosts.values()}
    selected = [host for host in by_node.values() if host.name in survey.inventory.selected]
    plan = ReimagePlan(progress={name: None for name in progress if name not in by_node})
    plan.forget = [
        name
        for name, record in survey.view["rollout"].items()
        if rollout_rules.command_of(record) == COMMAND and name not in by_node
    ]
    due = unfinished(progress, survey.view["rollout"]) & by_node.keys()
    # Naming only hosts that are done, while others are not, asks for them anew.
    goes_on = not options.again and (not due or any(host.node_name in due for host in selected))
    problems = []
    for host in selected:
        record, (state, _, when) = (
            survey.rollout_record(host),
            progress.get(host.node_name, "").partition(" "),
        )
        if rollout_rules.is_accepted(survey, host):
            plan.forget.append(host.node_name)
            record = {}
        if record or state != DONE or not goes_on:
            _place(plan, survey, host, _earlier(survey, host, record, options.again))
        elif (days := int((survey.observation.time - int(when)) // 86400)) < _DONE_COUNTS_FOR_DAYS:
            plan.done.append(host.name)
        else:
            found = f"A reimage that was never finished did it {days} days ago."
            problems.append(Problem(found, "Leave it out of --limit, or pass --again.", (host.name,)))
    if plan.done:
        plan.warnings.append(
            f"An unfinished reimage has done {name_hosts(plan.done)} already. --again reinstalls those too."
        )
    if options.again:
        plan.warnings.append("To go on after this run has stopped, leave --again out.")
    plan.warnings += map(str, grouped(reimage_checks.doubts(survey, sources, plan)))
    problems += reimage_checks.problems(survey, sources, plan, options)
    if problems:
        raise Refused(*grouped(problems))
    return plan


def unfinished(progress: Mapping[str, str], records: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """By node name. While there are any, the hosts that are done stay on record."""
    out = {name for name, record in records.items() if rollout_rules.command_of(record) == COMMAND}
    return out | {name for name, state in progress.items() if state == DUE}


def _earlier(survey: Survey, host: Host, record: Mapping[str, Any], again: bool) -> Mapping[str, Any] | None:
    if not record:
        return None
    # A node that an upgrade left stuck is taken over, and stays out of service until it has passed a gate.
    if rollout_rules.command_of(record) != COMMAND:
        return {**record, "released": [], "stage": Stage.NOT_BEGUN}
    stage = Stage(record.get("stage", ""))
    if again or (stage in (Stage.LEAVE, Stage.INSTALL) and _may_be_at_work(survey, host)):
        stage = Stage.NOT_BEGUN
    # A stuck node would go last. But what kept it from coming back would cost one more host on each rerun.
    starts_over = again or record["step"] == "stuck"
    return {**record, "stage": stage, **({"step": "cordon", "failure": ""} if starts_over else {})}


def _may_be_at_work(survey: Survey, host: Host) -> bool:
    """Whatever its record says: someone may have uncordoned it, or restored a backup from mid-reimage."""
    if probe := survey.probes.get(host.name):
        return bool(probe["membership"]["joined"] or probe["gpu_processes"])
    return bool((node := survey.node(host)) and node["reporting"])


def _place(plan: ReimagePlan, survey: Survey, host: Host, earlier: Mapping[str, Any] | None) -> None:
    node, absence = survey.node(host), survey.observation.absent.get(host.name)
    has_begun = bool(earlier and (earlier["stage"] or ("issued_key" in earlier and not node)))
    if node and rollout_rules.is_skipped(node) and not earlier:
        plan.warnings.append(rollout_rules.skip_warning(host))
        return
    if not (earlier and earlier["stage"] == Stage.JOIN):
        plan.progress[host.node_name] = DUE
    # Behind a changed key or a refused login there may be another machine, or work that cannot be seen.
    if absence and not has_begun and absence.kind is not Silence.DOWN:
        plan.set_aside[host.name] = absence.problem
    elif absence and not has_begun and node and node["reporting"]:
        found = f"{absence.problem.found} Its kubelet still reports, so it may be running jobs."
        step = "Mend its SSH, or switch it off. A host that has just died counts as dead after a minute."
        plan.set_aside[host.name] = Problem(found, step, (host.name,))
    else:
        serves = node and not node["cordoned"] and rollout_rules.is_up(survey, host)
        is_out = not serves or (host.control_plane and not reimage_checks.serves_api(survey, host))
        plan.nodes[host.name] = NodeReimage(host, earlier, absence is not None, is_out)
