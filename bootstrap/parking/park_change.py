"""What parking does to each node: mark the drained node, shut it down, and wait until its BMC says that it is off."""

import contextlib
import time
from collections.abc import Mapping, Sequence

from bootstrap.adapters.bmc import open_bmc
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.session import Unreachable
from bootstrap.errors import Failed
from bootstrap.health import readiness
from bootstrap.host import lock
from bootstrap.host.api import cluster_view, demand, node_edits
from bootstrap.host.api.cluster_view import Node
from bootstrap.host.api.local_volumes import LocalVolume
from bootstrap.host.os import reboot
from bootstrap.host.probe import Probe
from bootstrap.maintenance import stored_data
from bootstrap.maintenance.bmc_guard import check_bmcs
from bootstrap.maintenance.change import Change
from bootstrap.maintenance.core.results import Failure, Result, Waiting
from bootstrap.maintenance.gate import Candidate, Gate
from bootstrap.maintenance.store import RolloutNode
from bootstrap.model import Host
from bootstrap.parking import hand_over
from bootstrap.parking.scheduler import IdleScheduler, ParkingScheduler
from bootstrap.repair.host_looks import HostLooks
from bootstrap.repair.restarts import Restarts
from bootstrap.run import Run
from bootstrap.state import parked
from bootstrap.state.rollout_steps import Step
from bootstrap.state.survey import UNVERIFIED, Survey

# Each question to a BMC needs a login, so a BMC is asked at most this often while its host shuts down.
_BMC_SECONDS = 3
# An idle node that gets no place in the shared budget within this time is uncordoned, since work may have arrived.
_BUDGET_SECONDS = 60
_SHUTTING_DOWN = Waiting("It waits for its BMC to confirm that it is off.")


def volumes_in_use(volumes: Sequence[LocalVolume]) -> list[LocalVolume]:
    """Returns the volumes whose data would be out of reach while their node is off."""
    return [volume for volume in volumes if volume["is_pinned"] and (volume["claim"] or volume["keeper"])]


def _reason_to_stay_on(host: Host, probe: Probe, node: Node) -> str | None:
    if parked.is_parked(node):
        return "It is parked already."
    if UNVERIFIED in node["taints"]:
        return "It has not been admitted to the cluster. Run `bootstrap cluster`."
    return readiness.node_fault(host, node)


