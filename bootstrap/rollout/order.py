"""Which nodes go next."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    pool: str = ""
    rack: str = ""
    control_plane: bool = False
    jobs: frozenset[str] = frozenset()
    reversible: bool = True
    # An earlier rollout left it stuck. It goes last, so that failing again holds up no other.
    retried: bool = False
    # It goes first: that costs nothing, and gives the cluster room for the others' work.
    dead: bool = False


def queue(targets: Iterable[Target]) -> list[Target]:
    return sorted(
        targets, key=lambda t: (t.retried, not t.dead, bool(t.jobs), t.rack, sorted(t.jobs), t.name)
    )


def next_batch(
    waiting: Sequence[Target], proven_pools: Collection[str], budget: int, control_planes_first: bool
) -> list[Target]:
    """`waiting` is in the order of `queue`."""
    if not waiting:
        return []
    control_planes = [target for target in waiting if target.control_plane]
    if control_planes and control_planes_first:
        return control_planes[:1]
    turn = [target for target in waiting if not target.retried] or list(waiting)
    workers = [target for target in turn if not target.control_plane]
    canaries: dict[str, Target] = {}
    for target in workers:
        if target.pool not in proven_pools:
            canaries.setdefault(target.pool, target)
    if canaries:
        return _alike(list(canaries.values()))[:budget]
    if len(workers) < len(turn):
        return [next(target for target in turn if target.control_plane)]
    return _whole_jobs(_alike(workers), budget)


def _alike(targets: list[Target]) -> list[Target]:
    """Those in the first one's rack, and idle if it is."""
    first = targets[0]
    return [t for t in targets if t.rack == first.rack and bool(t.jobs) == bool(first.jobs)]


def _whole_jobs(targets: list[Target], budget: int) -> list[Target]:
    """A job ends with its first node, so its other nodes cost nothing more. Only the first job may be split."""
    batch: list[Target] = []
    for target in targets:
        if len(batch) == budget:
            break
        if target not in batch:
            group = (
                [t for t in targets if t.jobs & target.jobs and t not in batch] if target.jobs else [target]
            )
            if not batch or len(batch) + len(group) <= budget:
                batch += group[:budget]
    return batch
