"""The real nodes behind the rollout engine: what an upgrade and a reimage do alike."""

import contextlib
import dataclasses
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.run_lock import RunLock
from bootstrap.errors import Failed, name_hosts
from bootstrap.host import cluster_view, etcd, rollout_records, workloads
from bootstrap.host.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.operations.node_steps import NodeSteps
from bootstrap.operations.run import Outcome, Run
from bootstrap.operations.upgrade_gate import Gate
from bootstrap.plan import rollout_rules
from bootstrap.plan.requests import probe_request
from bootstrap.plan.rollout_rules import Budgets
from bootstrap.plan.survey import Survey
from bootstrap.rollout.drain import DrainPolicy, Occupants
from bootstrap.rollout.engine import STOPPED, Failure, Limits, Result, Rollout
from bootstrap.rollout.order import Target
from bootstrap.rollout.steps import ACTIVE, NodeState, Step, stuck_advice

# A lone control plane may be restarting.
API_PATIENCE_SECONDS = 420
_LONGEST_PAUSE = 15
# Listing every pod of a large cluster is too heavy to do before each node.
_JOBS_STAY_FRESH_SECONDS = 300


@dataclass(frozen=True)
class RolloutContext:
    """What a rollout works with, once it holds the lock."""

    run: Run
    survey: Survey
    api: ControlPlanes
    lock: RunLock
    budgets: Budgets
    policy: DrainPolicy


def occupants(survey: Survey, api: ControlPlanes, hosts: Collection[Host]) -> dict[str, Occupants]:
    pods = api.call(workloads.pods, [host.node_name for host in hosts]) if hosts else {}
    gpus = {name: probe["gpu"] for name, probe in survey.probes.items()}
    return {
        host.name: Occupants(pods[host.node_name], gpu["users"] if (gpu := gpus.get(host.name)) else [])
        for host in hosts
    }


