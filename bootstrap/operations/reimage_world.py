"""What each step of a reimage does to real nodes."""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from bootstrap.adapters import host_keys
from bootstrap.addons import sharing
from bootstrap.errors import Failed, name_hosts
from bootstrap.host import (
    cluster_records,
    cluster_view,
    disk_layout,
    etcd,
    kube,
    node_belongings,
    probe,
)
from bootstrap.host.cluster_view import Node
from bootstrap.installer import erasure
from bootstrap.model import Host
from bootstrap.operations.ceph_turns import CephTurns
from bootstrap.operations.departure import leave
from bootstrap.operations.install_media import InstallMedia
from bootstrap.operations.reimage_guards import Guards
from bootstrap.operations.reinstall import Reinstall
from bootstrap.operations.rejoin import rejoin
from bootstrap.operations.rollout_world import RolloutContext, RolloutWorld
from bootstrap.operations.run import Outcome
from bootstrap.operations.upgrade_gate import Candidate
from bootstrap.plan import saved_marks
from bootstrap.plan.reimage_checks import missing_from_etcd
from bootstrap.plan.reimage_plan import DONE
from bootstrap.plan.reimage_types import ReimagePlan, Stage
from bootstrap.plan.requests import data_folders
from bootstrap.plan.survey import UNVERIFIED
from bootstrap.rollout import gate
from bootstrap.rollout.engine import Failure, Result, Rollout, Waiting
from bootstrap.rollout.steps import ACTIVE, NodeState, Step


