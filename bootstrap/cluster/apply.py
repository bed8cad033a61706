"""The state that the phases of `cluster` share while they carry out one plan."""

import contextlib
from collections.abc import Iterable, Iterator

from bootstrap.addons.installer import Installer
from bootstrap.cluster.plan.types import HostPlan, Plan
from bootstrap.cluster.planning import as_outcome
from bootstrap.cluster.stragglers import Stragglers
from bootstrap.errors import Failed
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.run import Run
from bootstrap.state import hardware
from bootstrap.state.survey import Survey


class ClusterApply:
    """The state of one `cluster` run. The plan is never modified; the phases record what they learn in this object."""

    def __init__(self, run: Run, survey: Survey, plan: Plan, stragglers: Stragglers | None) -> None:
        self.run, self.survey, self.plan = run, survey, plan
        # Tracks the slow hosts that the run leaves behind and finishes later. None means that the run waits for every
        # host, however slow the host is.
        self.stragglers = stragglers
        # The plan of the control plane that runs `kubeadm init`. None if the cluster exists already.
        self.founder = next((each for each in plan.hosts.values() if each.enters_by == "init"), None)
        self.api = run.open_api([self.founder.host] if self.founder else plan.serving)
        self.has_cluster = not self.founder
        self.outcome = as_outcome(plan)
        for result in (*self.outcome.hosts.values(), *self.outcome.addons.values()):
            result.changes = []
        # The offline bundle is delivered before the phases begin.
        for name, result in self.outcome.hosts.items():
            result.changes += [] if result.set_aside else plan.bundle.changes_on(name)
        # The plan's hardware warnings are replaced by fresh ones as hosts are verified.
        provisional = hardware.grouped_warnings(plan.hardware_warnings)
        self.outcome.warnings = [warning for warning in plan.warnings if warning not in provisional]
        self.hardware_warnings = dict(plan.hardware_warnings)
        # Maps each host name to messages about the GPUs, NVLinks and ports that the host is missing.
        self.shortfalls = {name: each.shortfalls for name, each in plan.hosts.items()}
        # Maps each host name to a probe that was taken after the host's roles ran.
        self.fresh_probes: dict[str, Probe] = {}
        # Maps each host name to the error from installing Helm there. The host is marked as failed only in the last
        # phase, so that the host's node is still admitted.
        self.helm_errors: dict[str, str] = {}
        # The phase that starts the pod network creates the installer, once the roles have installed Helm.
        self.addon_installer: Installer | None = None

    @property
    def pod_network_failed(self) -> bool:
        return any(
            plan.addon.pod_network and self.outcome.addons[name].error
            for name, plan in self.plan.addons.items()
        )

    def going(self, hosts: Iterable[HostPlan] | None = None) -> list[HostPlan]:
        """Returns the plans in `hosts` (by default all), except for hosts that failed or were left behind as slow."""
        behind = self.stragglers.names if self.stragglers else ()
        return [
            each
            for each in (self.plan.hosts.values() if hosts is None else hosts)
            if not self.outcome.hosts[each.host.name].error and each.host.name not in behind
        ]

    def to_verify(self) -> list[HostPlan]:
        return [each for each in self.going() if each.changes or each.ran or each.unready]

    def probe(self, host: Host) -> Probe:
        """Returns the most recent probe of the host."""
        return self.fresh_probes.get(host.name) or self.survey.probe(host)

    def done(self, host: Host, change: str) -> None:
        self.outcome.hosts[host.name].changes.append(change)
        self.run.journal.write(host.name, change)

    def fail(self, host: Host, error: str) -> None:
        self.outcome.hosts[host.name].error = self.run.journal.scrub(error)
        self.run.journal.write(host.name, error)

    @contextlib.contextmanager
    def failing_only(self, host: Host) -> Iterator[None]:
        """Inside this context, a `Failed` error is recorded as this host's failure, and the other hosts continue."""
        self.run.check_running()
        try:
            yield
        except Failed as error:
            self.fail(host, error.detail_for(host.name))
