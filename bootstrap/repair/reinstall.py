"""The last step of the ladder: reinstalls one drained worker with the code of `reimage`."""

import contextlib
from dataclasses import replace

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.run_lock import RunLock
from bootstrap.errors import Refused
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.results import Result
from bootstrap.maintenance.store import RolloutNode
from bootstrap.offline.check import checked_bundle
from bootstrap.os_install.media.install_media import InstallMedia
from bootstrap.reimage.change import ReimageChange
from bootstrap.reimage.guards import Guards
from bootstrap.reimage.plan import reimage_checks
from bootstrap.reimage.plan.reimage_types import NodeReimage, ReimageOptions, ReimagePlan
from bootstrap.run import Run
from bootstrap.state.rollout_steps import Step
from bootstrap.state.survey import Survey


class Reinstall:
    def __init__(self, run: Run, api: ControlPlanes, policy: DrainPolicy, node: RolloutNode) -> None:
        """Runs the preflight checks of `reimage`. Raises `Refused` if they fail, or a local volume would be erased."""
        self._node = node
        host, options = node.host, ReimageOptions()
        survey = Survey(replace(run.inventory, selected=frozenset([host.name])), run.look().observation)
        if not survey.view:
            raise Refused("No control plane's API is ready.")
        if not node.record.reimage.stage and (absence := survey.observation.absent.get(host.name)):
            raise Refused(absence.problem)
        planned = NodeReimage(host, node.record, is_dead=host.name not in survey.probes, is_out=True)
        if problems := list(reimage_checks.host_problems(survey, planned, options)):
            raise Refused(*problems)
        bundle = checked_bundle(run.inventory, survey)
        with contextlib.ExitStack() as cleanup:
            media = cleanup.enter_context(InstallMedia(run.inventory, run.fleet.ssh, bundle))
            guards = Guards(run, survey, api, media, erase_volumes=False)
            guards.prepare({host.name: planned}, 1)
            # ReimageChange needs a RunLock, but a repair holds only a Lease. So it gets a lock that covers no hosts.
            no_lock = RunLock(run.fleet, [], 0, run.command, run.stop.set)
            plan = ReimagePlan({host.name: planned})
            self._change = ReimageChange(run, survey, api, no_lock, plan, guards, media, options, policy)
            cleanup.callback(self._change.close)
            self._cleanup = cleanup.pop_all()

    def advance(self) -> Result:
        """Call this again for as long as it returns `Waiting`."""
        node, change = self._node, self._change
        waiting_for_ceph = None if node.record.reimage.stage else change.before_drain(node)
        return waiting_for_ceph or change.after_drain(node) or change.apply([node])[node.name]

    def check(self) -> Result:
        """Runs the gate of `reimage`, which also checks the mounts and gives the Node its taints back."""
        return self._change.check(self._node, Step.GATE)

    def close(self) -> None:
        self._cleanup.close()