class RolloutWorld(ABC):
    def __init__(self, context: RolloutContext, earlier: Mapping[str, Mapping[str, Any]]) -> None:
        self._run, self._survey, self._api = context.run, context.survey, context.api
        self._lock, self._budgets = context.lock, context.budgets
        self._hosts = self._run.inventory.hosts
        self._steps = NodeSteps(self._run, self._api, context.policy)
        self._gate = Gate(self._run, self._api, self._steps)
        self._records = {name: dict(record) for name, record in earlier.items()}
        self._last_step = time.monotonic()
        self._jobs: dict[str, frozenset[str]] = {}
        self._jobs_expire = 0.0
        self._changed: set[str] = set()
        self._interrupted = threading.Event()

    @abstractmethod
    def perform(self, step: Step, names: Sequence[str]) -> Mapping[str, Result]: ...

    def roll_out(self, targets: Sequence[Target], control_planes_first: bool = False) -> Rollout:
        earlier = {
            name: NodeState(Step(record["step"]), record["touched"], record["failure"], record["reason"])
            for name, record in self._records.items()
        }
        budget = self._budgets.max_unavailable.of(len(self._run.inventory.workers))
        rollout = Rollout(targets, earlier, Limits(budget, self._budgets.max_failures, control_planes_first))
        with self._stopping_gently():
            rollout.run(self)
        return rollout

    @contextlib.contextmanager
    def _stopping_gently(self) -> Iterator[None]:
        def on_ctrl_c(*_: object) -> None:
            if self.is_interrupted():
                self._run.stop.set()
                raise KeyboardInterrupt
            self._interrupted.set()
            self._run.progress.say("Stopping once no node is in mid-change. Ctrl-C again stops now.")

        usual = signal.signal(signal.SIGINT, on_ctrl_c)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)

    def report(self, outcome: Outcome, rollout: Rollout, changes: Mapping[str, list[str]]) -> None:
        for name in rollout.targets:
            host, state = outcome.hosts[name], rollout.states.get(name)
            if state and state.step is Step.DONE:
                host.changes = changes[name]
                continue
            host.pending[:0] = changes[name]
            if not state or state.reason == STOPPED:
                continue
            if state.step is Step.SET_ASIDE:
                host.error, host.set_aside = state.reason, True
            elif state.step is Step.ROLLED_BACK:
                host.error = f"{state.failure}\n  It was rolled back, passed the gate, and serves as before."
            else:
                advice = stuck_advice(self._run.command)
                host.error = "\n  ".join(filter(None, [state.failure, state.reason, advice]))
        if rollout.not_reached:
            why = "; --max-failures lets it go on past a failure" if rollout.has_failed_too_often else ""
            stopped = f"The rollout stopped before {name_hosts(rollout.not_reached)}{why}."
            if rollout.halted_by:
                outcome.error = f"{stopped} {rollout.halted_by}"
            else:
                outcome.warnings.append(stopped)
        outcome.interrupted = self.is_interrupted()

    def is_interrupted(self) -> bool:
        return self._interrupted.is_set()

    def pause(self) -> None:
        """Briefly at first. A wait for jobs can take days, and should not load the API."""
        seconds = min(_LONGEST_PAUSE, 0.5 + (time.monotonic() - self._last_step) / 20)
        was_interrupted = self.is_interrupted()
        self._run.wait_until(lambda: self.is_interrupted() != was_interrupted, seconds, 0.25, exact=True)

    def record(self, name: str, state: NodeState) -> None:
        self._run.check_running()
        self._last_step = time.monotonic()
        self._run.journal.write(name, f"{state.step} {state.reason or state.failure}".rstrip())
        self._run.progress.step(name, state.step, state.reason)
        if state.touched:
            self._changed.add(name)
        if state.step not in (*ACTIVE, Step.STUCK):
            self._api.call(rollout_records.remove, self._hosts[name].node_name)
            del self._records[name]
            self._run.progress.idle(name)
            return
        if name not in self._records:
            # Read before this run's own cordon, and stored before it too.
            node = self._api.call(cluster_view.node_if_any, self._hosts[name].node_name)
            self._records[name] = {
                "foreign_cordon": bool(node and node["cordoned"]),
                "baseline": None,
                "released": [],
            }
        self._save(name, command=self._run.command, **dataclasses.asdict(state), **self._details(name))

    def _details(self, name: str) -> dict[str, Any]:
        """What else the node's record holds."""
        return {}

    def _save(self, name: str, **news: Any) -> None:
        self._records[name] |= news
        self._api.call(rollout_records.save, self._hosts[name].node_name, self._records[name])

    def etcd_obstacle(self, name: str) -> str:
        down: list[str] = []

        def is_healthy() -> bool:
            down[:] = self._missing_from_etcd(name, self._api.call(etcd.members))
            return not down

        if self._run.wait_until(is_healthy, 15, what="etcd to be healthy", hosts=down):
            return ""
        return f"etcd on {', '.join(down)} is not healthy, and a restart could lose quorum. Mend that first."

    def _missing_from_etcd(self, name: str, members: Sequence[etcd.Member]) -> list[str]:
        # Once it has been changed, its own member may be what the rollback has to mend.
        own = self._survey.address(self._hosts[name]) if self._records[name]["touched"] else ""
        return [m["name"] for m in members if not m["healthy"] and m["address"] != own]

    def jobs(self, names: Sequence[str]) -> Mapping[str, frozenset[str]]:
        if time.monotonic() > self._jobs_expire:
            present = occupants(self._survey, self._api, [self._hosts[name] for name in names])
            self._jobs = {
                name: frozenset([*(pod["job"] for pod in its.jobs), *[name] * bool(its.outsiders)])
                for name, its in present.items()
            }
            self._jobs_expire = time.monotonic() + _JOBS_STAY_FRESH_SECONDS
        return self._jobs

    def halt_reason(self, batch: Sequence[Target]) -> str:
        # Mending a node that is out already takes nothing more out of service.
        if all(target.retried or target.dead for target in batch):
            return ""
        problems = rollout_rules.too_many_absent(
            self._run.inventory,
            self._api.call(cluster_view.nodes),
            self._survey.observation.absent.keys() - self._changed,
            self._records.keys() & self._changed,
            self._budgets.max_absent,
            self._survey.view["rollout"] if self._survey.view else (),
        )
        return " ".join(map(str, problems[:9]))

    def _take_baseline(self, host: Host) -> Failure | None:
        """Notes what the gate will compare with. The plan may be days old by now, so the node is judged anew."""
        seen = self._run.fleet.observe([host], probe_request)
        if absence := seen.absent.get(host.name):
            return Failure(absence.problem.detail)
        probe, node = seen.probes[host.name], self._api.call(cluster_view.node, host.node_name)
        if rollout_rules.is_skipped(node):
            return Failure(f"It has been given the label {rollout_rules.SKIP_LABEL}.")
        if reason := self._unfit(host, probe, node):
            return Failure(reason)
        try:
            self._records[host.name]["baseline"] = self._gate.baseline(host, probe, node)
        except Failed as error:
            return Failure(error.problems[0].detail)
        return None

    def _unfit(self, host: Host, probe: Probe, node: Node) -> str | None:
        """Why a node that was planned for is better left as it is."""
        return None

    def _empty(self, step: Step, hosts: Sequence[Host]) -> dict[str, Result]:
        """The wait for jobs, or the drain."""
        with_gpus = {host.name: self._survey.probe(host)["gpu"] for host in hosts}
        return self._steps.judge(
            hosts, with_gpus, self._steps.drain if step is Step.DRAIN else self._steps.wait_for_jobs
        )
