"""Applies the add-on changes that `cluster` held back for `upgrade`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.addons.installer import Installer
from bootstrap.addons.plan import addon_nodes, addon_plan
from bootstrap.cluster.plan.types import Plan
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.host.addons import addon_records, addon_view
from bootstrap.host.api import cluster_view, workloads
from bootstrap.maintenance.core.drain import DrainPolicy, Occupants
from bootstrap.model import Host
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.run import Run
from bootstrap.state import parked
from bootstrap.state.survey import Survey
from bootstrap.upgrade.plan.options import UpgradeOptions
from bootstrap.upgrade.plan.upgrade_plan import UpgradePlan


class RestartRefused(Refused):
    """An add-on change would restart pods, without a drain, on a node that runs a GPU job or is outside --limit."""

    def __init__(self, *problems: Problem, scope: str) -> None:
        super().__init__(*problems)
        # The --only value that selects the refused change.
        self.scope = scope


class _Restart(NamedTuple):
    addon: str
    effect: str
    hosts: Sequence[Host]
    # The --only value that selects this restart.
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
            name: replace(planned, held=False)
            for name, planned in plan.addons.items()
            if planned.held and addon_nodes.part_of(name) in options.scope
        }
        self._helm_hosts = [host for host in survey.serving if "helm" in survey.probe(host)["receipts"]]

    def _restarts_without_drain(self) -> Iterator[_Restart]:
        """Yields the add-on changes that restart pods on nodes without draining them."""
        nodes = ((host, self._survey.node(host)) for host in self._run.inventory.hosts.values())
        hosts = [host for host, node in nodes if node and not parked.is_parked(node)]
        with_mps = [host for host in hosts if addon_plan.runs_mps(self._survey, host)]
        for name, planned in self.due.items():
            if planned.addon.is_site_chart:
                yield _Restart(name, "may restart its pods on every node", hosts, "charts")
            elif planned.rendered and not planned.rendered.restarts_in_drain:
                yield _Restart(name, "restarts its pod on every node", hosts, "network")
            elif planned.may_restart_mps and with_mps:
                yield _Restart(name, "restarts MPS on every node that has it", with_mps, "driver")

    def left(self) -> dict[str, HostOutcome]:
        return {
            name: HostOutcome(pending=planned.pending)
            for name, planned in self._plans.items()
            if planned.held
        }

    def shown(self, policy: DrainPolicy) -> dict[str, HostOutcome]:
        """Returns the add-ons' part of the plan that the operator sees.

        Refuses a change that restarts pods without a drain, if it would reach hosts outside --limit. Without
        --wait-for-jobs, also refuses such a change while a GPU job runs on those hosts.
        """
        found = self.left() | {name: HostOutcome(planned.steps) for name, planned in self.due.items()}
        for restart in self._restarts_without_drain():
            if any(host.name not in self._run.inventory.selected for host in restart.hosts):
                step = f"Drop --limit, or leave the {restart.scope} out with --only."
                problem = Problem(f"The change of {restart.addon} {restart.effect}.", step)
                raise RestartRefused(problem, scope=restart.scope)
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
            raise RestartRefused(Problem(found, step), *jobs[:8], scope=restart.scope)

    def _wait_for_jobs(self, restart: _Restart, seconds: float) -> None:
        self._run.phase("Waiting until no GPU job runs")
        self._run.wait_until(
            lambda: not self._jobs(restart.hosts), seconds, 5, what="GPU jobs to end", exact=True
        )
        self._refuse_jobs(restart)

    def wait_for_jobs(self, policy: DrainPolicy) -> None:
        """If a change restarts pods without a drain, waits for GPU jobs as --wait-for-jobs allows.

        Raises `RestartRefused` if any still run.
        """
        for restart in self._restarts_without_drain():
            if self._jobs(restart.hosts):
                self._wait_for_jobs(restart, policy.wait_for_jobs)

    def apply(self, policy: DrainPolicy, outcome: Outcome) -> bool:
        """Applies the add-on changes in `due`, before any node is drained. Returns False if one of them failed.

        This first repeats `wait_for_jobs`, for the jobs that have started since the caller's own wait.
        """
        if not self.due:
            return True
        try:
            self.wait_for_jobs(policy)
        except RestartRefused as refusal:
            # A refusal says that nothing was changed, but the run may have written records and an etcd snapshot.
            raise Failed(*refusal.problems, "No add-on was changed, and no node was drained.") from None
        self._run.phase(f"Changing {', '.join(self.due)}")
        outcome.addons |= {name: HostOutcome() for name in self.due}
        Installer(self._run, self._api, self._helm_hosts, outcome).converge(self.due)
        return not any(outcome.addons[name].error for name in self.due)

    def without_current_nodes(self, plan: UpgradePlan) -> UpgradePlan:
        """Returns the plan without the pod restarts on nodes whose add-on pods are already up to date.

        That is known only once the add-ons have been changed.
        """
        records = self._api.call(addon_records.load) if self.due else {}
        for addon in self.due:
            outdated = self._api.call(addon_view.installed, records[addon])["outdated_nodes"]
            plan = plan.without_part(addon_nodes.part_of(addon), except_on=outdated)
        return plan

    def follow_kubernetes(self, plan: UpgradePlan, outcome: Outcome) -> None:
        """Upgrades the installed add-ons whose version depends on the Kubernetes version.

        Does nothing unless this run upgraded Kubernetes on a control plane, and every control plane has the new
        version.
        """
        if not plan.upgrades_kubernetes:
            return
        nodes = self._api.call(cluster_view.nodes)
        versions = {
            nodes[h.node_name]["version"] for h in self._survey.control_planes if h.node_name in nodes
        }
        if versions == {self._survey.running_version}:
            following = {
                n: planned
                for n, planned in self._plans.items()
                if planned.addon.follows_kubernetes and planned.record
            }
            Installer(self._run, self._api, self._helm_hosts, outcome).converge(following)
