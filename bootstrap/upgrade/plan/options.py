"""The options of `upgrade`, and the parts of an upgrade that each value of --only selects."""

from dataclasses import dataclass, field

from bootstrap.addons.plan.addon_nodes import DRIVER_PODS, GPU_SHARING, NETWORK_PODS, SITE_CHARTS
from bootstrap.cluster.plan.role_work import ROLES
from bootstrap.cluster.plan.types import CERTIFICATES, NODE_TAINTS
from bootstrap.errors import Refused
from bootstrap.maintenance.core.idle_order import WhenIdle
from bootstrap.maintenance.core.rollout_rules import Budgets
from bootstrap.upgrade.plan.upgrade_plan import DRIVER_PARTS, KUBERNETES_UPGRADE

# A placeholder in SCOPES for all of a host's site roles, which are the operator's own Ansible roles.
SITE_ROLES = "site roles"
SCOPES = {
    "driver": DRIVER_PARTS,
    "network": {NETWORK_PODS},
    "rdma": {"rdma", "infiniband", "roce"},
    "runtime": {"containerd", "kubernetes_packages", "nvidia_toolkit"},
    "os": {"host_prepare", "os_packages", "kernel_arguments", SITE_ROLES},
    "kubernetes": {
        KUBERNETES_UPGRADE,
        "kubernetes_packages",
        "api_endpoint",
        "control_plane",
        CERTIFICATES,
        NODE_TAINTS,
    },
    "charts": {SITE_CHARTS},
    "certificates": {CERTIFICATES},
}
GATES = ("quick", "load")
AFTER_ROLES = (NETWORK_PODS, DRIVER_PODS, GPU_SHARING, CERTIFICATES, NODE_TAINTS)
_EVERYTHING = (KUBERNETES_UPGRADE, *ROLES, SITE_ROLES, *AFTER_ROLES, SITE_CHARTS)


@dataclass(frozen=True)
class UpgradeOptions:
    only: tuple[str, ...] = ()
    budgets: Budgets = field(default_factory=Budgets)
    renew_certificates: bool = False
    rollback: bool = True
    gate: str = "quick"
    when_idle: WhenIdle | None = None

    def __post_init__(self) -> None:
        if self.gate not in GATES:
            raise Refused(f"--gate is {self.gate!r}; it takes {' or '.join(GATES)}.")
        if unknown := [name for name in self.only if name not in SCOPES]:
            raise Refused(f"--only is {unknown[0]!r}; it takes {', '.join(SCOPES)}.")

    @property
    def scope(self) -> set[str]:
        return {part for name in self.only for part in SCOPES[name]} if self.only else set(_EVERYTHING)
