"""The steps that any rollout has: taking a node out of service, and giving it back."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.session import Unreachable
from bootstrap.host import gpu_state, node_edits, workloads
from bootstrap.host.node_edits import NodeEdit
from bootstrap.model import Host
from bootstrap.operations.run import Run
from bootstrap.rollout.drain import DrainPolicy, Occupants, pod_names
from bootstrap.rollout.engine import Failure, Result, Waiting

# Keeps the DaemonSets that hold the driver open from coming straight back.
RELEASE_TAINT = "bootstrap/driver-change:NoSchedule"
_BEYOND_GRACE_SECONDS = 90
# For another replica of one of the cluster's own services to become ready.
_SERVICE_SECONDS = 30


@dataclass
class _Drain:
    """One node's drain, from its first look at the pods to its verdict."""

    # The UIDs of the pods at that first look.
    first_seen: set[str]
    _since: dict[str, float] = field(default_factory=dict)

    def waited(self, what: str) -> float:
        return time.monotonic() - self._since.setdefault(what, time.monotonic())


class NodeSteps:
    def __init__(self, run: Run, api: ControlPlanes, policy: DrainPolicy) -> None:
        self._run = run
        self._api = api
        self._policy = policy
        self._since: dict[tuple[str, str], float] = {}
        self._drains: dict[str, _Drain] = {}

    def waited(self, host: Host, what: str) -> float:
        """Seconds since this was first asked."""
        return time.monotonic() - self._since.setdefault((host.name, what), time.monotonic())

    def judge(
        self,
        hosts: Sequence[Host],
        with_gpus: Mapping[str, Any],
        verdict: Callable[[Host, Occupants], Result],
    ) -> dict[str, Result]:
        pods = self._api.call(workloads.pods, [host.node_name for host in hosts])

        def look(host: Host) -> Result:
            try:
                users = self._run.fleet.call(host, 60, gpu_state.users_by_pod) if with_gpus[host.name] else []
            except Unreachable as error:
                return Failure(error.problems[0].detail)
            return verdict(host, Occupants(pods[host.node_name], users))

        return dict(zip((host.name for host in hosts), self._run.fleet.each(hosts, look), strict=True))

    def edit(self, host: Host, change: NodeEdit) -> None:
        self._api.call(node_edits.edit, host.node_name, change)

    def wait_for_jobs(self, host: Host, occupants: Occupants) -> Result:
        if blocker := occupants.lasting_blocker(self._policy):
            return Failure(blocker)
        if occupants.busy_with and self.waited(host, "jobs") < self._policy.wait_for_jobs:
            return Waiting(f"It waits for {occupants.busy_with}.")
        blocker = occupants.job_blocker(self._policy)
        return Failure(blocker) if blocker else None

    def drain(self, host: Host, occupants: Occupants) -> Result:
        """The one drain of `upgrade`, `reimage` and `remove`. Call it again for as long as it is `Waiting`."""
        drain = self._drains.setdefault(host.name, _Drain({pod["uid"] for pod in occupants.evicted}))
        newcomers = occupants.newcomers(drain.first_seen)
        # A job may have arrived since the wait: a cordon does not stop one that names its node.
        blocker = occupants.job_blocker(self._policy)
        result = (
            Failure(blocker)
            if blocker
            else self._evict(drain, occupants.without(newcomers), host.timeout_factor)
        )
        if not isinstance(result, Waiting):
            del self._drains[host.name]
        if result is None and newcomers:
            note = f"The drain leaves {pod_names(newcomers)}, which started in spite of the cordon."
            self._run.journal.write(host.name, note)
        return result

    def _evict(self, drain: _Drain, occupants: Occupants, timeout_factor: int) -> Result:
        if not occupants.evicted:
            return None
        spare_services = drain.waited("drain") < _SERVICE_SECONDS
        if refusals := self._api.call(workloads.evict, occupants.to_evict(), spare_services):
            if drain.waited(f"eviction of {len(occupants.evicted)}") > self._policy.timeout:
                return Failure(
                    f"It cannot evict {refusals[0].rstrip('.')}. Mend that, or raise --drain-timeout."
                )
            return Waiting(f"It waits to evict {refusals[0].rstrip('.')}.")
        grace = max(pod["grace_seconds"] for pod in occupants.evicted)
        time_to_end = grace + _BEYOND_GRACE_SECONDS * timeout_factor
        if drain.waited(f"end of {len(occupants.evicted)}") > time_to_end:
            return Failure(
                f"{pod_names(occupants.evicted)} did not end. Look for a finalizer or a hung process."
            )
        if drain.waited("drain") > self._policy.timeout + 10 * time_to_end:
            return Failure(
                f"New pods keep starting on it, such as {pod_names(occupants.evicted)}. "
                "Check whether something has uncordoned it."
            )
        return Waiting(f"It waits for {pod_names(occupants.evicted)} to end.")

    def release_gpus(self, hosts: Sequence[Host]) -> dict[str, list[str]]:
        """Removes the pods of DaemonSets that use the GPUs, and returns their owners by host.

        One that tolerates every taint comes back at once. The driver role then has to reboot.
        """
        released: dict[str, list[workloads.Pod]] = {}

        def remove(host: Host, occupants: Occupants) -> Result:
            self.edit(host, {"add_taints": [RELEASE_TAINT]})
            self._api.call(workloads.delete, occupants.gpu_daemons)
            released[host.name] = occupants.gpu_daemons
            return None

        self.judge(hosts, {host.name: True for host in hosts}, remove)
        going = {pod["uid"]: pod["grace_seconds"] for pods in released.values() for pod in pods}

        def are_gone() -> bool:
            present = self._api.call(workloads.pods, [host.node_name for host in hosts])
            return not any(pod["uid"] in going for pods in present.values() for pod in pods)

        if going:
            self._run.wait_until(
                are_gone,
                max(going.values()) + _BEYOND_GRACE_SECONDS,
                what="the DaemonSet pods that use GPUs to end",
                hosts=released,
            )
        return {name: [pod["job"] for pod in pods] for name, pods in released.items()}