class ParkChange(Change):
    changes_nodes_together = False

    def __init__(self, run: Run, survey: Survey, api: ControlPlanes, scheduler: ParkingScheduler) -> None:
        """With an `IdleScheduler`, a node is parked only if it has no work and nobody has cordoned it."""
        self._run, self._survey, self._api, self._scheduler = run, survey, api, scheduler
        self._looks = HostLooks(run, api)
        self._only_if_idle = isinstance(scheduler, IdleScheduler)
        self._restarts = Restarts(run, api)
        # Maps the name of each host that has been told to shut down to the time when its BMC is next asked.
        self._shutting_down: dict[str, float] = {}

    def etcd_obstacle(self, node: RolloutNode) -> str:
        return "A control plane is never parked."

    def before_cordon(self, node: RolloutNode) -> Failure | None:
        if node.record.state.touched:
            return None
        if self._only_if_idle:
            if node.record.foreign_cordon:
                return Failure("Someone has cordoned it.")
            if isinstance(present := self._scheduler.look(node.host), Failure):
                return present
        survey = self._looks.look(self._survey, [node.host], all_nodes=True)
        if not survey.node(node.host):
            return Failure("Its Node cannot be read. Check `bootstrap status`.")
        return (
            self._other_run()
            or self._local_volumes(survey, node.host)
            or Gate(self._run, self._api).take_baseline(node, _reason_to_stay_on)
            or self._bmc_obstacle(survey, node.host)
        )

    def runs_pods(self, node: RolloutNode) -> bool:
        """Whether the node needs a drain. False if an earlier run has drained it, and it is down or going down."""
        return not node.record.state.touched or self._is_running(node.host)

    def before_drain(self, node: RolloutNode) -> Result:
        is_late = not node.record.state.touched and node.waited("a place in the budget") > _BUDGET_SECONDS
        return (
            Failure("Other runs are using the maintenance budget.")
            if self._only_if_idle and is_late
            else None
        )

    def after_drain(self, node: RolloutNode) -> Result:
        return None if node.record.state.touched else self._other_run()

    def apply(self, nodes: Sequence[RolloutNode]) -> Mapping[str, Result]:
        return {node.name: self._switch_off(node) for node in nodes}

    def undo(self, nodes: Sequence[RolloutNode]) -> Mapping[str, Result]:
        for node in nodes:
            self._api.call(node_edits.edit, node.host.node_name, parked.UNMARK)
        return dict.fromkeys(node.name for node in nodes)

    def check(self, node: RolloutNode, step: Step) -> Result:
        """Runs the gate only on a node that has not shut down, and so is to go back into service."""
        if step is Step.GATE:
            return None
        return Gate(self._run, self._api).check(Candidate(node, self._survey.address(node.host), ()), step)[0]

    def stays_cordoned(self, node: RolloutNode) -> bool:
        return node.record.state.touched and not node.record.state.failure

    def finish(self, node: RolloutNode) -> None:
        self._shutting_down.pop(node.name, None)
        if node.record.is_stuck:
            hand_over.to_repair(self._run, self._api, node, "did not park")

    def _other_run(self) -> Failure | None:
        """Returns a failure while a run holds the cluster's lock. That run's plan counts on this node being on."""
        holder = self._api.call(lock.read)
        if not holder or holder["seconds_left"] <= 0:
            return None
        return Failure(f"No node is parked during {holder['description']}. Try again when that has ended.")

    def _local_volumes(self, survey: Survey, host: Host) -> Failure | None:
        if volumes := volumes_in_use(stored_data.on_hosts(survey, self._api, [host])[host.name]):
            return Failure(
                f"It holds the local volumes {stored_data.names(volumes)}. Move or delete them first."
            )
        return None

    def _bmc_obstacle(self, survey: Survey, host: Host) -> Failure | None:
        """Returns a failure unless the host's own BMC answers. Nothing else could switch the host on again."""
        if problems := check_bmcs(self._run, survey, [host]):
            return Failure(" ".join(problem.detail for problem in problems))
        return None

    def _is_running(self, host: Host) -> bool:
        boot = self._restarts.boot(host)
        return bool(boot and boot["is_complete"])

    def _switch_off(self, node: RolloutNode) -> Result:
        host = node.host
        if host.name not in self._shutting_down and (failure := self._begin_shutdown(node)):
            return failure
        is_late = node.waited("its shutdown") > host.settings["reboot_timeout"]
        if time.monotonic() < self._shutting_down[host.name] and not is_late:
            return _SHUTTING_DOWN
        self._shutting_down[host.name] = time.monotonic() + _BMC_SECONDS
        try:
            with open_bmc(host) as bmc:
                is_off = bmc.power() == "off"
            if is_off:
                self._run.journal.write(host.name, "its BMC confirms that it is off")
                return None
            return self._end_hung_shutdown(host) if is_late else _SHUTTING_DOWN
        except Failed as error:
            self._run.check_running()
            return Failure(error.detail) if is_late else _SHUTTING_DOWN

    def _begin_shutdown(self, node: RolloutNode) -> Failure | None:
        host, baseline = node.host, node.record.baseline
        in_cluster = self._api.call(cluster_view.node_if_any, host.node_name)
        if not in_cluster:
            return Failure("Its Node has been deleted. Run `bootstrap cluster`.")
        # The mark comes first, so that the node never looks dead. A resumed run keeps the earlier run's record, since
        # the Node may have lost its GPUs by now.
        if not (parked.is_parked(in_cluster) and not parked.was_switched_on(in_cluster)):
            record = parked.ParkedRecord(
                time.time(),
                in_cluster["boot_id"],
                node.record.foreign_cordon,
                # The GPU errors of this boot are not in the kernel log of the next.
                {**baseline, "xids": []} if baseline else None,
                self._api.call(demand.allocatable, host.node_name),
            )
            self._api.call(node_edits.edit, host.node_name, record.to_edit())
        self._run.check_running()
        try:
            # The shutdown may close the SSH session before the answer arrives, or a killed run may have begun it.
            with contextlib.suppress(Unreachable):
                self._run.fleet.call(host, 60, reboot.power_off)
        except Failed as error:
            if self._is_running(host):
                return Failure(error.detail)
        self._run.fleet.ssh.disconnect(host)
        self._shutting_down[host.name] = 0
        node.start_afresh()
        return None

    def _end_hung_shutdown(self, host: Host) -> Failure | None:
        """Cuts the power of a drained host whose shutdown has hung, as a GPU driver can make it do."""
        survey = self._looks.look(self._survey, [host], all_nodes=True)
        in_cluster = survey.node(host)
        if not in_cluster or in_cluster["reporting"] or self._is_running(host):
            return Failure(
                f"It has not shut down within {host.settings['reboot_timeout']} s. Read its journal."
            )
        if failure := self._bmc_obstacle(survey, host):
            return failure
        with open_bmc(host) as bmc:
            self._run.check_running()
            bmc.power_off()
        self._run.journal.write(host.name, "its shutdown hung, so its BMC has cut the power")
        return None
