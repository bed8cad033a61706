"""Delivers the offline bundle before an upgrade, and decides whether the upgrade may go on without a worker."""

from dataclasses import replace

from bootstrap.errors import Failed, Problem, grouped, name_hosts
from bootstrap.offline import delivery
from bootstrap.offline.plan.deliveries import BundleWork
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.run import Run
from bootstrap.state.survey import Survey
from bootstrap.upgrade.plan.upgrade_plan import UpgradePlan


class BundleDelivery:
    def __init__(self, survey: Survey, work: BundleWork, plan: UpgradePlan, changes_addons: bool) -> None:
        self._survey = survey
        # A new Kubernetes version replaces kube-proxy on every node, and an add-on's pods may start on any node.
        self._needs_every_node = bool(work.bundle) and (plan.upgrades_kubernetes or changes_addons)
        self._resumes = any(node.earlier and not node.earlier.is_stuck for node in plan.nodes.values())
        self._failed: dict[str, Problem] = {}
        self.work = delivery.for_every_node(survey, work) if self._needs_every_node else work

    def _is_in_service(self, name: str) -> bool:
        node = self._survey.node(self._survey.inventory.hosts[name])
        return bool(node and node["ready"] and not node["cordoned"])

    def warnings(self) -> list[str]:
        unreachable = list(filter(self._is_in_service, self._survey.observation.absent))
        if not (self._needs_every_node and unreachable):
            return []
        return [
            f"{name_hosts(unreachable)}: A node that does not answer on SSH does not get the offline bundle. "
            "It may be unable to pull this upgrade's images until `cluster` reaches it."
        ]

    def deliver(self, run: Run) -> dict[str, Problem]:
        """Returns the problem of each worker that could not take the bundle, and that the upgrade has to leave out."""
        problems = delivery.deliver(run, self.work, most_lost=len(self.work.hosts))
        self._failed = {problem.hosts[0]: problem for problem in problems}
        # A run that was killed must still be able to finish its nodes.
        if self._needs_every_node and not self._resumes and any(map(self._is_in_service, self._failed)):
            found = (
                "This upgrade starts new pods on every node, so every node in service needs the offline bundle. "
                "No node was drained."
            )
            raise Failed(*grouped(problems), Problem(found, "Fix or cordon those nodes, and run this again."))
        return self._failed

    def added_to(self, outcome: Outcome) -> Outcome:
        """Returns the outcome with the delivery as each host's first change. Where it failed, it is pending."""
        hosts = {name: HostOutcome() for name in self.work.hosts} | outcome.hosts
        for name in self.work.hosts:
            result, change = hosts[name], self.work.changes_on(name)
            if name in self._failed:
                hosts[name] = replace(result, pending=[*change, *result.pending])
            else:
                hosts[name] = replace(result, changes=[*change, *result.changes])
        return replace(outcome, hosts=hosts)
