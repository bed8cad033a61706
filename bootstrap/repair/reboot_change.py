"""What `reboot` does to each node that the driver takes out of service."""

import time
from collections.abc import Mapping, Sequence

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed
from bootstrap.host.api import cluster_records
from bootstrap.maintenance.change import Change
from bootstrap.maintenance.core.results import Failure, Result
from bootstrap.maintenance.etcd_guard import quorum_obstacle
from bootstrap.maintenance.gate import Candidate, Gate
from bootstrap.maintenance.new_faults import NewFaults
from bootstrap.maintenance.store import RolloutNode
from bootstrap.repair import restarts
from bootstrap.run import Run
from bootstrap.state.rollout_steps import Step
from bootstrap.state.survey import Survey


class RebootChange(Change):
    changes_nodes_together = False

    def __init__(self, run: Run, survey: Survey, api: ControlPlanes) -> None:
        self._survey, self._api = survey, api
        self._gate = Gate(run, api)
        self._new_faults = NewFaults(api)
        self._restarts = restarts.Restarts(run, api)

    def etcd_obstacle(self, node: RolloutNode) -> str:
        return quorum_obstacle(self._survey, self._api, node.host)

    def before_cordon(self, node: RolloutNode) -> Failure | None:
        if node.record.state.touched:
            return None
        boot = self._restarts.boot(node.host)
        node.record.repair.boot_id = boot["id"] if boot else ""
        return self._gate.take_baseline(node) if boot else Failure("It does not answer on SSH.")

    def before_wait(self, node: RolloutNode) -> Result:
        return self._new_faults.reason_to_set_aside(node)

    def runs_pods(self, node: RolloutNode) -> bool:
        """Whether the node needs a drain. False if an earlier run has drained it, and it is now down or rebooted."""
        return not node.record.state.touched or self._restarts.is_in_old_boot(node)

    def apply(self, nodes: Sequence[RolloutNode]) -> Mapping[str, Result]:
        return {node.name: self._reboot(node) for node in nodes}

    def check(self, node: RolloutNode, step: Step) -> Result:
        return self._gate.check(Candidate(node, self._survey.address(node.host), ()), step)[0]

    def finish(self, node: RolloutNode) -> None:
        if node.record.state.step is Step.DONE:
            done = {node.host.node_name: f"{time.time():.0f}"}
            self._api.call(cluster_records.update, cluster_records.REBOOTED, done)

    def _reboot(self, node: RolloutNode) -> Result:
        try:
            return self._restarts.reboot(node)
        except Failed as error:
            return Failure(error.detail)
