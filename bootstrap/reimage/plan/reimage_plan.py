"""Which hosts `reimage` erases, and where it goes on with those that an earlier run began."""

from collections.abc import Mapping
from dataclasses import replace

from bootstrap.errors import Problem, Refused, grouped, name_hosts
from bootstrap.maintenance.core import rollout_rules
from bootstrap.model import Host
from bootstrap.observation import RoleCatalog, UnreachableReason
from bootstrap.reimage.plan import reimage_checks
from bootstrap.reimage.plan.reimage_types import NodeReimage, ReimageOptions, ReimagePlan
from bootstrap.state.rollout_record import REIMAGE, Record, Stage
from bootstrap.state.rollout_steps import Step
from bootstrap.state.survey import Survey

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
    records = survey.rollout_records
    plan = ReimagePlan(
        progress={name: None for name in progress if name not in by_node},
        forget=[
            name for name, record in records.items() if record.command == REIMAGE and name not in by_node
        ],
    )
    due = unfinished(progress, records) & by_node.keys()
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
            record = None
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
    plan.warnings.extend(map(str, grouped(reimage_checks.doubts(survey, sources, plan))))
    problems += reimage_checks.problems(survey, sources, plan, options)
    if problems:
        raise Refused(*grouped(problems))
    return plan


def unfinished(progress: Mapping[str, str], records: Mapping[str, Record]) -> set[str]:
    """By node name. While there are any, the hosts that are done stay on record."""
    out = {name for name, record in records.items() if record.command == REIMAGE}
    return out | {name for name, state in progress.items() if state == DUE}


def _earlier(survey: Survey, host: Host, record: Record | None, again: bool) -> Record | None:
    """The record from which this run goes on with the host."""
    if not record:
        return None
    # A node that an upgrade left stuck is taken over, and stays out of service until it has passed a gate.
    if record.command != REIMAGE:
        return Record(REIMAGE, record.state, record.foreign_cordon, record.baseline)
    stage, state = record.reimage.stage, record.state
    if again or (stage in (Stage.LEAVE, Stage.INSTALL) and _may_be_at_work(survey, host)):
        stage = Stage.NOT_BEGUN
    # A stuck node normally goes last. Here that would erase one more host on each rerun, only to fail alike.
    if again or record.is_stuck:
        state = replace(state, step=Step.CORDON, failure="")
    return replace(record, state=state, reimage=replace(record.reimage, stage=stage))


def _may_be_at_work(survey: Survey, host: Host) -> bool:
    """Whatever its record says: someone may have uncordoned it, or restored a backup from mid-reimage."""
    if probe := survey.probes.get(host.name):
        return bool(probe["membership"]["joined"] or probe["gpu_processes"])
    return bool((node := survey.node(host)) and node["reporting"])


def _place(plan: ReimagePlan, survey: Survey, host: Host, earlier: Record | None) -> None:
    node, absence = survey.node(host), survey.observation.absent.get(host.name)
    has_begun = bool(earlier and (earlier.reimage.stage or (earlier.reimage.install and not node)))
    if node and rollout_rules.is_skipped(node) and not earlier:
        plan.warnings.append(rollout_rules.skip_warning(host))
        return
    if not (earlier and earlier.reimage.stage is Stage.JOIN):
        plan.progress[host.node_name] = DUE
    # Behind a changed key or a refused login there may be another machine, or work that cannot be seen.
    if absence and not has_begun and absence.kind is not UnreachableReason.DOWN:
        plan.set_aside[host.name] = absence.problem
    elif absence and not has_begun and node and node["reporting"]:
        found = f"{absence.problem.found} Its kubelet still reports, so it may be running jobs."
        step = "Fix its SSH, or switch it off. A host that has just died counts as dead after a minute."
        plan.set_aside[host.name] = Problem(found, step, (host.name,))
    else:
        serves = node and not node["cordoned"] and rollout_rules.is_up(survey, host)
        is_out = not serves or (host.control_plane and not reimage_checks.serves_api(survey, host))
        plan.nodes[host.name] = NodeReimage(host, earlier, absence is not None, is_out)
