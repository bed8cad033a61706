"""Gives woken nodes the changes that they missed while they were off, with the code of `upgrade`."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.run_lock import RunLock
from bootstrap.cluster.plan.types import PlanOptions
from bootstrap.cluster.planning import plan_for
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.host import rollback_point
from bootstrap.maintenance.change import for_each
from bootstrap.maintenance.core.results import Failure, Result
from bootstrap.maintenance.store import RolloutNode
from bootstrap.offline import delivery
from bootstrap.offline.plan.deliveries import BundleWork
from bootstrap.parking.scheduler import ParkingScheduler
from bootstrap.run import Run
from bootstrap.state import cluster_checks
from bootstrap.state.rollout_record import UNPARK
from bootstrap.state.survey import Survey
from bootstrap.upgrade.change import UpgradeChange
from bootstrap.upgrade.downloads import download_packages
from bootstrap.upgrade.plan.node_parts import plan_catch_up
from bootstrap.upgrade.plan.upgrade_plan import NodeUpgrade, UpgradePlan

_OPTIONS = PlanOptions(max_absent=None, for_rollout=UNPARK, addons=True)


class CatchUp:
    """Plans each node's changes once the node is on. A node's record lists the changes from when they begin."""

    def __init__(self, run: Run, survey: Survey, api: ControlPlanes, scheduler: ParkingScheduler) -> None:
        self._run, self._survey, self._api, self._scheduler = run, survey, api, scheduler
        # Both have the name of each host for which a plan could be made as their keys.
        self.plans: dict[str, NodeUpgrade] = {}
        self.changes: dict[str, UpgradeChange] = {}

    def forget(self, name: str) -> None:
        self.plans.pop(name, None)
        self.changes.pop(name, None)

    def apply(self, nodes: Sequence[RolloutNode]) -> Mapping[str, Result]:
        try:
            self._prepare(nodes)
        except (Failed, Refused) as error:
            self._run.check_running()
            if len(nodes) > 1:
                # One host's problem must not keep the other hosts from catching up.
                return for_each(self._run, nodes, lambda node: self.apply([node])[node.name])
            self.forget(nodes[0].name)
            return {
                nodes[0].name: Failure(
                    f"It cannot catch up on its changes. {error.detail_for(nodes[0].name)}"
                )
            }
        due = [node for node in nodes if node.record.upgrade.parts]
        results = self.changes[due[0].name].apply(due) if due else {}
        return {node.name: results.get(node.name) for node in nodes}

    def undo(self, node: RolloutNode) -> Result:
        """Rolls back the changes that have begun on the node."""
        change = self.change_for(node)
        if not change or not self.plans[node.name].is_reversible:
            return Failure("Its changes cannot be rolled back.")
        return change.undo([node])[node.name]

    def change_for(self, node: RolloutNode) -> UpgradeChange | None:
        """Returns the node's upgrade, or None if it has none. Plans again for changes that an earlier run began."""
        if node.record.upgrade.parts and node.name not in self.changes:
            with contextlib.suppress(Failed, Refused):
                self._plan([node])
        return self.changes.get(node.name)

    def _prepare(self, nodes: Sequence[RolloutNode]) -> None:
        """Plans the changes, downloads their packages, and saves what a rollback needs."""
        bundle = self._plan(nodes)
        if any(each.host.control_plane for each in bundle.hosts.values()):
            found = "The control planes do not have the inventory's offline bundle yet."
            raise Refused(Problem(found, "Run `bootstrap cluster`."))
        delivery.deliver(self._run, bundle)
        # A rollback must go back to the state before the first attempt, so a resumed node is not prepared again.
        new = [node for node in nodes if not node.record.upgrade.parts and self.plans[node.name].parts]
        download_packages(self._run, UpgradePlan({node.name: self.plans[node.name] for node in new}))
        for node in new:
            self._run.fleet.call(node.host, 60, rollback_point.save)
        for node in nodes:
            if parts := list(self.plans[node.name].parts):
                node.record.upgrade.parts = parts
                node.save()

    def _plan(self, nodes: Sequence[RolloutNode]) -> BundleWork:
        """Fills `plans` and `changes` for the nodes, and returns the deliveries of the offline bundle that are due."""
        run = self._run
        seen = run.look_again(self._survey, [node.host for node in nodes])
        survey = Survey(replace(run.inventory, selected=frozenset(n.name for n in nodes)), seen.observation)
        if not survey.view:
            raise Refused(*cluster_checks.without_api(survey))
        if strangers := tuple(host.name for node in nodes if not survey.is_member(host := node.host)):
            absent = survey.observation.absent
            unjoined = Problem(
                "It is no longer a member of the cluster.", "Run `bootstrap cluster`.", strangers
            )
            raise Refused(*[absent[name].problem for name in strangers if name in absent] or [unjoined])
        plan = plan_for(run, survey, _OPTIONS)
        if problems := [each.set_aside for each in plan.hosts.values() if each.set_aside]:
            raise Refused(*problems)
        upgrades = {n.name: plan_catch_up(survey, plan.hosts[n.name], n.record.upgrade.parts) for n in nodes}
        # Waking claims each node in its record, as a repair does, and so takes the cluster's lock on no host.
        no_lock = RunLock(run.fleet, [], 0, run.command, run.stop.set)
        change = UpgradeChange(run, survey, self._api, no_lock, self._scheduler, UpgradePlan(upgrades), 0)
        self.plans |= upgrades
        self.changes |= dict.fromkeys(upgrades, change)
        return plan.bundle
