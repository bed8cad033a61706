"""The plan of `upgrade`: the nodes that it takes out of service, and what it does to each. planner.py makes it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from bootstrap.addons.plan.addon_nodes import DRIVER_PODS, GPU_SHARING
from bootstrap.cluster.plan.role_work import ROLES, role_order
from bootstrap.cluster.plan.types import HostPlan
from bootstrap.errors import Problem, Refused, grouped
from bootstrap.model import Host
from bootstrap.state import passthrough
from bootstrap.state.rollout_record import Record

KUBERNETES_UPGRADE = "kubernetes_upgrade"
DRIVER_PARTS = {
    "nvidia_driver",
    "nvidia_fabric_manager",
    "nvidia_toolkit",
    "nvidia_mig",
    "nvidia_dcgm",
    DRIVER_PODS,
    GPU_SHARING,
}


@dataclass(frozen=True)
class NodeUpgrade:
    plan: HostPlan
    # Maps each part of the upgrade to the reasons for it, in the order in which the parts run. A part is a role, or
    # another step such as renewing certificates.
    parts: dict[str, list[str]]
    # The node's record from an earlier rollout that did not finish with it.
    earlier: Record | None
    # Descriptions of what a rollback cannot restore.
    lasting: list[str]
    rollback: bool = True
    is_load_gated: bool = False

    @property
    def host(self) -> Host:
        return self.plan.host

    @property
    def roles(self) -> list[str]:
        runnable = {KUBERNETES_UPGRADE, *role_order(self.host)}
        roles = [part for part in self.parts if part in runnable]
        return passthrough.runnable(roles, self.plan.variables["gpu_workload"])

    @property
    def site_roles(self) -> list[str]:
        return site_roles_among(self.parts, self.host)

    @property
    def changes(self) -> list[str]:
        return [f"{part}: {'; '.join(reasons)}" for part, reasons in self.parts.items()] or [
            "gate it and return it"
        ]

    @property
    def is_reversible(self) -> bool:
        return (
            self.rollback
            and bool(self.roles)
            and KUBERNETES_UPGRADE not in self.parts
            and not self.site_roles
        )

    @property
    def reboots(self) -> bool:
        return not self.plan.rebooting_roles.isdisjoint(self.parts)

    @property
    def needs_gpus_released(self) -> bool:
        return bool(set(self.parts) & {*DRIVER_PARTS, "rdma"} & ROLES.keys())


@dataclass(frozen=True)
class UpgradePlan:
    nodes: dict[str, NodeUpgrade] = field(default_factory=dict)
    set_aside: dict[str, Problem] = field(default_factory=dict)
    # Maps each host name to the changes that this run leaves pending.
    left: dict[str, list[str]] = field(default_factory=dict)
    # The names of the nodes whose records are to be deleted: stuck nodes that someone has since uncordoned, and nodes
    # that are no longer in the cluster or the inventory.
    forget: list[str] = field(default_factory=list)
    # The nodes that a killed upgrade left out of service, and that this run cannot finish. They are marked as stuck.
    lost: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    etcd_members: int = 0

    @property
    def needs_snapshot(self) -> bool:
        touches_control_plane = any(node.host.control_plane for node in self.nodes.values())
        return self.upgrades_kubernetes or (touches_control_plane and self.etcd_members < 3)

    def without_part(self, part: str, except_on: Collection[str]) -> "UpgradePlan":
        """Returns the plan with `part` dropped from every node that is not in `except_on`.

        A node that then has nothing left that needs a drain is dropped too. A node that an earlier run began is kept
        as it is.
        """
        nodes = {}
        for name, node in self.nodes.items():
            parts = {each: reasons for each, reasons in node.parts.items() if each != part}
            if node.earlier or node.host.node_name in except_on:
                nodes[name] = node
            elif parts.keys() - node.plan.roles.keys():
                nodes[name] = replace(node, parts=parts)
        return replace(self, nodes=nodes)

    def without_hosts(self, problems: Mapping[str, Problem]) -> "UpgradePlan":
        """Returns the plan without the hosts in `problems`. Raises `Refused` if the others must not go without them."""
        dropped = [node for name, node in self.nodes.items() if name in problems]
        if behind := [n.host.name for n in dropped if n.host.control_plane and KUBERNETES_UPGRADE in n.parts]:
            found = (
                "Kubernetes is upgraded only when every control plane has its packages. No node was drained."
            )
            raise Refused(Problem(found), *grouped(problems[name] for name in behind))
        # No run works on these any more. Unless they are marked as stuck, their records would block other commands.
        lost = [node.host.node_name for node in dropped if node.earlier and not node.earlier.is_stuck]
        nodes = {name: node for name, node in self.nodes.items() if name not in problems}
        return replace(self, nodes=nodes, lost=[*self.lost, *lost])

    @property
    def upgrades_kubernetes(self) -> bool:
        return any(
            KUBERNETES_UPGRADE in node.parts and node.host.control_plane for node in self.nodes.values()
        )


def site_roles_among(parts: Collection[str], host: Host) -> list[str]:
    return [role.name for role in host.site_roles if role.name in parts]
