"""Chooses the nodes that a rollout takes between their jobs, for `upgrade --when-idle`.

In a busy cluster, a pending pod takes a freed node before any poll can see it idle. So a node whose GPUs all belong to
one job is *reserved*: it is cordoned while that job runs, which keeps no GPU from work. Any other busy node would
strand GPUs behind a cordon. It stays in service, and the scheduler is only asked to put new pods elsewhere.

A reserved node still runs its pods, so nodes of any rack may be reserved together. Only one rack is drained at a time.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from bootstrap.maintenance.core.order import Target

# A reserved node gives way to another only if the other's job is younger by this much. Each swap costs a probe and
# several writes to the API.
_SWAP_SECONDS = 15 * 60


@dataclass(frozen=True)
class WhenIdle:
    # For how many seconds nodes are taken between their jobs.
    deadline: float
    # If True, the rollout ends at the deadline. Otherwise the remaining nodes then get the usual wait for jobs.
    ends_rollout: bool = False


class Kind(Enum):
    IDLE = auto()
    # One job has every GPU of the node.
    ONE_JOB = auto()
    # The node is busy, and a cordon would keep some of its GPUs idle, now or when the first of its jobs ends.
    SHARED = auto()
    # Since the plan was made, the node has gone down, been given the skip label, or been taken out by someone else.
    AWAY = auto()


class Use(NamedTuple):
    """How a node's GPUs are used."""

    kind: Kind
    jobs: frozenset[str] = frozenset()
    # When the rollout first saw these jobs on the node.
    since: float = 0


def use_of(jobs: Mapping[str, int], gpus: int, earlier: Use | None, now: float) -> Use:
    """`jobs` maps each job on the node to the GPUs that it has there. The node has `gpus`, or 0 if that is unknown."""
    names = frozenset(jobs)
    is_one_job = len(jobs) == 1 and 0 < gpus <= sum(jobs.values())
    kind = Kind.ONE_JOB if is_one_job else Kind.SHARED if jobs else Kind.IDLE
    return Use(kind, names, earlier.since if earlier and earlier.jobs == names else now)


def wanted_nodes(
    reserved: Sequence[Target],
    waiting: Sequence[Target],
    working: Sequence[Target],
    uses: Mapping[str, Use],
    proven_pools: Collection[str | None],
    room: int,
    control_planes_first: bool,
) -> list[Target]:
    """Returns up to `room` of the `reserved` and `waiting` nodes, to be cordoned beside the `working` ones.

    A reserved node that is not returned has to go back to service. Canaries, control planes and stuck nodes follow the
    rules of `order.next_nodes`, except that a busy node holds up no idle one unless `control_planes_first` demands it.
    """
    if not room or any(target.control_plane for target in working):
        return []
    turn = [*reserved, *waiting]
    is_control_planes_turn = control_planes_first and any(target.control_plane for target in turn)
    if is_control_planes_turn:
        turn = [target for target in turn if target.control_plane]
    # A node that is away may come back while others wait. If it has not by then, its steps set it aside, so that it
    # does not keep the rollout open until the deadline.
    turn = [target for target in turn if target.retried or uses[target.name].kind is not Kind.AWAY] or turn
    if not (is_control_planes_turn or all(target.retried for target in (*turn, *working))):
        turn = [target for target in turn if not target.retried]
    ready = _likeliest_first(turn, uses, {target.name for target in reserved})
    if all(target.control_plane for target in turn):
        return [] if working else ready[:1]
    on_trial = {target.pool for target in working if target.pool not in proven_pools}
    idle = [target for target in ready if _is_idle(target, uses)]
    has_canary = on_trial or any(t.pool not in proven_pools and not t.control_plane for t in idle)
    if not has_canary and (control_planes := [target for target in idle if target.control_plane]):
        return [] if working else control_planes[:1]
    workers = []
    for target in _for_one_rack(ready, working, reserved, uses):
        if not target.control_plane and target.pool not in on_trial:
            workers.append(target)
            if target.pool not in proven_pools:
                on_trial.add(target.pool)
    return workers[:room]


def _for_one_rack(
    ready: Sequence[Target], working: Sequence[Target], reserved: Sequence[Target], uses: Mapping[str, Use]
) -> Sequence[Target]:
    """Returns the `ready` nodes that are in the rack whose turn it is, or are busy and reserved already.

    The turn stays with the rack of the `working` nodes, and then passes to the rack with the most idle workers.
    """
    idle = [target for target in ready if _is_idle(target, uses) and not target.control_plane]
    racks = Counter(target.rack for target in working or idle)
    if not racks:
        return ready
    ((rack, _),) = racks.most_common(1)
    kept = {target.name for target in reserved if not _is_idle(target, uses)}
    return [target for target in ready if target.rack == rack or target.name in kept]


def _is_idle(target: Target, uses: Mapping[str, Use]) -> bool:
    """A stuck node and one that is away count as idle, since a cordon costs them nothing."""
    return target.retried or uses[target.name].kind in (Kind.IDLE, Kind.AWAY)


def _likeliest_first(
    targets: Sequence[Target], uses: Mapping[str, Use], reserved: Collection[str]
) -> list[Target]:
    """Returns the idle nodes, and then those that may be reserved, the youngest job first.

    Most jobs are short, and a job that has run for long will probably run much longer.
    """
    idle = [target for target in targets if _is_idle(target, uses)]
    whole = [target for target in targets if not target.retried and uses[target.name].kind is Kind.ONE_JOB]
    whole.sort(key=lambda t: uses[t.name].since + (_SWAP_SECONDS if t.name in reserved else 0), reverse=True)
    return idle + whole