class ReimageWorld(RolloutWorld):
    def __init__(
        self,
        context: RolloutContext,
        plan: ReimagePlan,
        guards: Guards,
        media: InstallMedia,
        accept_hardware: tuple[str, ...],
    ) -> None:
        super().__init__(context, {name: node.earlier for name, node in plan.nodes.items() if node.earlier})
        self._nodes, self._guards, self._media = plan.nodes, guards, media
        self._ceph = CephTurns(self._survey, self._api, self._steps, context.policy.timeout)
        self._accept_hardware = accept_hardware
        self._latest = self._survey
        self._reinstalls: dict[str, Reinstall] = {}
        # By host, what lasts while it is away.
        self._absences: dict[str, contextlib.ExitStack] = {}
        self._candidates: dict[str, Candidate] = {}
        self.warnings: list[str] = []

    def close(self) -> None:
        for absence in self._absences.values():
            absence.close()

    def record(self, name: str, state: NodeState) -> None:
        # What a site's program printed may hold its secrets, so that stays out of the cluster.
        super().record(name, replace(state, failure=state.failure.partition("\n")[0]))
        if state.step not in ACTIVE:
            self._ceph.end(name)
        if state.step not in ACTIVE and name in self._absences:
            self._absences.pop(name).close()

    def report(self, outcome: Outcome, rollout: Rollout, changes: Mapping[str, list[str]]) -> None:
        super().report(outcome, rollout, changes)
        for name in self._records:
            host, left = outcome.hosts[name], self._nodes[name].changes_from(self._stage(self._hosts[name]))
            host.changes, host.pending = [change for change in changes[name] if change not in left], left

    def etcd_obstacle(self, name: str) -> str:
        if self._stage(self._hosts[name]) is Stage.JOIN:
            return ""
        others = [host for host in self._survey.control_planes if host.name != name]
        if obstacle := super().etcd_obstacle(name):
            return obstacle
        down = [
            h.name for h in others if not self._api.call(kube.is_ready, f"{self._latest.address(h)}:6443")
        ]
        return f"The API server on {name_hosts(down)} is not ready. Mend that first." if down else ""

    def perform(self, step: Step, names: Sequence[str]) -> Mapping[str, Result]:
        self._run.check_running()
        hosts = [self._hosts[name] for name in names]
        if step is Step.APPLY:
            return self._replace(hosts)
        if step in (Step.GATE, Step.RETURN):
            return self._each(hosts, self._check if step is Step.GATE else self._return)
        # What has begun to leave the cluster was drained before.
        staying = [host for host in hosts if not self._stage(host)]
        results = self._each(staying, self._cordon) if step is Step.CORDON else self._vacate(step, staying)
        return dict.fromkeys(names) | results

    def _each(self, hosts: Sequence[Host], work: Callable[[Host], Result]) -> dict[str, Result]:
        return dict(zip((host.name for host in hosts), self._run.fleet.each(hosts, work), strict=True))

    def _stage(self, host: Host) -> Stage:
        return Stage(self._records[host.name].get("stage", ""))

    def _node(self, host: Host) -> Node | None:
        return self._api.call(cluster_view.node_if_any, host.node_name)

    def _missing_from_etcd(self, name: str, members: Sequence[etcd.Member]) -> list[str]:
        return missing_from_etcd(self._survey, self._hosts[name], members)

    def _cordon(self, host: Host) -> Result:
        record, node = self._records[host.name], self._node(host)
        if self._nodes[host.name].is_dead:
            if node and node["reporting"]:
                return Failure("It was dead, and has come back since. Run this again to drain it.")
            if self._answers(host):
                found = "It answers on SSH, but could not be looked at, so it may be at work."
                return Failure(f"{found} Run this again, or switch it off so that it counts as dead.")
        elif node and not record["touched"] and (failure := self._take_baseline(host)):
            return failure
        record["baseline"] = record["baseline"] or gate.blank_baseline(node)
        if node:
            self._steps.edit(host, {"unschedulable": True})
        return None

    def _answers(self, host: Host) -> bool:
        try:
            return bool(self._run.fleet.call(host, 30, probe.clock))
        except Failed:
            return False

    def _vacate(self, step: Step, hosts: Sequence[Host]) -> dict[str, Result]:
        alive = [host for host in hosts if not self._nodes[host.name].is_dead]
        if step is Step.WAIT:
            busy = self._empty(step, alive) if alive else {}
            return {host.name: busy[host.name] or self._ceph.wait(host) for host in alive}
        # Pods end only if a kubelet sees to it.
        draining = [host for host in alive if (node := self._node(host)) and node["reporting"]]
        results = self._empty(step, draining) if draining else {}
        return results | self._each([host for host in hosts if not results.get(host.name)], self._last_look)

    def _last_look(self, host: Host) -> Result:
        """The last moment to turn back, and to note what goes with the Node and the disk."""
        if problems := self._guards.recheck([self._nodes[host.name]]):
            return Failure(" ".join(problem.detail for problem in problems))
        record, seen = self._records[host.name], self._survey.probes.get(host.name)
        order = self._guards.orders[host.name]
        present = self._api.call(node_belongings.belongings, host.node_name)
        # A node that is reinstalled a second time may not have got its own back yet.
        is_whole = present["labels"] and UNVERIFIED not in present["taints"]
        machine = seen["machine"] if seen else present
        self._save(
            host.name,
            saved=present if is_whole else record.get("saved", present),
            facts=order.facts,
            erased=order.erased,
            kept_volumes=[volume["path"] for volume in order.other_volumes],
            product_uuid=machine["product_uuid"] or record.get("product_uuid", ""),
            old_machine_ids=[*record.get("old_machine_ids", ()), *filter(None, [machine["machine_id"]])],
        )
        return None

    def _replace(self, hosts: Sequence[Host]) -> dict[str, Result]:
        for host in hosts:
            if host.name not in self._absences:
                self._absences[host.name] = contextlib.ExitStack()
                self._absences[host.name].enter_context(self._lock.excusing([host]))
        results = self._each(hosts, self._leave_and_reinstall)
        if back := [host for host in hosts if results[host.name] is None]:
            results |= self._join(back)
        return results

    def _leave_and_reinstall(self, host: Host) -> Result:
        try:
            if self._stage(host) in (Stage.NOT_BEGUN, Stage.LEAVE):
                self._save(host.name, stage=Stage.LEAVE)
                self.warnings += leave(self._run, self._survey, self._api, host)
                self._save(host.name, stage=Stage.INSTALL, issued_key=None, started=False)
            return self._reinstall(host) if self._stage(host) is Stage.INSTALL else None
        except Failed as error:
            own = error.problems[0].hosts in ((), (host.name,))
            return Failure(self._run.journal.scrub(error.problems[0].detail if own else str(error)))

    def _reinstall(self, host: Host) -> Result:
        name = host.name
        if name not in self._reinstalls:
            save = functools.partial(self._save, name)
            self._reinstalls[name] = Reinstall(
                self._run,
                self._nodes[name],
                self._guards.orders[name],
                self._media,
                self._records[name],
                save,
            )
            self._absences[name].callback(self._reinstalls[name].close)
        reinstall = self._reinstalls[name]
        try:
            if missing := reinstall.awaited():
                return Waiting(f"It is being reinstalled. {missing}")
        except Failed:
            self._save(name, started=False)
            self._put_away(reinstall)
            raise
        self._put_away(reinstall)
        assert reinstall.found
        system, key = reinstall.found
        self._run.journal.write(name, f"its new OS has the machine id {system['machine_id']}")
        self._api.call(cluster_records.update, cluster_records.HOST_KEYS, {host.node_name: key})
        host_keys.trust(self._run.fleet, host, key)
        self._api.call(
            cluster_records.update, cluster_records.PROGRESS, {host.node_name: f"{DONE} {time.time():.0f}"}
        )
        seen = [*self._records[name]["old_machine_ids"], system["machine_id"]]
        self._save(name, stage=Stage.JOIN, old_machine_ids=seen)
        return None

    def _put_away(self, reinstall: Reinstall) -> None:
        try:
            reinstall.eject()
        except Failed as error:
            self.warnings.append(f"An installer image is deleted, but still in the virtual drive of {error}")
        reinstall.close()

    def _join(self, hosts: Sequence[Host]) -> dict[str, Result]:
        done = rejoin(self._run, self._latest, hosts, self._accept_hardware)
        self._latest = done.survey
        self.warnings += done.warnings
        results: dict[str, Result] = {name: Failure(error) for name, error in done.failed.items()}
        for name, reason in done.unfit.items():
            host = self._hosts[name]
            has_time = self._steps.waited(host, "fitness") < host.settings["upgrade_gate_timeout"]
            results[name] = (Waiting if has_time else Failure)(f"Its new OS cannot join. {reason}")
        for name, its in done.joined.items():
            self._restore(its.host)
            self._candidates[name] = Candidate(its.host, its.variables["ip"], list(its.roles))
            if its.host.control_plane:
                self._api.add(its.host)
            results[name] = None
        return results

    def _restore(self, host: Host) -> None:
        """A cordon takes the place of the joining taint, so that DaemonSets start and nothing else does."""
        record = self._records[host.name]
        present = self._api.call(node_belongings.belongings, host.node_name)
        edit = saved_marks.restoring(record["saved"], present)
        self._steps.edit(
            host, {**edit, "add_taints": [], "unschedulable": True, "remove_taints": [UNVERIFIED]}
        )
        # A change of sharing that was pending has come with the join.
        if record["saved"]["labels"].get(sharing.LABEL) != present["labels"].get(sharing.LABEL):
            record["baseline"]["advertised_gpus"] = min(1, record["baseline"]["advertised_gpus"])

    def _check(self, host: Host) -> Result:
        record = self._records[host.name]
        result = self._gate.check(self._candidates[host.name], record, Step.GATE)[0] or self._check_mounts(
            host
        )
        if not isinstance(result, Waiting):
            # Only now, since they would have kept its DaemonSets away.
            present = self._api.call(node_belongings.belongings, host.node_name)
            self._steps.edit(
                host, {"add_taints": saved_marks.restoring(record["saved"], present)["add_taints"]}
            )
        return result

    def _check_mounts(self, host: Host) -> Result:
        record = self._records[host.name]
        if not record["facts"]:
            return None
        try:
            now = self._run.fleet.call(host, 60, disk_layout.describe)
        except Failed as error:
            return Failure(error.problems[0].detail)
        lost = erasure.lost_mounts(record["facts"]["disks"], record["erased"], now)
        in_use = [*data_folders(host).values(), *record["kept_volumes"]]
        if needed := [
            mount for mount in lost if any(PurePath(path).is_relative_to(mount) for path in in_use)
        ]:
            return Failure(
                f"Its new OS has not mounted {', '.join(needed)}, which has a volume or a data folder."
            )
        self.warnings += [f"{host.name}: Its new OS has not mounted {', '.join(lost)}."] * bool(lost)
        return None

    def _return(self, host: Host) -> Result:
        if not self._records[host.name]["foreign_cordon"] and self._node(host):
            self._steps.edit(host, {"unschedulable": False})
        return None
