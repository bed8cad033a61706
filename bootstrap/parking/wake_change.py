"""What waking does to each parked node: switch it on, wait for its boot, catch up on changes, and run the gate."""

import threading
import time
from collections.abc import Mapping, Sequence

from bootstrap.adapters.bmc import open_bmc
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed
from bootstrap.host.api import cluster_view, node_edits
from bootstrap.maintenance import gpu_daemons
from bootstrap.maintenance.change import Change, for_each
from bootstrap.maintenance.core import gate_rules, rollout_rules
from bootstrap.maintenance.core.results import Failure, Result, Waiting
from bootstrap.maintenance.gate import Candidate, Gate
from bootstrap.maintenance.store import RolloutNode
from bootstrap.parking import hand_over
from bootstrap.parking.catch_up import CatchUp
from bootstrap.parking.plan.stages import WakeStages
from bootstrap.parking.scheduler import ParkingScheduler
from bootstrap.repair.restarts import Restarts
from bootstrap.run import Run
from bootstrap.state import parked
from bootstrap.state.rollout_steps import Step
from bootstrap.state.survey import Survey


class WakeChange(Change):
    def __init__(self, run: Run, survey: Survey, api: ControlPlanes, scheduler: ParkingScheduler) -> None:
        self._run, self._survey, self._api = run, survey, api
        self._restarts = Restarts(run, api)
        self._catch_up = CatchUp(run, survey, api, scheduler)
        self._stages, self._staging = WakeStages(run.inventory.settings["rack_wake_nodes"]), threading.Lock()
        # These three sets hold host names.
        self._switched_on: set[str] = set()
        self._did_not_boot: set[str] = set()
        self._failed_gate: set[str] = set()
        # Maps the name of each host that has woken to the changes that it has caught up on.
        self.caught_up: dict[str, list[str]] = {}

    def etcd_obstacle(self, node: RolloutNode) -> str:
        return ""

    def before_cordon(self, node: RolloutNode) -> Failure | None:
        in_cluster = self._api.call(cluster_view.node_if_any, node.host.node_name)
        if not in_cluster:
            return Failure("Its Node has been deleted. Run `bootstrap power on` and `bootstrap cluster`.")
        if parked.is_parked(in_cluster) and parked.was_switched_on(in_cluster):
            self._switched_on.add(node.name)
        # A node that an earlier run began has its baseline already.
        if node.record.baseline:
            return None
        if not parked.is_parked(in_cluster):
            return Failure("It is not parked any more.")
        stored = parked.ParkedRecord.of(in_cluster)
        node.record.baseline = stored.baseline or gate_rules.blank_baseline(in_cluster)
        node.record.foreign_cordon = stored.foreign_cordon
        return None

    def before_wait(self, node: RolloutNode) -> Result:
        host = node.host
        if host.name not in self._switched_on and (result := self._switch_on(node)):
            return result
        if self._is_ready(node):
            return None
        if node.waited("its boot") <= host.settings["reboot_timeout"]:
            return Waiting("It waits for the host to boot.")
        # A host that answers goes on, because its changes may be what makes its node Ready. The gate then decides.
        if self._restarts.boot(host):
            return None
        self._did_not_boot.add(host.name)
        return Failure(f"It did not boot within {host.settings['reboot_timeout']} s of being switched on.")

    def needs_budget(self, node: RolloutNode) -> bool:
        """False, because a parked node does no work that its change could disturb."""
        return False

    def apply(self, nodes: Sequence[RolloutNode]) -> Mapping[str, Result]:
        return self._catch_up.apply(nodes)

    def undo(self, nodes: Sequence[RolloutNode]) -> Mapping[str, Result]:
        return for_each(self._run, nodes, self._undo)

    def check(self, node: RolloutNode, step: Step) -> Result:
        if change := self._catch_up.change_for(node):
            result = change.check(node, step)
        else:
            candidate = Candidate(node, self._survey.address(node.host), ())
            result = Gate(self._run, self._api).check(candidate, step)[0]
        if isinstance(result, Failure):
            self._failed_gate.add(node.name)
        return result

    def return_obstacle(self, node: RolloutNode) -> Failure | None:
        return Failure(node.record.state.reason) if node.name in self._did_not_boot else None

    def before_return(self, node: RolloutNode) -> None:
        if not node.record.state.touched:
            return
        if change := self._catch_up.change_for(node):
            change.before_return(node)
        else:
            gpu_daemons.let_back(self._api, node.host)
        self._api.call(node_edits.edit, node.host.node_name, parked.UNMARK)

    def stays_cordoned(self, node: RolloutNode) -> bool:
        """True for a node that has not reached the gate. That node is still parked."""
        return not node.record.state.touched

    def finish(self, node: RolloutNode) -> None:
        plan = self._catch_up.plans.get(node.name)
        is_caught_up = node.record.state.step is Step.DONE and plan and plan.parts
        self.caught_up[node.name] = plan.changes if plan and is_caught_up else []
        self._catch_up.forget(node.name)
        for names in (self._switched_on, self._did_not_boot, self._failed_gate):
            names.discard(node.name)
        if node.record.is_stuck:
            hand_over.to_repair(self._run, self._api, node, "did not wake")

    def _switch_on(self, node: RolloutNode) -> Result:
        """Switches the host on once its rack has a turn. A host whose BMC does not answer stays parked."""
        host, has_answered = node.host, False
        with self._staging:
            if not self._stages.take_turn(host.settings["rack"], time.monotonic()):
                return Waiting("It waits for its turn to be switched on in its rack.")
        try:
            with open_bmc(host) as bmc:
                has_answered = bool(bmc.power())
                self._run.check_running()
                bmc.power_on()
        except Failed as error:
            self._run.check_running()
            if has_answered:
                self._did_not_boot.add(host.name)
            return Failure(error.detail)
        self._run.journal.write(host.name, "its BMC has switched it on")
        self._switched_on.add(host.name)
        node.start_afresh()
        return None

    def _is_ready(self, node: RolloutNode) -> bool:
        """Whether the host has finished booting, and its node is Ready in this boot.

        The API is asked first, since each SSH attempt to a host that is still off would block a thread.
        """
        in_cluster = self._api.call(cluster_view.node_if_any, node.host.node_name)
        if not (in_cluster and rollout_rules.is_ready(node.host, in_cluster)):
            return False
        boot = self._restarts.boot(node.host)
        return bool(boot and boot["is_complete"] and boot["id"] == in_cluster["boot_id"])

    def _undo(self, node: RolloutNode) -> Result:
        """A node whose changes could not even begin has nothing to undo. It goes on to the gate as it is."""
        if node.record.upgrade.parts:
            return self._catch_up.undo(node)
        return Failure("It had no changes to roll back.") if node.name in self._failed_gate else None
