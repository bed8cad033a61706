"""What each step of an upgrade does to real nodes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from bootstrap.errors import Failed, name_hosts
from bootstrap.host import control_plane_pods, rollback_point
from bootstrap.host.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.operations import upgrade_load, verify
from bootstrap.operations.node_steps import RELEASE_TAINT
from bootstrap.operations.rollout_world import RolloutContext, RolloutWorld
from bootstrap.operations.upgrade_gate import Candidate
from bootstrap.plan import hardware, planner
from bootstrap.plan.requests import probe_request
from bootstrap.plan.types import CERTIFICATES
from bootstrap.plan.upgrade_plan import KUBERNETES_UPGRADE, NodeUpgrade, UpgradePlan
from bootstrap.rollout.engine import Failure, Result
from bootstrap.rollout.order import Target
from bootstrap.rollout.steps import NodeState, Step

_RENEWAL_SECONDS = 1500


class UpgradeWorld(RolloutWorld):
    def __init__(self, context: RolloutContext, plan: UpgradePlan) -> None:
        super().__init__(context, {name: node.earlier for name, node in plan.nodes.items() if node.earlier})
        self._nodes = plan.nodes
        self._gated: dict[str, Probe] = {}
        # By node that this run has measured before its change, why that gave no baseline, if it gave none.
        self._measured: dict[str, Failure | None] = {}

    def record(self, name: str, state: NodeState) -> None:
        if state.step is Step.STUCK:
            self._steps.edit(self._hosts[name], {"remove_taints": [RELEASE_TAINT]})
        super().record(name, state)

    def _details(self, name: str) -> dict[str, Any]:
        return {"parts": list(self._nodes[name].parts)}

    def perform(self, step: Step, names: Sequence[str]) -> Mapping[str, Result]:
        self._run.check_running()
        upgrades = [self._nodes[name] for name in names]
        hosts = [upgrade.host for upgrade in upgrades]
        if step is Step.WAIT:
            return self._empty(step, hosts)
        if step is Step.DRAIN:
            return self._drain(hosts)
        if step in (Step.APPLY, Step.ROLL_BACK):
            return self._change(upgrades, backwards=step is Step.ROLL_BACK)
        each = {Step.CORDON: self._cordon, Step.RETURN: self._return}.get(
            step, lambda host: self._check(host, step)
        )
        return dict(zip(names, self._run.fleet.each(hosts, each), strict=True))

    def _cordon(self, host: Host) -> Result:
        record = self._records[host.name]
        if not record["touched"]:
            if failure := self._take_baseline(host):
                return failure
            try:
                self._run.fleet.call(host, 60, rollback_point.save)
            except Failed as error:
                return Failure(error.problems[0].detail)
        self._steps.edit(host, {"unschedulable": True})
        return None

    def _drain(self, hosts: list[Host]) -> dict[str, Result]:
        """Measuring belongs here, where a node can still go back unchanged."""
        results = self._empty(Step.DRAIN, hosts)
        due = [
            host
            for host in hosts
            if results[host.name] is None
            and self._nodes[host.name].is_load_gated
            and not (self._records[host.name]["touched"] or host.name in self._measured)
        ]
        if not due or self.is_interrupted():
            return results
        failures = dict(
            zip((host.name for host in due), self._run.fleet.each(due, self._measure), strict=True)
        )
        self._measured |= failures
        # That took minutes, in which a job that names its node may have arrived.
        return results | self._empty(Step.DRAIN, due) | {name: why for name, why in failures.items() if why}

    def _measure(self, host: Host) -> Failure | None:
        seen = self._run.fleet.observe([host], probe_request)
        if absence := seen.absent.get(host.name):
            return Failure(absence.problem.detail)
        trial = upgrade_load.trial(self._run, self._nodes[host.name], seen.probes[host.name])
        self._run.check_running()
        if faults := trial.faults():
            return Failure(" ".join(["It would not pass --gate load even as it is.", *faults]))
        self._save(host.name, load=trial.baseline)
        return None

    def halt_reason(self, batch: Sequence[Target]) -> str:
        # A wrong threshold or image would otherwise have the whole fleet drained for nothing.
        unfit = [name for name, failure in self._measured.items() if failure]
        if len(unfit) > self._budgets.max_failures:
            return f"{name_hosts(unfit)} did not pass the load checks before any change; --max-failures lets it go on."
        return super().halt_reason(batch)

    def _unfit(self, host: Host, probe: Probe, node: Node) -> str | None:
        if (gpu := probe["gpu"]) and gpu["gpus"] and gpu["lost"]:
            return f"Its GPU at {', '.join(gpu['lost'])} does not answer, so no gate would pass. Mend that."
        return verify.node_fault(host, node)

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
                self._save(name, released=sorted({*self._records[name]["released"], *owners}))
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
        upgrade = self._nodes[host.name]
        variables = upgrade.plan.variables
        version = variables["kubernetes_version"] if KUBERNETES_UPGRADE in upgrade.parts else ""
        candidate = Candidate(host, variables["ip"], upgrade.roles, version)
        record = self._records[host.name]
        result, probe = self._gate.check(candidate, record, step)
        if not probe:
            return result
        self._gated[host.name] = probe
        if not upgrade.is_load_gated:
            return None
        faults = upgrade_load.faults(self._run, upgrade, probe, record.get("load"))
        self._run.check_running()
        # Load brings out Xids and ECC errors that an idle GPU does not show.
        faults = faults or self._gate.host_faults(candidate, record)
        return Failure(" ".join(faults)) if faults else None

    def _return(self, host: Host) -> Result:
        upgrade, record = self._nodes[host.name], self._records[host.name]
        its = dataclasses.replace(upgrade.plan, node_edit={}, held_back={})
        if record["touched"]:
            drained = "node_taints" in upgrade.parts and not record["failure"]
            probe = self._gated.get(host.name, self._survey.probe(host))
            its.shortfalls = hardware.shortfalls(host, probe, its.admitted_parts)
            planner.mark(its, self._survey, probe, drained)
        change = its.node_edit
        change["remove_taints"] = [*change.get("remove_taints", ()), RELEASE_TAINT]
        if not record["foreign_cordon"]:
            change["unschedulable"] = False
        self._steps.edit(host, change)
        return None
