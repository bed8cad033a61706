"""Which hosts `reimage` erases, and whether the cluster can spare each for that long."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from bootstrap.errors import Problem, Refused, name_hosts
from bootstrap.host.etcd import Member
from bootstrap.model import Host
from bootstrap.observation import RoleCatalog, Silence
from bootstrap.plan import cluster_checks, planner, rollout_rules
from bootstrap.plan.cluster_checks import is_member_of
from bootstrap.plan.preflight import grouped
from bootstrap.plan.rollout_rules import SKIP_LABEL, Budgets
from bootstrap.plan.survey import Survey
from bootstrap.plan.types import Plan, PlanOptions

COMMAND = "reimage"
DUE, DONE = "due", "done"


class Stage(StrEnum):
    """How far a drained node has got."""

    NOT_BEGUN = ""
    LEAVE = "leave"
    INSTALL = "install"
    JOIN = "join"


@dataclass(frozen=True)
class ReimageOptions:
    budgets: Budgets = field(default_factory=Budgets)
    erase_local_volumes: bool = False
    # Also the hosts that an unfinished reimage has reinstalled already.
    again: bool = False


@dataclass(frozen=True)
class NodeReimage:
    host: Host
    # The stored record of a rollout that it is still in.
    earlier: Mapping[str, Any] | None
    # Neither SSH nor its kubelet answers.
    is_dead: bool
    # It takes no work now, so the cluster loses nothing by its going.
    is_out: bool

    @property
    def stage(self) -> Stage:
        return Stage(self.earlier["stage"] if self.earlier else "")

    @property
    def changes(self) -> list[str]:
        steps = {
            Stage.LEAVE: f"take it out of {'etcd and ' * self.host.control_plane}the cluster",
            Stage.INSTALL: f"reinstall its OS, by {self.host.settings['reimage_method']}",
            Stage.JOIN: "join it, restore its labels, taints and annotations, and gate it",
        }
        return list(steps.values())[list(steps).index(self.stage) if self.stage else 0 :]


@dataclass
class ReimagePlan:
    nodes: dict[str, NodeReimage] = field(default_factory=dict)
    set_aside: dict[str, Problem] = field(default_factory=dict)
    # Those that an unfinished reimage has done.
    done: list[str] = field(default_factory=list)
    # By node name: stuck nodes that someone has since uncordoned, and records of hosts that the inventory has lost.
    forget: list[str] = field(default_factory=list)
    # What to store before the first drain. None removes an entry.
    progress: dict[str, str | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def refuse_unusable_cluster(survey: Survey) -> None:
    problems = [*cluster_checks.one_cluster(survey)]
    if survey.members and not problems:
        problems += [*cluster_checks.may_act(survey, PlanOptions()), *cluster_checks.matches_cluster(survey)]
    if not survey.view and not problems:
        absent = survey.observation.absent
        problems += [absent[host.name].problem for host in survey.control_planes if host.name in absent]
        step = (
            "`bootstrap cluster` builds or mends it. If etcd's quorum is lost for good, it takes a `restore`."
        )
        problems.append(Problem("No control plane's API is ready.", step))
    if problems := problems or rollout_rules.left_by_another(survey, COMMAND):
        raise Refused(*problems)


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
    due = {name for name, state in progress.items() if state == DUE and name in by_node}
    # Naming only hosts that are done, while others are not, asks for them anew.
    goes_on = not options.again and (not due or any(host.node_name in due for host in selected))
    for host in selected:
        record = survey.rollout_record(host)
        was_done = goes_on and not record and progress.get(host.node_name) == DONE
        if rollout_rules.is_accepted(survey, host):
            plan.forget.append(host.node_name)
            was_done, record = record.get("stage") == Stage.JOIN and not options.again, {}
        if was_done:
            plan.done.append(host.name)
            plan.progress[host.node_name] = DONE
        else:
            _place(plan, survey, host, _earlier(record, options.again))
    if plan.done:
        plan.warnings.append(
            f"An unfinished reimage has done {name_hosts(plan.done)} already. --again reinstalls those too."
        )
    problems = [
        *_left_out(survey),
        *(problem for node in plan.nodes.values() for problem in _host_problems(survey, node)),
        *_control_plane_problems(survey, sources, plan),
        *_too_many_absent(survey, plan, options.budgets),
    ]
    if problems:
        raise Refused(*grouped(problems))
    return plan


def _earlier(record: Mapping[str, Any], again: bool) -> Mapping[str, Any] | None:
    """A node that an upgrade left stuck is taken over, and stays out of service until it has passed a gate."""
    if not record:
        return None
    if rollout_rules.command_of(record) != COMMAND:
        return {**record, "released": [], "stage": Stage.NOT_BEGUN}
    if again and record["touched"]:
        return {**record, "step": "stuck", "stage": Stage.NOT_BEGUN}
    return {"stage": Stage.NOT_BEGUN, **record}


def _place(plan: ReimagePlan, survey: Survey, host: Host, earlier: Mapping[str, Any] | None) -> None:
    node, absence = survey.node(host), survey.observation.absent.get(host.name)
    has_begun = bool(earlier and earlier["stage"])
    if node and rollout_rules.is_skipped(node) and not earlier:
        plan.warnings.append(f"{host.name} is left as it is, since it has the label {SKIP_LABEL}.")
        return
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
        is_out = not serves or (host.control_plane and not _is_in_etcd(survey, host))
        plan.nodes[host.name] = NodeReimage(host, earlier, absence is not None, is_out)


def _is_in_etcd(survey: Survey, host: Host) -> bool:
    assert survey.view
    return any(member["healthy"] for member in cluster_checks.etcd_members_of(survey, host, survey.view))


def missing_from_etcd(survey: Survey, host: Host, members: Sequence[Member]) -> list[str]:
    """What keeps this control plane from being spared. One that never came back is no member at all."""
    others = [other for other in survey.control_planes if other.name != host.name]
    strangers = [m for m in members if not any(is_member_of(survey, h, m) for h in survey.control_planes)]
    return [
        *(h.name for h in others if not any(m["healthy"] and is_member_of(survey, h, m) for m in members)),
        *(member["name"] or member["address"] for member in strangers if not member["healthy"]),
    ]


def _left_out(survey: Survey) -> Iterator[Problem]:
    for host in survey.inventory.hosts.values():
        if survey.is_in_rollout(host) and host.name not in survey.inventory.selected:
            yield Problem(
                "An earlier reimage left it out of service.", "Include it in --limit.", (host.name,)
            )


def _host_problems(survey: Survey, node: NodeReimage) -> Iterator[Problem]:
    host, method = node.host, node.host.settings["reimage_method"]
    findings = []
    if not method:
        findings.append(("It has no reimage_method.", "Set it to image, pxe or command."))
    elif method == "command" and not host.settings["reimage_command"]:
        findings.append(("Its reimage_method is command, and reimage_command is empty.", "Name the program."))
    if not node.stage and not node.is_dead:
        findings += cluster_checks.matches_node(survey, host)
    yield from (Problem(found, step, (host.name,)) for found, step in findings)


def _control_plane_problems(survey: Survey, sources: RoleCatalog, plan: ReimagePlan) -> Iterator[Problem]:
    assert survey.view
    going = [node.host for node in plan.nodes.values() if node.host.control_plane]
    if not going:
        return
    members = survey.view["etcd"]
    endpoint = survey.api_address.rpartition(":")[0]
    # One that is down goes first. etcd would not take it back while a second one is.
    first = next((host for host in going if not _is_in_etcd(survey, host)), going[0])
    others = missing_from_etcd(survey, first, members)
    for host in going:
        if len(members) == len(survey.control_planes) == 1:
            found = "It is the only control plane, so the cluster would be erased with it."
            step = (
                "Add control planes first, or run `bootstrap backup`, reinstall it, and `bootstrap restore`."
            )
        elif endpoint in (survey.address(host), host.connection.address, host.name):
            found = f"Every node reaches the API at its address, {endpoint}, so it could not join again."
            step = "Run `bootstrap backup`, reinstall it, and `bootstrap restore`."
        elif others and plan.nodes[host.name].stage is not Stage.JOIN:
            found = f"etcd on {name_hosts(others)} is down, so no other control plane can be spared."
            step = "Mend, reimage or remove that first."
        elif unaware := _unaware_of(survey, sources, host):
            found = f"keepalived on {name_hosts(unaware)} is not up to date, so it could not join again."
            step = "Run `bootstrap cluster` first."
        else:
            continue
        yield Problem(found, step, (host.name,))


def _unaware_of(survey: Survey, sources: RoleCatalog, host: Host) -> list[str]:
    unaware = planner.unaware_balancers(Plan({}, []), survey, sources) if host.settings["api_vip"] else []
    return [name for name in unaware if name != host.name]


def _too_many_absent(survey: Survey, plan: ReimagePlan, budgets: Budgets) -> list[Problem]:
    assert survey.view
    if all(node.is_out for node in plan.nodes.values()):
        return []
    # These are back in service before the first one that serves now is taken out.
    mended = [
        name
        for name, node in plan.nodes.items()
        if node.earlier or not rollout_rules.is_up(survey, node.host)
    ]
    return rollout_rules.too_many_absent(
        survey.inventory, survey.view["nodes"], survey.observation.absent, mended, budgets.max_absent
    )
