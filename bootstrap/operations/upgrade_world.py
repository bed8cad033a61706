"""What each step of an upgrade does to real nodes."""

import dataclasses
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.run_lock import RunLock
from bootstrap.errors import Failed
from bootstrap.host import cluster_view, control_plane_pods, etcd, rollback_point, rollout_records
from bootstrap.host.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.operations import verify
from bootstrap.operations.node_steps import RELEASE_TAINT, NodeSteps
from bootstrap.operations.run import Run
from bootstrap.operations.upgrade_gate import Gate
from bootstrap.plan import planner
from bootstrap.plan.requests import probe_request
from bootstrap.plan.survey import Survey
from bootstrap.plan.types import CERTIFICATES
from bootstrap.plan.upgrade_plan import SKIP_LABEL, NodeUpgrade, UpgradePlan
from bootstrap.rollout.drain import DrainPolicy
from bootstrap.rollout.engine import Failure, Result
from bootstrap.rollout.steps import ACTIVE, NodeState, Step

_RENEWAL_SECONDS = 1500
_LONGEST_PAUSE = 15


class UpgradeWorld:
    def __init__(
        self,
        run: Run,
        survey: Survey,
        plan: UpgradePlan,
        policy: DrainPolicy,
        api: ControlPlanes,
        lock: RunLock,
    ) -> None:
        self._run = run
        self._survey = survey
        self._nodes = plan.nodes
        self._api = api
        self._lock = lock
        self._steps = NodeSteps(run, api, policy)
        self._gate = Gate(run, api, self._steps)
        self._records: dict[str, dict[str, Any]] = {
            n: dict(u.earlier) for n, u in plan.nodes.items() if u.earlier
        }
        self._gated: dict[str, Probe] = {}
        self._last_step = time.monotonic()
        self.interrupted = threading.Event()

    def is_interrupted(self) -> bool:
        return self.interrupted.is_set()

    def pause(self) -> None:
        """Briefly at first. A wait for jobs can take days, and should not load the API."""
        seconds = min(_LONGEST_PAUSE, 0.5 + (time.monotonic() - self._last_step) / 20)
        was_interrupted = self.is_interrupted()
        self._run.wait_until(lambda: self.is_interrupted() != was_interrupted, seconds, 0.25)

    def record(self, name: str, state: NodeState) -> None:
        self._run.check_running()
        self._last_step = time.monotonic()
        upgrade = self._nodes[name]
        self._run.journal.write(name, f"{state.step} {state.reason or state.failure}".rstrip())
        self._run.progress.step(name, state.step, state.reason)
        if state.step not in (*ACTIVE, Step.STUCK):
            self._api.call(rollout_records.remove, upgrade.host.node_name)
            self._run.progress.idle(name)
            return
        if name not in self._records:
            # Read before this run's own cordon, and stored before it too.
            theirs = self._api.call(cluster_view.node, upgrade.host.node_name)["cordoned"]
            self._records[name] = {"foreign_cordon": theirs, "baseline": None, "released": []}
        self._records[name] |= {**dataclasses.asdict(state), "parts": list(upgrade.parts)}
        if state.step is Step.STUCK:
            self._steps.edit(upgrade.host, {"remove_taints": [RELEASE_TAINT]})
        self._save(name)

    def _save(self, name: str) -> None:
        self._api.call(rollout_records.save, self._nodes[name].host.node_name, self._records[name])

    def etcd_obstacle(self, name: str) -> str:
        address = self._survey.address(self._nodes[name].host)
        touched = self._records[name]["touched"]
        down: list[str] = []

        def is_healthy() -> bool:
            members = self._api.call(etcd.members)
            # Once it has been changed, its own member may be what the rollback has to mend.
            down[:] = [
                m["name"] for m in members if not m["healthy"] and not (touched and m["address"] == address)
            ]
            return not down

        if self._run.wait_until(is_healthy, 15):
            return ""
        return f"etcd on {', '.join(down)} is not healthy, and a restart could lose quorum. Mend that first."

    def perform(self, step: Step, names: Sequence[str]) -> Mapping[str, Result]:
        self._run.check_running()
        upgrades = [self._nodes[name] for name in names]
        hosts = [upgrade.host for upgrade in upgrades]
        with_gpus = {host.name: self._survey.probe(host)["gpu"] for host in hosts}
        if step is Step.WAIT:
            return self._steps.judge(hosts, with_gpus, self._steps.wait_for_jobs)
        if step is Step.DRAIN:
            return self._steps.judge(hosts, with_gpus, self._steps.drain)
        if step in (Step.APPLY, Step.ROLL_BACK):
            return self._change(upgrades, backwards=step is Step.ROLL_BACK)
        each = {Step.CORDON: self._cordon, Step.RETURN: self._return}.get(
            step, lambda host: self._check(host, step)
        )
        return dict(zip(names, self._run.fleet.each(hosts, each), strict=True))

    def _cordon(self, host: Host) -> Result:
        record = self._records[host.name]
        if not record["touched"]:
            # The plan may be days old by now.
            seen = self._run.fleet.observe([host], probe_request)
            if absence := seen.absent.get(host.name):
                return Failure(absence.problem.detail)
            probe, node = seen.probes[host.name], self._api.call(cluster_view.node, host.node_name)
            if reason := _unfit(host, probe, node):
                return Failure(reason)
            try:
                self._run.fleet.call(host, 60, rollback_point.save)
                record["baseline"] = self._gate.baseline(host, probe, node)
            except Failed as error:
                return Failure(error.problems[0].detail)
        self._steps.edit(host, {"unschedulable": True})
        return None

    def _earlier_variables(self, upgrade: NodeUpgrade) -> dict[str, Any]:
        stamps = self._run.fleet.call(upgrade.host, 60, rollback_point.load)
        roles = [role for role in upgrade.roles if role in stamps or role == "os_packages"]
        variables = {**upgrade.plan.variables, "os_packages": {}, "os_kernel": ""}
        for role in roles:
            variables |= stamps.get(role, {}).get("values", {})
        if upgrade.host.settings["os_kernel"]:
            variables["os_kernel"] = self._records[upgrade.host.name]["baseline"]["kernel"]
        return {
            **variables,
            "bootstrap_receipts": stamps,
            "bootstrap_roles": roles,
            "bootstrap_drained": True,
        }

    def _change(self, upgrades: list[NodeUpgrade], backwards: bool) -> dict[str, Result]:
        results: dict[str, Result] = {}
        work = []
        for upgrade in upgrades:
            try:
                forwards = {
                    **upgrade.plan.variables,
                    "bootstrap_roles": upgrade.roles,
                    "bootstrap_drained": True,
                }
                work.append((upgrade.host, self._earlier_variables(upgrade) if backwards else forwards))
                results[upgrade.host.name] = None
            except Failed as error:
                results[upgrade.host.name] = Failure(error.problems[0].detail)
        if holding := [host for host, _ in work if self._nodes[host.name].needs_gpus_released]:
            for name, owners in self._steps.release_gpus(holding).items():
                self._records[name]["released"] = sorted({*self._records[name]["released"], *owners})
                self._save(name)
        with self._lock.excusing([host for host, _ in work]):
            played = self._run.ansible.play("converge.yml", [(h, v) for h, v in work if v["bootstrap_roles"]])
        self._run.check_running()
        for host, _ in work:
            errors = [
                f"{role}: {effect.error}"
                for role, effect in played.get(host.name, {}).items()
                if effect.error
            ]
            if not errors and not backwards and CERTIFICATES in self._nodes[host.name].parts:
                try:
                    self._run.fleet.call(host, _RENEWAL_SECONDS, control_plane_pods.renew_certificates)
                except Failed as error:
                    errors.append(error.problems[0].detail)
            if errors:
                results[host.name] = Failure(errors[0])
            elif host in holding:
                self._steps.edit(host, {"remove_taints": [RELEASE_TAINT]})
        if backwards:
            self._forgive_xids([host for host, _ in work if not results[host.name]])
        return results

    def _forgive_xids(self, hosts: list[Host]) -> None:
        """Those that the failed change caused stay in the kernel log."""
        for name, probe in self._run.fleet.observe(hosts, probe_request).probes.items():
            self._records[name]["baseline"]["xids"] = (
                [xid["line"] for xid in probe["gpu"]["xids"]] if probe["gpu"] else []
            )

    def _check(self, host: Host, step: Step) -> Result:
        result, probe = self._gate.check(self._nodes[host.name], self._records[host.name], step)
        if probe:
            self._gated[host.name] = probe
        return result

    def _return(self, host: Host) -> Result:
        upgrade, record = self._nodes[host.name], self._records[host.name]
        its = dataclasses.replace(upgrade.plan, node_edit={}, held_back={})
        if record["touched"]:
            drained = "node_taints" in upgrade.parts and not record["failure"]
            planner.mark(its, self._survey, self._gated.get(host.name, self._survey.probe(host)), drained)
        change = its.node_edit
        change["remove_taints"] = [*change.get("remove_taints", ()), RELEASE_TAINT]
        if not record["foreign_cordon"]:
            change["unschedulable"] = False
        self._steps.edit(host, change)
        return None


def _unfit(host: Host, probe: Probe, node: Node) -> str | None:
    """Why a node that was planned for is better left as it is."""
    if node["labels"].get(SKIP_LABEL, "false") != "false":
        return f"It has been given the label {SKIP_LABEL}."
    if (gpu := probe["gpu"]) and gpu["gpus"] and gpu["lost"]:
        return f"Its GPU at {', '.join(gpu['lost'])} does not answer, so no gate would pass. Mend that."
    return verify.node_fault(host, node)
