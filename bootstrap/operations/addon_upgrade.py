"""Where the add-ons come into `upgrade`: the changes that `cluster` held back, and each node's part of them."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.addons import sharing
from bootstrap.addons.catalog import catalog
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.host import addon_pods, addon_records, addon_view, cluster_view, workloads
from bootstrap.host.addon_pods import Lack
from bootstrap.model import Host
from bootstrap.operations.addons import Installer, describe
from bootstrap.operations.run import HostOutcome, Outcome, Run
from bootstrap.operations.upgrade_world import UpgradeWorld
from bootstrap.plan import addon_nodes, addon_plan
from bootstrap.plan.requests import probe_request
from bootstrap.plan.survey import Survey
from bootstrap.plan.types import Plan
from bootstrap.plan.upgrade_plan import NodeUpgrade, UpgradeOptions, UpgradePlan
from bootstrap.rollout.drain import DrainPolicy, Occupants
from bootstrap.rollout.engine import Failure, Result


class _Restart(NamedTuple):
    addon: str
    effect: str
    hosts: Sequence[Host]
    # Its name for --only.
    scope: str


class AddonUpgrade:
    def __init__(
        self, run: Run, api: ControlPlanes, survey: Survey, plan: Plan, options: UpgradeOptions
    ) -> None:
        self._run = run
        self._api = api
        self._survey = survey
        self._plans = plan.addons
        self.due = {
            name: replace(its, held=False)
            for name, its in plan.addons.items()
            if its.held and addon_nodes.part_of(name) in options.scope
        }
        self._helm_hosts = [host for host in survey.serving if "helm" in survey.probe(host)["receipts"]]

    def _undrained(self) -> Iterator[_Restart]:
        """The restarts that no drain covers."""
        hosts = [host for host in self._run.inventory.hosts.values() if self._survey.node(host)]
        with_mps = [host for host in hosts if addon_plan.runs_mps(self._survey, host)]
        for name, its in self.due.items():
            if its.rendered and not its.rendered.restarts_in_drain:
                yield _Restart(name, "restarts its pod on every node", hosts, "network")
            elif its.may_restart_mps and with_mps:
                yield _Restart(name, "restarts MPS on every node that has it", with_mps, "driver")

    def left(self) -> dict[str, HostOutcome]:
        return {name: HostOutcome(pending=its.pending) for name, its in self._plans.items() if its.held}

    def shown(self, policy: DrainPolicy) -> dict[str, HostOutcome]:
        """Refuses what would restart the pod network or MPS outside --limit, or under a GPU job."""
        found = self.left() | {name: HostOutcome(its.steps) for name, its in self.due.items()}
        for restart in self._undrained():
            if any(host.name not in self._run.inventory.selected for host in restart.hosts):
                step = f"Drop --limit, or leave the {restart.scope} out with --only."
                raise Refused(Problem(f"The change of {restart.addon} {restart.effect}.", step))
            if not policy.wait_for_jobs:
                self._refuse_jobs(restart)
            found[restart.addon].disturbs = [
                f"{restart.effect} in turn, without a drain, once no GPU job runs"
            ]
        return found

    def _jobs(self, hosts: Sequence[Host]) -> list[Problem]:
        pods = self._api.call(workloads.pods, [host.node_name for host in hosts])
        return [
            Problem(f"It is busy with {busy}.", hosts=(host.name,))
            for host in hosts
            if (busy := Occupants(pods[host.node_name], []).busy_with)
        ]

    def _refuse_jobs(self, restart: _Restart) -> None:
        if jobs := self._jobs(restart.hosts):
            found = f"The change of {restart.addon} {restart.effect}, and GPU jobs are running."
            step = f"End them, pass --wait-for-jobs DURATION, or leave the {restart.scope} out with --only."
            raise Refused(Problem(found, step), *jobs[:8])

    def _wait_for_jobs(self, restart: _Restart, seconds: float) -> None:
        self._run.phase("Waiting until no GPU job runs")
        self._run.wait_until(
            lambda: not self._jobs(restart.hosts), seconds, 5, what="GPU jobs to end", exact=True
        )
        self._refuse_jobs(restart)

    def apply(self, plan: UpgradePlan, policy: DrainPolicy, outcome: Outcome) -> bool:
        """Before any node. Takes the nodes whose pods it has not outdated out of the plan."""
        if not self.due:
            return True
        for restart in self._undrained():
            self._wait_for_jobs(restart, policy.wait_for_jobs)
        self._run.phase(f"Changing {', '.join(self.due)}")
        outcome.addons |= {name: HostOutcome() for name in self.due}
        Installer(self._run, self._api, self._helm_hosts, outcome).converge(self.due)
        if any(outcome.addons[name].error for name in self.due):
            for name, node in plan.nodes.items():
                outcome.hosts[name].pending[:0] = node.changes
            return False
        records = self._api.call(addon_records.load)
        for addon in self.due:
            outdated = self._api.call(addon_view.installed, records[addon])["outdated_nodes"]
            for name, node in list(plan.nodes.items()):
                if node.host.node_name not in outdated and not node.earlier:
                    node.parts.pop(addon_nodes.part_of(addon), None)
                    if not node.parts.keys() - node.plan.roles.keys():
                        del plan.nodes[name]
        return True

    def follow_kubernetes(self, plan: UpgradePlan, outcome: Outcome) -> None:
        """Once every control plane runs the new version."""
        if not plan.upgrades_kubernetes:
            return
        nodes = self._api.call(cluster_view.nodes)
        versions = {
            nodes[h.node_name]["version"] for h in self._survey.control_planes if h.node_name in nodes
        }
        if versions == {self._survey.running_version}:
            following = {
                n: its for n, its in self._plans.items() if its.addon.follows_kubernetes and its.record
            }
            Installer(self._run, self._api, self._helm_hosts, outcome).converge(following)


class AddonWorld(UpgradeWorld):
    """Adds the add-ons' parts to the change of a drained node."""

    def _change(self, upgrades: list[NodeUpgrade], backwards: bool) -> dict[str, Result]:
        results = super()._change(upgrades, backwards)

        def finish(upgrade: NodeUpgrade) -> Result:
            try:
                if {addon_nodes.GPU_SHARING, "nvidia_mig"} & upgrade.parts.keys():
                    self._share(upgrade.host)
                return None if backwards else self._renew_pods(upgrade)
            except Failed as error:
                return Failure(error.problems[0].detail)

        going = [upgrade for upgrade in upgrades if not results[upgrade.host.name]]
        with ThreadPoolExecutor(max(1, len(going))) as pool:
            return results | dict(zip((u.host.name for u in going), pool.map(finish, going), strict=True))

    def _share(self, host: Host) -> None:
        """The gate then waits for the count that the new label gives."""
        if not (probe := self._run.fleet.observe([host], probe_request).probes.get(host.name)):
            return
        node = self._api.call(cluster_view.node, host.node_name)
        wanted = addon_nodes.sharing_label(self._survey, host, probe, node["labels"].get(sharing.LABEL))
        if not addon_nodes.changes_sharing(node, wanted):
            return
        baseline = self._records[host.name]["baseline"]
        if baseline["advertised_gpus"]:
            baseline["advertised_gpus"] = addon_nodes.advertised_gpus(probe, wanted) or 1
            self._save(host.name)
        self._steps.edit(host, {"labels": {sharing.LABEL: wanted}})

    def _renew_pods(self, upgrade: NodeUpgrade) -> Result:
        if not {addon_nodes.NETWORK_PODS, addon_nodes.DRIVER_PODS} & upgrade.parts.keys():
            return None
        for name, record in self._api.call(addon_records.load).items():
            addon = catalog().get(name)
            if not (addon and addon.restarts_in_drain and addon_nodes.part_of(name) in upgrade.parts):
                continue
            if lack := self._renew(record["scope"], upgrade.host, addon.timeout):
                return Failure(self._run.journal.scrub(describe(self._run, name, lack)))
        return None

    def _renew(self, scope: addon_records.Scope, host: Host, timeout: float) -> Lack | None:
        began = time.monotonic()
        lacks: list[Lack] = []

        def is_decided() -> bool:
            lacks[:] = self._api.call(addon_pods.renew, scope, host.node_name, time.monotonic() - began)
            return not lacks or any(lack["final"] for lack in lacks)

        self._run.wait_until(
            is_decided, timeout, 1, what="an add-on's new pods to be ready", hosts=[host.name]
        )
        return max(lacks, key=lambda lack: lack["final"], default=None)
