"""What each step of a reimage does to real nodes."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence

from bootstrap.adapters import host_keys
from bootstrap.addons import sharing
from bootstrap.errors import Failed
from bootstrap.host import cluster_view, etcd, node_belongings, node_edits, reimage_records, teardown
from bootstrap.host.cluster_view import Node
from bootstrap.model import Host
from bootstrap.operations.install_media import InstallMedia
from bootstrap.operations.reimage_guards import Guards
from bootstrap.operations.reinstall import Reinstall
from bootstrap.operations.rejoin import rejoin
from bootstrap.operations.rollout_world import RolloutContext, RolloutWorld
from bootstrap.operations.upgrade_gate import Candidate
from bootstrap.plan import saved_marks
from bootstrap.plan.cluster_checks import is_member_of
from bootstrap.plan.reimage_plan import DONE, ReimagePlan, Stage, missing_from_etcd
from bootstrap.plan.requests import data_folders
from bootstrap.plan.survey import UNVERIFIED
from bootstrap.rollout import gate
from bootstrap.rollout.engine import Failure, Result, Waiting
from bootstrap.rollout.steps import ACTIVE, NodeState, Step


class ReimageWorld(RolloutWorld):
    def __init__(
        self, context: RolloutContext, plan: ReimagePlan, guards: Guards, media: InstallMedia
    ) -> None:
        super().__init__(context, {name: node.earlier for name, node in plan.nodes.items() if node.earlier})
        self._nodes, self._guards, self._media = plan.nodes, guards, media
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
        if state.step is Step.DONE:
            self._api.call(
                reimage_records.update, reimage_records.PROGRESS, {self._hosts[name].node_name: DONE}
            )
        super().record(name, state)
        if state.step not in ACTIVE and name in self._absences:
            self._absences.pop(name).close()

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
        host = self._hosts[name]
        return [] if self._stage(host) is Stage.JOIN else missing_from_etcd(self._survey, host, members)

    def _cordon(self, host: Host) -> Result:
        record, node = self._records[host.name], self._node(host)
        if self._nodes[host.name].is_dead:
            if node and node["reporting"]:
                return Failure("It was dead, and has come back since. Run this again to drain it.")
        elif node and not record["touched"] and (failure := self._take_baseline(host)):
            return failure
        record["baseline"] = record["baseline"] or gate.blank_baseline(node)
        if node:
            self._steps.edit(host, {"unschedulable": True})
        return None

    def _vacate(self, step: Step, hosts: Sequence[Host]) -> dict[str, Result]:
        alive = [host for host in hosts if not self._nodes[host.name].is_dead]
        if step is Step.WAIT:
            return self._empty(step, alive) if alive else {}
        # Pods end only if a kubelet sees to it.
        draining = [host for host in alive if (node := self._node(host)) and node["reporting"]]
        results = self._empty(step, draining) if draining else {}
        return results | self._each([host for host in hosts if not results.get(host.name)], self._last_look)

    def _last_look(self, host: Host) -> Result:
        """The last moment to turn back, and to note what goes with the Node and the disk."""
        if problems := self._guards.recheck([self._nodes[host.name]]):
            return Failure(" ".join(problem.detail for problem in problems))
        record, probe = self._records[host.name], self._survey.probes.get(host.name)
        present = self._api.call(node_belongings.belongings, host.node_name)
        # A node that is reinstalled a second time may not have got its own back yet.
        is_whole = present["labels"] and UNVERIFIED not in present["taints"]
        machine = probe["machine"] if probe else present
        self._save(
            host.name,
            saved=present if is_whole else record.get("saved", present),
            facts=self._guards.orders[host.name].facts,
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
                self._leave(host)
                self._save(host.name, stage=Stage.INSTALL, issued_key=None, started=False)
            return self._reinstall(host) if self._stage(host) is Stage.INSTALL else None
        except Failed as error:
            own = error.problems[0].hosts in ((), (host.name,))
            return Failure(self._run.journal.scrub(error.problems[0].detail if own else str(error)))

    def _leave(self, host: Host) -> None:
        self._run.progress.step(host.name, "leave the cluster")
        if host.control_plane:
            self._api.drop(host)
            self._on_old_os(host, teardown.step_down)
            for member in self._api.call(etcd.members):
                if is_member_of(self._survey, host, member):
                    self._api.call(etcd.hand_over_leadership, member["id"])
                    self._api.call(etcd.remove_member, member["id"])
        # Should the install fail, the old OS must not come back as a node. Data folders may be on kept disks, too.
        self._on_old_os(host, teardown.reset, data_folders(host))
        self._api.call(node_edits.delete, host.node_name)

    def _on_old_os(self, host: Host, function: Callable[..., None], *arguments: object) -> None:
        """A broken OS is a reason to reinstall, so it cannot hold that up."""
        probe = self._survey.probes.get(host.name)
        if probe and (probe["membership"]["joined"] or probe["membership"]["unfinished"]):
            try:
                self._run.fleet.call(host, 600, function, *arguments)
            except Failed as error:
                self._run.journal.write(host.name, f"its old OS did not leave cleanly: {error}")

    def _reinstall(self, host: Host) -> Result:
        name = host.name
        if name not in self._reinstalls:
            save = functools.partial(self._save, name)
            self._reinstalls[name] = Reinstall(
                self._run, host, self._guards.orders[name], self._media, self._records[name], save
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
        self._api.call(reimage_records.update, reimage_records.HOST_KEYS, {host.node_name: key})
        host_keys.trust(self._run.fleet, host, key)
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
        done = rejoin(self._run, self._latest, hosts)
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
        self._steps.edit(host, {**edit, "unschedulable": True, "remove_taints": [UNVERIFIED]})
        # A change of sharing that was pending has come with the join.
        if record["saved"]["labels"].get(sharing.LABEL) != present["labels"].get(sharing.LABEL):
            record["baseline"]["advertised_gpus"] = min(1, record["baseline"]["advertised_gpus"])

    def _check(self, host: Host) -> Result:
        return self._gate.check(self._candidates[host.name], self._records[host.name], Step.GATE)[0]

    def _return(self, host: Host) -> Result:
        if not self._records[host.name]["foreign_cordon"] and self._node(host):
            self._steps.edit(host, {"unschedulable": False})
        return None
