"""Reboots a host, or cycles its power, and waits for it to come back. A later run can resume either step.

The caller must first drain the host, unless the host is dead.
"""

import contextlib
from collections.abc import Callable

from bootstrap.adapters.bmc import open_bmc
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.session import Unreachable
from bootstrap.errors import Failed
from bootstrap.host.api import node_edits, workloads
from bootstrap.host.os import reboot
from bootstrap.maintenance.bmc_guard import check_bmcs
from bootstrap.maintenance.core.drain import Occupants
from bootstrap.maintenance.core.results import Failure, Result, Waiting
from bootstrap.maintenance.store import RolloutNode
from bootstrap.model import Host
from bootstrap.run import Run
from bootstrap.state.repair_history import Cure
from bootstrap.state.rollout_record import CureStage
from bootstrap.state.survey import Survey

# With this taint, Kubernetes deletes a node's pods and detaches its volumes without waiting for its kubelet.
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
# The longest wait for a powered-off node's pods and volumes to be released. Kubernetes first has to see the node as
# NotReady, which takes up to a minute. It then deletes such nodes' pods every 20 s.
_RELEASE_SECONDS = 180


class Restarts:
    def __init__(self, run: Run, api: ControlPlanes) -> None:
        self._run, self._api = run, api
        # The hosts that this run has rebooted or power-cycled, and whose next boot it is waiting for.
        self._awaited: set[str] = set()

    def boot(self, host: Host) -> reboot.Boot | None:
        """Returns the host's boot id and whether that boot is complete, or None if the host cannot be asked."""
        try:
            return self._run.fleet.call(host, 30, reboot.current)
        except Failed:
            return None

    def is_in_old_boot(self, node: RolloutNode) -> bool:
        """Whether the host answers and has not restarted since its step began."""
        boot = self.boot(node.host)
        return bool(boot and boot["id"] == node.record.repair.boot_id)

    def is_under_way(self, node: RolloutNode, survey: Survey) -> bool:
        """Whether the node's step is a reboot that has taken effect, or a power cycle that has left the host off.

        Raises `Failed` if only the BMC could tell, and the BMC is silent or is another machine's.
        """
        host, data = node.host, node.record.repair
        if data.cure is Cure.REBOOT:
            boot = self.boot(host)
            return not (boot and boot["id"] == data.boot_id and boot["is_complete"])
        if data.cure is not Cure.POWER_CYCLE or host.name in survey.probes:
            return False
        if problems := check_bmcs(self._run, survey, [host]):
            raise Failed(*problems)
        with open_bmc(host) as bmc:
            return bmc.power() != "on"

    def reboot(self, node: RolloutNode) -> Result:
        """Call this again for as long as it returns `Waiting`. Raises `Failed` if the host refuses."""

        def request() -> None:
            # An unreachable host is no error here. The reboot may close the SSH session before the answer arrives, or a
            # killed run may have started the reboot already.
            with contextlib.suppress(Unreachable):
                self._run.fleet.call(node.host, 60, reboot.request, node.record.repair.boot_id)

        return self._restart(node, request)

    def power_cycle(self, node: RolloutNode) -> Result:
        """Call this again for as long as it returns `Waiting`. Raises `Failed` if the BMC does not obey."""

        def cycle() -> None:
            host, data = node.host, node.record.repair
            if data.stage is CureStage.BEGUN:
                with open_bmc(host) as bmc:
                    self._run.check_running()
                    bmc.power_off()
                self._run.journal.write(host.name, "its BMC confirms that it is off")
                self._release_pods(host)
                data.stage = CureStage.FENCED
                node.save()
            self._api.call(node_edits.edit, host.node_name, {"remove_taints": [OUT_OF_SERVICE]})
            with open_bmc(host) as bmc:
                bmc.power_on()

        return self._restart(node, cycle)

    def take_over(self, host: Host) -> None:
        """Makes `reboot` wait for the reboot that an earlier run has requested, without asking for it again."""
        self._awaited.add(host.name)

    def forget(self, host: Host) -> None:
        self._awaited.discard(host.name)

    def _restart(self, node: RolloutNode, set_off: Callable[[], None]) -> Result:
        host = node.host
        if host.name not in self._awaited:
            self._api.avoid(host)
            self._run.check_running()
            set_off()
            self._run.fleet.ssh.disconnect(host)
            self._awaited.add(host.name)
            node.start_afresh()
        boot, timeout = self.boot(host), host.settings["reboot_timeout"]
        has_restarted = boot and boot["id"] != node.record.repair.boot_id
        is_late = node.waited("its next boot") > timeout
        # Wait until the new boot is complete, or until reboot_timeout. A host that has rebooted by then goes on to the
        # gate, even if a service is still starting.
        if not (is_late or (boot and has_restarted and boot["is_complete"])):
            return Waiting("It waits for the host to boot.")
        self.forget(host)
        self._run.journal.write(host.name, "it has booted" if has_restarted else "it has not booted")
        return None if has_restarted else Failure(f"It did not boot again within {timeout} s.")

    def _release_pods(self, host: Host) -> None:
        """Lets the node's pods start elsewhere. Call this only while the BMC shows the host as off.

        A host that is only cut off from the network would otherwise go on writing to volumes that another node mounts.
        """

        def is_released() -> bool:
            pods = self._api.call(workloads.pods, [host.node_name])[host.node_name]
            has_volumes = self._api.call(workloads.has_attached_volumes, host.node_name)
            return not (Occupants(pods, []).evicted or has_volumes)

        if not is_released():
            self._api.call(node_edits.edit, host.node_name, {"add_taints": [OUT_OF_SERVICE]})
            # The wait has a limit, because a pod that tolerates the taint stays and must not keep the host off.
            self._run.wait_until(
                is_released,
                _RELEASE_SECONDS,
                1,
                what="its pods and volumes to be released",
                hosts=[host.name],
            )
