"""What holds for every rollout, whether it upgrades or reimages."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from bootstrap.errors import Problem, Refused
from bootstrap.host.cluster_view import Node
from bootstrap.model import Host, Inventory
from bootstrap.plan.survey import UNVERIFIED, Survey
from bootstrap.plan.types import PlanOptions, Share

SKIP_LABEL = "bootstrap/skip-upgrade"


@dataclass(frozen=True)
class Budgets:
    max_unavailable: Share = Share(1)  # noqa: RUF009
    max_absent: Share = PlanOptions.max_absent
    max_failures: int = 0

    def __post_init__(self) -> None:
        if not self.max_unavailable.amount:
            raise Refused("--max-unavailable must be at least 1.")


def command_of(record: Mapping[str, Any]) -> str:
    return str(record.get("command", "upgrade"))


def is_skipped(node: Node) -> bool:
    return node["labels"].get(SKIP_LABEL, "false") != "false"


def skip_warning(host: Host) -> str:
    return f"{host.name} is left as it is, since it has the label {SKIP_LABEL}."


def is_ready(host: Host, node: Node) -> bool:
    return node["ready" if host.settings["cni"] != "none" else "reporting"]


def is_up(survey: Survey, host: Host) -> bool:
    node = survey.node(host)
    return bool(host.name in survey.probes and node and is_ready(host, node))


def too_many_absent(
    inventory: Inventory,
    nodes: Mapping[str, Node],
    silent: Collection[str],
    ours: Collection[str],
    most: Share,
    in_rollouts: Collection[str] = (),
) -> list[Problem]:
    """`silent` hosts do not answer on SSH. `ours` are out of service by this rollout's doing, or for it to mend.

    `in_rollouts` are the names of the nodes that have a record. One of those without a Node has been erased.
    """
    ours = set(ours)
    workers = [host for host in inventory.hosts.values() if not host.control_plane]
    out = [
        Problem(f"It is {'cordoned' if node['cordoned'] else 'down'}.", hosts=(host.name,))
        for host in workers
        if (node := nodes.get(host.node_name))
        and host.name not in ours
        and (node["cordoned"] or host.name in silent or not is_ready(host, node))
    ]
    out += [
        Problem("It has not come back from a reimage.", hosts=(host.name,))
        for host in workers
        if host.node_name in in_rollouts and host.node_name not in nodes and host.name not in ours
    ]
    if len(out) <= (allowed := most.of(len(workers))):
        return []
    found = (
        f"{len(out)} of {len(workers)} workers are out of service already, and --max-absent allows {allowed}."
    )
    return [Problem(found, "Bring some back, or raise it."), *out]


def _unfinished(host: Host, record: Mapping[str, Any]) -> Problem:
    command = command_of(record)
    found = f'An unfinished {command} has it out of service, at the step "{record["step"]}".'
    return Problem(found, f"`bootstrap {command}` finishes that.", (host.name,))


def left_by_another(survey: Survey, command: str) -> list[Problem]:
    """Two rollouts at once would each spend the whole budget."""
    return [
        _unfinished(host, survey.rollout_record(host))
        for host in survey.inventory.hosts.values()
        if survey.is_in_rollout(host) and command_of(survey.rollout_record(host)) != command
    ]


def keeps_from_cluster(survey: Survey, host: Host, own_command: str) -> Problem | None:
    """The rollout, if any, that this host must be left to."""
    record = survey.rollout_record(host)
    if not record or command_of(record) == own_command:
        return None
    if command_of(record) == "upgrade":
        is_taken = survey.is_in_rollout(host) and survey.is_member(host)
    else:
        # Even when stuck: joined by another command, it would lose the labels and taints that were saved.
        is_taken = not is_accepted(survey, host)
    return _unfinished(host, record) if is_taken else None


def is_accepted(survey: Survey, host: Host) -> bool:
    """Whether someone has uncordoned a node that a rollout left stuck."""
    node = survey.node(host)
    serves = node and not node["cordoned"] and UNVERIFIED not in node["taints"]
    return bool(serves and survey.rollout_record(host).get("step") == "stuck")
