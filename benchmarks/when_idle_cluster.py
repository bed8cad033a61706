"""A simulated cluster of 8-GPU nodes: its jobs, its scheduler, and the count of what an upgrade costs it."""

import itertools
import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from benchmarks.repair_simulation_world import Clock
from benchmarks.when_idle_jobs import JobMix

GPUS = 8
# How much the add-on gpu-scheduler values a node for being full, and for having no PreferNoSchedule taint.
_PACKING_WEIGHT, _TAINT_WEIGHT = 10, 3
# Each kind of node, as whether it is tainted and how many GPUs it has free.
_BEST_FIRST = sorted(
    itertools.product((False, True), range(1, GPUS + 1)),
    key=lambda kind: _TAINT_WEIGHT * kind[0] + _PACKING_WEIGHT * kind[1] / GPUS,
)


@dataclass(eq=False)
class Node:
    name: str
    rack: str = ""
    # Maps each job on the node to the GPUs that it has there.
    jobs: dict[str, int] = field(default_factory=dict)
    free: int = GPUS
    is_cordoned: bool = False
    # True while the node has the PreferNoSchedule taint.
    is_avoided: bool = False
    is_upgraded: bool = False
    # The node's index in its list in `Cluster._open`.
    place: int = 0


@dataclass
class _Job:
    gpus: int
    ends: float
    nodes: list[Node]


class Cluster:
    """Users submit jobs whenever the running and pending ones ask for less than `demand`, a share of all GPUs.

    The scheduler acts in the instant in which a job is submitted or GPUs become free. It starts a job whole, largest
    first, and prefers full nodes and untainted ones.
    """

    def __init__(self, size: int, mix: JobMix, demand: float, seed: int) -> None:
        self.clock = Clock()
        self.nodes = {name: Node(name) for name in (f"gpu{number:04}" for number in range(size))}
        # The GPU-seconds that went unused on cordoned nodes, and that jobs used.
        self.lost = self.used = 0.0
        self.killed = self.cordoned = self.most_cordoned = 0
        # Called with a node after one of its jobs has started or ended.
        self.on_change: Callable[[Node], object] = lambda node: None
        # In a small cluster, no job may take more than a quarter of the GPUs.
        self._mix, self._wanted = mix.up_to(size * GPUS / 4), demand * size * GPUS
        self._job_dice, self._node_dice = random.Random(f"jobs {seed}"), random.Random(f"nodes {seed}")
        self._names = (f"job{number}" for number in itertools.count())
        self._running: dict[str, _Job] = {}
        # Maps a number of GPUs to the lengths of the pending jobs of that size.
        self._pending: dict[int, deque[float]] = {}
        # Maps whether nodes are avoided, and how many GPUs they have free, to the uncordoned nodes of that kind.
        self._open: defaultdict[tuple[bool, int], list[Node]] = defaultdict(list)
        self._asked = self._busy = self._stranded = 0
        self._counted_until = 0.0
        for node in self.nodes.values():
            self._list(node)
        self._next = self._mix.running_job(self._job_dice)
        self._submit(self._mix.running_job)

    def set_cordon(self, node: Node, is_cordoned: bool) -> None:
        with self._changing(node):
            self.cordoned += is_cordoned - node.is_cordoned
            node.is_cordoned = is_cordoned
        self.most_cordoned = max(self.most_cordoned, self.cordoned)
        self._schedule()

    def set_avoided(self, node: Node, is_avoided: bool) -> None:
        with self._changing(node):
            node.is_avoided = is_avoided

    def evict(self, node: Node) -> None:
        """Kills the node's jobs, on all of their nodes. Each is queued again for the time that it had left."""
        for name in list(node.jobs):
            job = self._stop(name)
            self.killed += 1
            self._pending.setdefault(job.gpus, deque()).append(job.ends - self.clock.now)
        self._schedule()

    def _submit(self, draw: Callable[[random.Random], tuple[int, float]]) -> None:
        while self._asked + self._next[0] / 2 <= self._wanted:
            (gpus, seconds), self._next = self._next, draw(self._job_dice)
            self._asked += gpus
            self._pending.setdefault(gpus, deque()).append(seconds)
        self._schedule()

    def _schedule(self) -> None:
        for gpus in sorted(self._pending, reverse=True):
            queue = self._pending[gpus]
            while queue and self._fits(gpus):
                self._start(gpus, queue.popleft())
            if not queue:
                del self._pending[gpus]

    def _with_room(self, gpus: int) -> Iterator[list[Node]]:
        """Yields the lists of nodes that have room for a pod, the scheduler's favourites first."""
        for is_avoided, free in _BEST_FIRST:
            if free >= min(gpus, GPUS) and (nodes := self._open[is_avoided, free]):
                yield nodes

    def _fits(self, gpus: int) -> bool:
        return (
            any(self._with_room(gpus))
            if gpus <= GPUS
            else sum(map(len, self._with_room(gpus))) * GPUS >= gpus
        )

    def _start(self, gpus: int, seconds: float) -> None:
        name, job = next(self._names), _Job(gpus, self.clock.now + seconds, [])
        self._running[name] = job
        for _ in range(max(1, gpus // GPUS)):
            node = self._node_dice.choice(next(self._with_room(gpus)))
            with self._changing(node):
                node.jobs[name] = min(gpus, GPUS)
                node.free -= node.jobs[name]
            job.nodes.append(node)
            self.on_change(node)
        self.clock.after(seconds, lambda: self._end(name))

    def _end(self, name: str) -> None:
        if name in self._running:
            self._asked -= self._stop(name).gpus
            self._submit(self._mix.new_job)

    def _stop(self, name: str) -> _Job:
        job = self._running.pop(name)
        for node in job.nodes:
            with self._changing(node):
                node.free += node.jobs.pop(name)
            self.on_change(node)
        return job

    @contextmanager
    def _changing(self, node: Node) -> Iterator[None]:
        """Keeps the totals and the scheduler's lists right while the node changes."""
        seconds, self._counted_until = self.clock.now - self._counted_until, self.clock.now
        self.lost += self._stranded * seconds
        self.used += self._busy * seconds
        self._unlist(node)
        yield
        self._list(node)

    def _list(self, node: Node) -> None:
        self._busy += GPUS - node.free
        if node.is_cordoned:
            self._stranded += node.free
        else:
            nodes = self._open[node.is_avoided, node.free]
            node.place = len(nodes)
            nodes.append(node)

    def _unlist(self, node: Node) -> None:
        self._busy -= GPUS - node.free
        if node.is_cordoned:
            self._stranded -= node.free
        else:
            nodes = self._open[node.is_avoided, node.free]
            nodes[node.place], nodes[-1].place = nodes[-1], node.place
            nodes.pop()
