"""Delivers the offline bundle before an upgrade, and decides whether the upgrade may go on without a worker."""

from dataclasses import replace

from bootstrap.errors import Failed, Problem, Refused, grouped, name_hosts
from bootstrap.offline import delivery
from bootstrap.offline.plan.deliveries import BundleWork
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.run import Run
from bootstrap.state.survey import Survey
from bootstrap.upgrade.plan.upgrade_plan import KUBERNETES_UPGRADE, UpgradePlan

_NEEDED = "This upgrade starts new pods on every node, so a node in service must have the offline bundle."
_STEP = "Fix it or drain it, and run this again. A drained node counts towards --max-absent."


class BundleDelivery:
    def __init__(self, survey: Survey, work: BundleWork, plan: UpgradePlan, changes_addons: bool) -> None:
        self._survey = survey
        # A new Kubernetes version replaces kube-proxy on every node, and an add-on's pods may start on any node.
        self._needs_every_node = bool(work.bundle) and (plan.upgrades_kubernetes or changes_addons)
        self._resumes_kubernetes = any(
            (earlier := node.earlier)
            and earlier.state.touched
            and not earlier.is_stuck
            and KUBERNETES_UPGRADE in earlier.upgrade.parts
            for node in plan.nodes.values()
        )
        self._failed: dict[str, Problem] = {}
        self.work = delivery.for_every_node(survey, work) if self._needs_every_node else work

    def check_reach(self) -> list[str]:
        """Refuses if a node that needs the bundle does not answer. A run that resumes Kubernetes gets a warning."""
        if not self._needs_every_node:
            return []
        if (names := delivery.unreached(self._survey)) and not self._resumes_kubernetes:
            raise Refused(Problem(f"It does not answer on SSH. {_NEEDED}", _STEP, tuple(names)))
        return delivery.unreached_warnings(self._survey)

    def deliver(self, run: Run, outcome: Outcome) -> dict[str, Problem]:
        """Returns the problem of each worker that could not take the bundle, and that the upgrade has to leave out."""
        problems = delivery.deliver(run, self.work, most_lost=len(self.work.hosts))
        self._failed = {problem.hosts[0]: problem for problem in problems}
        if not (problems and self._needs_every_node):
            return self._failed
        in_service = tuple(name for name in self._failed if delivery.is_in_service(self._survey, name))
        # A run that was killed must still be able to finish its nodes.
        if in_service and not self._resumes_kubernetes:
            done = "The other hosts have the bundle now, and nothing else was changed."
            raise Failed(*grouped(problems), Problem(_NEEDED, _STEP, in_service), done)
        outcome.warnings.append(
            f"{name_hosts(list(self._failed))}: It could not take the offline bundle. {delivery.MAY_LACK_IMAGES}"
        )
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
