"""Installs, fixes and removes add-ons. One that fails is named, and the others go on."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.session import Unreachable
from bootstrap.addons import secrets, site_charts
from bootstrap.addons.plan import addon_plan
from bootstrap.addons.plan.addon_plan import AddonPlan
from bootstrap.addons.render import digest
from bootstrap.errors import Failed, Problem
from bootstrap.host.addons import addon_objects, addon_pods, addon_records, addon_workloads, helm
from bootstrap.host.addons.addon_pods import Lack
from bootstrap.host.addons.addon_records import Record
from bootstrap.model import Host
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.run import Run
from bootstrap.state.requests import probe_request

P = ParamSpec("P")
R = TypeVar("R")

# For an operator to act on a new release. It may have nothing to change.
_OPERATOR_SECONDS = 60
_OBJECTS_A_CALL = 200


@dataclass
class Started:
    plan: AddonPlan
    record: Record
    # Only its pods on these nodes are in question, since the add-on itself has not changed.
    only: Sequence[str] = ()
    generations: Mapping[str, int] = field(default_factory=dict)
    since: float = field(default_factory=time.monotonic)


def _masked(run: Run, name: str, text: str) -> str:
    settings = run.inventory.settings
    return secrets.masked(text, settings["addon_values"].get(name) or site_charts.values_of(settings, name))


def describe(run: Run, name: str, lack: Lack) -> str:
    return f"{lack['what']}: {lack['reason']}. {_masked(run, name, lack['detail'])}".strip()


class Installer:
    def __init__(self, run: Run, api: ControlPlanes, helm_hosts: Sequence[Host], outcome: Outcome) -> None:
        self._run = run
        self._api = api
        self._helm_hosts = helm_hosts
        self._outcome = outcome
        self._started: dict[str, Started] = {}
        # What else an add-on that advertises GPUs has to show.
        self.gpu_lacks: Callable[[AddonPlan], list[Lack]] = lambda its: []

    def result(self, name: str) -> HostOutcome:
        return self._outcome.addons.setdefault(name, HostOutcome())

    def _done(self, name: str, changes: Sequence[str]) -> None:
        self.result(name).changes += changes
        for change in changes:
            self._run.journal.write(name, change)

    def _fail(self, name: str, error: str) -> None:
        self.result(name).error = self._run.journal.scrub(error)
        self._run.journal.write(name, error)
        self._run.progress.idle(name)

    @contextlib.contextmanager
    def _about(self, name: str) -> Iterator[None]:
        self._run.check_running()
        try:
            yield
        except Failed as error:
            self._run.check_running()
            problem = error.problems[0]
            self._fail(name, _masked(self._run, name, str(problem)) if problem.hosts else str(problem))

    def _helm(self, timeout: float, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Always on the first that answers, where a Helm that a killed run left running is waited for."""
        last: Failed = Failed(Problem("No control plane has Helm.", "`bootstrap cluster` installs it."))
        for host in self._helm_hosts:
            try:
                return self._run.fleet.call(host, 2 * timeout + 900, function, *args, **kwargs)
            except Unreachable as error:
                last = error
        raise last

    def remove(self, its: AddonPlan) -> None:
        addon = its.addon
        with self._about(addon.name):
            self._run.progress.step(addon.name, "removing")
            objects = its.record["objects"] if its.record else {}
            self._api.call(addon_objects.delete, [objects[k]["path"] for k in objects if its.deletes(k)])
            if addon.chart:
                self._helm(addon.timeout, helm.uninstall, addon.name, addon.namespace, addon.timeout)
            self._api.call(addon_records.remove, addon.name)
            self._done(addon.name, its.steps)
            self._run.progress.idle(addon.name)

    def start(self, its: AddonPlan) -> Started | None:
        """Applies it without waiting. None if that failed."""
        name = its.addon.name
        if name not in self._started and not self.result(name).error:
            with self._about(name):
                self._run.progress.step(name, "installing")
                self._started[name] = self._apply(its)
        return None if self.result(name).error else self._started[name]

    def _apply(self, its: AddonPlan) -> Started:
        addon, rendered = its.addon, its.rendered
        assert rendered
        blank: Record = {
            "scope": addon_plan.scope_of(rendered), "version": "", "digest": "", "revision": 0, "objects": {},
            "workloads": [], "remember": {}, "ready": False, "has_worked": False,
        }  # fmt: skip
        record = (its.record or blank).copy()
        record.update({"scope": blank["scope"], "ready": False, "objects": dict(record["objects"])})
        generations = {}
        if addon.namespace:
            self._api.call(addon_objects.make_namespace, addon.namespace)
        if its.chart:
            if addon.operands and record["has_worked"]:
                generations = self._api.call(addon_workloads.generations, record["scope"])
            self._deploy(its)
            record["revision"] = self._api.call(helm.revision, addon.name, addon.namespace)
        record["digest"], record["version"] = addon_plan.chart_digest(rendered), rendered.version
        record["remember"] = addon_plan.to_remember(rendered)
        if its.chart:
            self._api.call(addon_records.save, addon.name, record)
        self._place(its, record)
        self._api.call(addon_records.save, addon.name, record)
        if its.record and not its.record["ready"]:
            self._api.call(addon_pods.retry_stuck, record["scope"])
        self._done(addon.name, its.steps)
        return Started(its, record, generations=generations)

    def _deploy(self, its: AddonPlan) -> None:
        addon, rendered = its.addon, its.rendered
        assert rendered
        release: helm.Release = {
            "name": addon.name,
            "namespace": addon.namespace,
            "repository": rendered.repository,
            "chart": addon.chart,
            "crds_chart": addon.crds_chart,
            "kustomization": addon.kustomization,
            "version": rendered.version,
            "values": rendered.values,
            "update_crds": bool(its.record and its.record["version"] != rendered.version),
            "client_side": addon.client_side,
            "timeout": addon.timeout,
        }
        proxy = probe_request(self._run.inventory.control_planes[0])["proxy"]
        if hook := self._helm(addon.timeout, helm.deploy, release, proxy):
            raise Failed(describe(self._run, addon.name, hook))

    def _place(self, its: AddonPlan, record: Record) -> None:
        assert its.rendered
        placed, objects = record["objects"], addon_plan.objects_of(its.rendered)
        batch = [
            (objects[key], digest(objects[key]), key in placed and bool(placed[key]["fields"]))
            for key in its.applied
        ]
        for first in range(0, len(batch), _OBJECTS_A_CALL):
            placed |= self._api.call(
                addon_objects.apply, its.addon.name, batch[first : first + _OBJECTS_A_CALL]
            )
        theirs = [key for key in its.applied if not placed[key]["fields"]]
        self._outcome.warnings += addon_plan.left_alone(its.addon.name, theirs)
        its.applied = {key: verb for key, verb in its.applied.items() if key not in theirs}
        if its.dropped:
            self._api.call(addon_objects.delete, [placed[k]["path"] for k in its.dropped if its.deletes(k)])
        for key in its.dropped:
            del placed[key]

    def readiness(self, started: Started, explain: bool = False) -> addon_pods.Readiness:
        addon, scope = started.plan.addon, started.record["scope"]
        waited = time.monotonic() - started.since
        return self._api.call(
            addon_pods.readiness, scope, addon.expects, started.only, not addon.pod_network, waited, explain
        )

    def _awaits_operator(self, started: Started) -> bool:
        return (
            bool(started.generations)
            and time.monotonic() - started.since < _OPERATOR_SECONDS * self._run.inventory.timeout_factor
            and self._api.call(addon_workloads.generations, started.record["scope"]) == started.generations
        )

    def _settle(self, started: Started) -> bool:
        """Whether the wait for it is over, one way or the other."""
        its, name = started.plan, started.plan.addon.name
        if self._awaits_operator(started):
            return False
        nodes = len(self._run.inventory.hosts)
        # Its nodes' pods are replaced one at a time.
        timeout = its.addon.timeout + (60 * nodes if its.addon.pod_network and started.generations else 0)
        timeout *= self._run.inventory.timeout_factor
        is_late = time.monotonic() - started.since > timeout
        found = self.readiness(started, explain=is_late)
        lacks = found["lacks"] or (self.gpu_lacks(its) if its.addon.advertises_gpus else [])
        if not lacks:
            if not started.only:
                started.record.update({"ready": True, "has_worked": True, "workloads": found["workloads"]})
                if its.addon.empties and not started.record["objects"]:
                    self._api.call(addon_records.remove, name)
                else:
                    self._api.call(addon_records.save, name, started.record)
            self._run.progress.idle(name)
        elif (final := next((lack for lack in lacks if lack["final"]), None)) or is_late:
            self.give_up(started, final or lacks[0], "" if final else f"It was not ready after {timeout} s. ")
        else:
            self._run.progress.step(name, "waiting to be ready", f"{lacks[0]['what']}: {lacks[0]['reason']}")
            return False
        return True

    def give_up(self, started: Started, lack: Lack, preamble: str = "") -> None:
        its, addon, earlier = started.plan, started.plan.addon, started.plan.record
        error = preamble + describe(self._run, addon.name, lack)
        if addon.rolls_back and its.chart and earlier and earlier["ready"] and earlier["revision"]:
            try:
                self._helm(addon.timeout, helm.roll_back, addon.name, addon.namespace, earlier["revision"])
                revision = self._api.call(helm.revision, addon.name, addon.namespace)
                self._api.call(addon_records.save, addon.name, {**earlier, "revision": revision})
                error += "\n  It was rolled back to the release before."
            except Failed as failure:
                error += f"\n  It could not be rolled back: {_masked(self._run, addon.name, str(failure))}"
        self._fail(addon.name, error)

    def converge(self, plans: Mapping[str, AddonPlan], changed_nodes: Collection[str] = ()) -> None:
        """Each starts once those before it are ready. Unchanged ones are waited for on the changed nodes."""
        for its in reversed(list(plans.values())):
            if not its.rendered:
                self.remove(its)
        todo = {name: its for name, its in plans.items() if its.rendered and its.changes}
        going = {
            name: Started(its, its.record, sorted(changed_nodes))
            for name, its in plans.items()
            if changed_nodes and its.rendered and its.record and not its.steps
            if any(
                workload.startswith("DaemonSet")
                for workload in (*its.record["workloads"], *its.addon.expects)
            )
        }

        networks = [name for name, its in plans.items() if its.addon.pod_network]

        def is_over() -> bool:
            for name, its in list(todo.items()):
                earlier = (*networks, *its.addon.after, *its.addon.excludes)
                before = [
                    other for other in earlier if other != name and other in plans and plans[other].changes
                ]
                if failed := [other for other in before if self.result(other).error]:
                    self._fail(name, f"It needs {failed[0]}, which failed.")
                elif any(other in todo or other in going for other in before):
                    continue
                elif started := self.start(its):
                    started.since = time.monotonic()
                    going[name] = started
                del todo[name]
            for name, started in list(going.items()):
                is_settled = True
                with self._about(name):
                    is_settled = self._settle(started)
                if is_settled:
                    del going[name]
            return not todo and not going

        self._run.wait_until(is_over, float("inf"), 1)
