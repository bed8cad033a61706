"""Moves work off a node and allows it back: cordon, wait for jobs, drain, uncordon."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.session import Unreachable
from bootstrap.errors import Problem
from bootstrap.host.api import cluster_view, node_edits, workloads
from bootstrap.host.gpu import device_users, gpu_state
from bootstrap.host.gpu.gpu_state import GpuUser
from bootstrap.maintenance.core import rollout_rules
from bootstrap.maintenance.core.drain import DrainPolicy, Occupants, pod_names
from bootstrap.maintenance.core.results import Failure, Result, Waiting
from bootstrap.maintenance.store import RolloutNode
from bootstrap.model import Host
from bootstrap.run import Run
from bootstrap.state import gpu
from bootstrap.state.share import Share
from bootstrap.state.survey import UNVERIFIED, Survey

# How long a pod may outlast its grace period before the drain gives up on it.
BEYOND_GRACE_SECONDS = 90
# For this long after a drain begins, the last ready replica of a kube-system service is not evicted, so that another
# replica can become ready.
_SERVICE_SECONDS = 30


class Scheduler(Protocol):
    def jobs(self, hosts: Sequence[Host]) -> Mapping[str, frozenset[str]]:
        """Maps each host name to the names of the GPU jobs on that host."""

    def too_many_absent(self, most: Share, taken: Collection[str], changed: Collection[str]) -> list[Problem]:
        """Returns problems if more than `most` workers are out of service, not counting the rollout's `taken` ones.

        `changed` names the hosts that this run has changed. They no longer count as unreachable, even if they were
        when the run began.
        """

    def is_cordoned(self, host: Host) -> bool: ...

    def has_skip_label(self, host: Host) -> bool: ...

    def takes_work(self, host: Host) -> bool:
        """Whether the host has a Node that has been admitted and is not cordoned."""

    def set_cordon(self, host: Host, cordoned: bool) -> None: ...

    def wait_for_jobs(self, node: RolloutNode) -> Result: ...

    def drain(self, node: RolloutNode) -> Result: ...


def occupants(survey: Survey, api: ControlPlanes, hosts: Collection[Host]) -> dict[str, Occupants]:
    """Maps each host name to its current pods and the GPU processes in the survey. Logs in to no worker."""
    pods = api.call(workloads.pods, [host.node_name for host in hosts]) if hosts else {}
    return {
        host.name: Occupants(
            pods[host.node_name], gpu.users(probe) if (probe := survey.probes.get(host.name)) else []
        )
        for host in hosts
    }


class KubernetesScheduler:
    def __init__(self, run: Run, survey: Survey, api: ControlPlanes, policy: DrainPolicy) -> None:
        self._run = run
        self._survey = survey
        self._api = api
        self._policy = policy
        # Maps the name of each host that is being drained to the UIDs of the pods that it had when the drain began.
        self._first_seen: dict[str, set[str]] = {}

    def jobs(self, hosts: Sequence[Host]) -> dict[str, frozenset[str]]:
        # GPU processes outside Kubernetes count as one job, named after their host.
        return {
            name: frozenset([*(pod["job"] for pod in present.jobs), *([name] if present.outsiders else [])])
            for name, present in occupants(self._survey, self._api, hosts).items()
        }

    def too_many_absent(self, most: Share, taken: Collection[str], changed: Collection[str]) -> list[Problem]:
        unreachable = self._survey.observation.absent.keys() - set(changed)
        nodes = self._api.call(cluster_view.nodes)
        return rollout_rules.too_many_absent(
            self._run.inventory, nodes, unreachable, taken, most, self._survey.rollout_records
        )

    def is_cordoned(self, host: Host) -> bool:
        node = self._api.call(cluster_view.node_if_any, host.node_name)
        return bool(node and node["cordoned"])

    def has_skip_label(self, host: Host) -> bool:
        node = self._api.call(cluster_view.node_if_any, host.node_name)
        return bool(node and rollout_rules.is_skipped(node))

    def takes_work(self, host: Host) -> bool:
        node = self._api.call(cluster_view.node_if_any, host.node_name)
        return bool(node and not node["cordoned"] and UNVERIFIED not in node["taints"])

    def set_cordon(self, host: Host, cordoned: bool) -> None:
        self._api.call(node_edits.set_cordon, host.node_name, cordoned)

    def _device_users(self, host: Host) -> list[GpuUser]:
        """Returns the processes that now use the host's GPUs without NVIDIA's driver."""
        probe = self._survey.probes.get(host.name)
        if probe and gpu.works_without_nvidia_driver(probe):
            return self._run.fleet.call(host, 60, device_users.by_pod)
        return []

    def look(self, host: Host) -> Occupants | Failure:
        """The host's pods and GPU processes as they are now."""
        pods = self._api.call(workloads.pods, [host.node_name])[host.node_name]
        probe = self._survey.probes.get(host.name)
        try:
            users = self._run.fleet.call(host, 60, gpu_state.users_by_pod) if probe and probe["gpu"] else []
            users += self._device_users(host)
        except Unreachable as error:
            return Failure(error.detail)
        return Occupants(pods, users)

    def wait_for_jobs(self, node: RolloutNode) -> Result:
        present = self.look(node.host)
        return present if isinstance(present, Failure) else self._wait(node, present)

    def _wait(self, node: RolloutNode, present: Occupants) -> Result:
        if blocker := present.lasting_blocker(self._policy):
            return Failure(blocker)
        if present.busy_with and node.waited("jobs") < self._policy.wait_for_jobs:
            return Waiting(f"It waits for {present.busy_with}.")
        blocker = present.job_blocker(self._policy)
        return Failure(blocker) if blocker else None

    def drain(self, node: RolloutNode) -> Result:
        """Makes one attempt to drain the node. Call this again for as long as it returns `Waiting`."""
        present = self.look(node.host)
        return present if isinstance(present, Failure) else self._drain(node, present)

    def _drain(self, node: RolloutNode, present: Occupants) -> Result:
        host = node.host
        if host.name not in self._first_seen:
            self._first_seen[host.name] = {pod["uid"] for pod in present.evicted}
            node.start_afresh()
        newcomers = present.newcomers(self._first_seen[host.name])
        # A job may have started since the wait for jobs, because a cordon does not stop a pod that sets nodeName.
        if blocker := present.job_blocker(self._policy):
            result: Result = Failure(blocker)
        elif new_jobs := [pod for pod in newcomers if pod in present.jobs]:
            result = Failure(
                f"It is busy with GPU pods {pod_names(new_jobs)}, which started in spite of the cordon. "
                "Stop whatever creates those pods, and run this again."
            )
        else:
            result = self._evict(node, present.without(newcomers))
        if not isinstance(result, Waiting):
            del self._first_seen[host.name]
        if result is None and newcomers:
            note = f"The drain leaves {pod_names(newcomers)}, which started in spite of the cordon."
            self._run.journal.write(host.name, note)
        return result

    def _evict(self, node: RolloutNode, occupants: Occupants) -> Result:
        if not occupants.evicted:
            return None
        spare_services = node.waited("drain") < _SERVICE_SECONDS
        if refusals := self._api.call(workloads.evict, occupants.to_evict(), spare_services):
            if node.waited(f"eviction of {len(occupants.evicted)}") > self._policy.timeout:
                return Failure(
                    f"It cannot evict {refusals[0].rstrip('.')}. Fix that, or raise --drain-timeout."
                )
            return Waiting(f"It waits to evict {refusals[0].rstrip('.')}.")
        grace = max(pod["grace_seconds"] for pod in occupants.evicted)
        time_to_end = grace + BEYOND_GRACE_SECONDS * node.host.timeout_factor
        if node.waited(f"end of {len(occupants.evicted)}") > time_to_end:
            return Failure(
                f"{pod_names(occupants.evicted)} did not end. Look for a finalizer or a hung process."
            )
        if node.waited("drain") > self._policy.timeout + 10 * time_to_end:
            return Failure(
                f"New pods keep starting on it, such as {pod_names(occupants.evicted)}. "
                "Check whether something has uncordoned it."
            )
        return Waiting(f"It waits for {pod_names(occupants.evicted)} to end.")
