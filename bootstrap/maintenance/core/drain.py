"""What draining a node would do to what runs on it."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bootstrap.errors import name_hosts
from bootstrap.host.api.workloads import Pod
from bootstrap.host.gpu.gpu_state import GpuUser


@dataclass(frozen=True)
class DrainPolicy:
    wait_for_jobs: float = 0
    evict_jobs: bool = False
    # Evict pods that no controller would bring back.
    force: bool = False
    # For a disruption budget that might still come to allow the eviction.
    timeout: float = 120


def pod_names(pods: Sequence[Pod]) -> str:
    return name_hosts([f"{pod['namespace']}/{pod['name']}" for pod in pods], most=5)


def _is_guarded(pod: Pod) -> bool:
    """Whether its disruption budgets would make the API refuse to evict it now."""
    budgets = pod["budgets"]
    return not pod["terminating"] and (len(budgets) > 1 or any(not budget["allows"] for budget in budgets))


class Occupants:
    def __init__(self, pods: Sequence[Pod], gpu_users: Sequence[GpuUser]) -> None:
        using_gpus = {user["pod"] for user in gpu_users}
        self.evicted = [pod for pod in pods if not pod["stays"]]
        self.jobs = [pod for pod in self.evicted if pod["gpus"] or pod["uid"] in using_gpus]
        self.gpu_daemons = [
            pod for pod in pods if pod["daemon_set"] and (pod["gpus"] or pod["uid"] in using_gpus)
        ]
        self.outsiders = [user["process"] for user in gpu_users if not user["pod"]]

    def newcomers(self, first_seen: Collection[str]) -> list[Pod]:
        """The pods that got past the cordon after the drain began, when it saw the UIDs in `first_seen`.

        Evicting one would only bring the next. Its owner does not matter: each pod of a CronJob has another.
        """
        return [pod for pod in self.evicted if pod["passes_cordon"] and pod["uid"] not in first_seen]

    def without(self, pods: Sequence[Pod]) -> "Occupants":
        rest = copy.copy(self)
        rest.evicted = [pod for pod in self.evicted if pod not in pods]
        rest.jobs = [pod for pod in self.jobs if pod not in pods]
        return rest

    @property
    def busy_with(self) -> str:
        pods = f"GPU pods {pod_names(self.jobs)}" if self.jobs else ""
        others = (
            f"GPU processes outside Kubernetes: {name_hosts(self.outsiders, most=5)}"
            if self.outsiders
            else ""
        )
        return " and ".join(filter(None, (pods, others)))

    def job_blocker(self, policy: DrainPolicy) -> str:
        """What keeps the node in service once the wait for jobs is over."""
        if self.outsiders:
            return f"It is busy with {self.busy_with}. Those are never killed: end them, and run this again."
        if self.jobs and not policy.evict_jobs:
            return f"It is busy with {self.busy_with}. Pass --wait-for-jobs DURATION or --evict-jobs."
        return ""

    def lasting_blocker(self, policy: DrainPolicy) -> str:
        """What no waiting would clear. Nothing is evicted from such a node."""
        present = [pod for pod in self.evicted if not pod["terminating"]]
        for pod in present:
            lasting = [budget for budget in pod["budgets"] if not budget["managed"]]
            if len(lasting) > 1:
                return f"{pod_names([pod])} is under several disruption budgets, which the API refuses. Keep one."
            for budget in lasting:
                if budget["never_allows"] and pod["ready"]:
                    return (
                        f"The disruption budget {pod['namespace']}/{budget['name']} never lets "
                        f"{pod_names([pod])} go. Add a replica, or relax the budget."
                    )
        unmanaged = [pod for pod in present if not pod["owner"] and pod not in self.jobs]
        if unmanaged and not policy.force:
            return f"Nothing would bring back {pod_names(unmanaged)}. Move that, or pass --force to evict it."
        return ""

    def to_evict(self) -> list[Pod]:
        """The cluster's own services, such as DNS, have no budget; they go one replica at a time."""
        leaving = {pod["owner"] for pod in self.evicted if pod["terminating"]}
        chosen = []
        others = [pod for pod in self.evicted if pod not in self.jobs]
        # Jobs go last, so that none is ended for a drain that then fails. Those that may be refused lead them.
        for pod in others or list(filter(_is_guarded, self.jobs)) or self.jobs:
            if not pod["terminating"] and not (pod["namespace"] == "kube-system" and pod["owner"] in leaving):
                chosen.append(pod)
                leaving.add(pod["owner"])
        return chosen

    def preview(self, policy: DrainPolicy) -> list[str]:
        others = [pod for pod in self.evicted if pod not in self.jobs]
        tight = sorted(
            {f"{p['namespace']}/{b['name']}" for p in self.evicted for b in p["budgets"] if not b["allows"]}
        )
        waits = policy.wait_for_jobs and self.busy_with
        blocker = self.lasting_blocker(policy) or ("" if waits else self.job_blocker(policy))
        lines = [
            f"waits up to {policy.wait_for_jobs:.0f} s for {self.busy_with}" if waits else "",
            f"evicts GPU jobs {pod_names(self.jobs)}" if self.jobs and policy.evict_jobs else "",
            f"evicts {pod_names(others)}" if others else "",
            f"would be set aside: {blocker}" if blocker else "",
            f"must wait for the disruption budget {', '.join(tight)}" if tight and not blocker else "",
        ]
        return list(filter(None, lines))
