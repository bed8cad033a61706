"""The plan: what is shown to the operator, and then carried out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from bootstrap.errors import Problem, Refused
from bootstrap.host.etcd import Member
from bootstrap.host.node_edits import NodeEdit
from bootstrap.model import Host
from bootstrap.plan.addon_plan import AddonPlan
from bootstrap.plan.parts import Parts

# Pending like a role, though none does it.
CERTIFICATES = "certificates"
INHERITANCE = "restore the labels, annotations and taints of its former Node"


@dataclass(frozen=True)
class Share:
    """A count, or a percentage that is rounded down to no less than one."""

    amount: int
    percent: bool = False

    @classmethod
    def parse(cls, text: str, flag: str) -> "Share":
        number = text.strip().removesuffix("%").strip()
        if not number.isdecimal() or ("%" in text and int(number) > 100):
            raise Refused(f"{flag} is {text!r}; it needs a count such as 2 or a percentage such as 10%.")
        return cls(int(number), "%" in text)

    def of(self, total: int) -> int:
        return max(1, total * self.amount // 100) if self.percent and self.amount else self.amount


@dataclass(frozen=True)
class PlanOptions:
    max_absent: Share = Share(10, percent=True)
    adopt: bool = False
    # The command whose rollout this is for. Nodes that any other has out of service are left alone.
    for_rollout: str = ""
    # Without this, add-ons are neither checked nor touched.
    addons: bool = False
    remove_addons: tuple[str, ...] = ()
    # The hosts whose present GPUs, NVLinks and ports replace those that their nodes remember.
    accept_hardware: tuple[str, ...] = ()


@dataclass
class HostPlan:
    host: Host
    # Why nothing is done to this host now.
    set_aside: Problem | None = None
    variables: Mapping[str, Any] = field(default_factory=dict, repr=False)
    adopt: bool = False
    start_units: list[str] = field(default_factory=list)
    # Each of these maps a role to its reasons.
    roles: dict[str, list[str]] = field(default_factory=dict)
    held_back: dict[str, list[str]] = field(default_factory=dict)
    # Those that an earlier pass of this run left unverified.
    ran: list[str] = field(default_factory=list)
    # Roles that might disturb the node. Check mode has to tell before they can be placed.
    to_rehearse: list[str] = field(default_factory=list)
    # The roles whose packages have to be checked against fresh indexes first.
    needs_packages: list[str] = field(default_factory=list)
    installs_together: list[str] = field(default_factory=list)
    version_change: str = ""
    enters_by: Literal["", "init", "join"] = ""
    erases_attempt: bool = False
    stale_members: list[Member] = field(default_factory=list)
    stale_node: bool = False
    # Its new Node gets the labels, annotations and taints of the one that was deleted.
    inherits_marks: bool = False
    register: bool = False
    # The node takes no work yet, and will once it has been seen to be healthy.
    admit: bool = False
    # A pod has to start on it and reach DNS: it is not verified yet, or has failed to run pods since.
    checks_pods: bool = False
    unready: bool = False
    node_edit: NodeEdit = field(default_factory=NodeEdit)
    node_changes: list[str] = field(default_factory=list)
    # What its node was admitted with. None if it is new, or if the operator accepts a change.
    admitted_parts: Parts | None = None
    # What it lacks of those, and of the GPUs and ports that the inventory states.
    shortfalls: list[str] = field(default_factory=list)
    # Set on one GPU host, if the cluster lacks it.
    adds_runtime_class: bool = False

    @property
    def changes(self) -> list[str]:
        entering = {"init": "start a new cluster", "join": "join the cluster", "": ""}[self.enters_by]
        steps = [
            "adopt the node as it is" if self.adopt else "",
            *(f"start {unit}" for unit in self.start_units),
            *(f"remove its stale etcd member {int(member['id']):x}" for member in self.stale_members),
            "erase what its unfinished attempt left" if self.erases_attempt else "",
            "delete its stale Node" if self.stale_node else "",
            *(f"{role}: {'; '.join(reasons)}" for role, reasons in self.roles.items()),
            entering,
            "restart the kubelet to register its deleted Node" if self.register else "",
            *self.node_changes,
            INHERITANCE if self.inherits_marks else "",
            "create RuntimeClass nvidia" if self.adds_runtime_class else "",
            self.verification,
        ]
        return list(filter(None, steps))

    @property
    def verification(self) -> str:
        if self.admit:
            return "verify the node and let it take work"
        return "test that a pod starts on it and reaches DNS" if self.checks_pods else ""

    @property
    def pending(self) -> list[str]:
        held = [f"{role}: {'; '.join(reasons)}" for role, reasons in self.held_back.items()]
        return [self.version_change, *held] if self.version_change else held


@dataclass
class Plan:
    hosts: dict[str, HostPlan]
    # The control planes whose API is ready.
    serving: list[Host]
    # Why an existing cluster's API cannot be used. The plan then only mends control planes.
    api_down: list[Problem] = field(default_factory=list)
    revoke_tokens: bool = False
    warnings: list[str] = field(default_factory=list)
    # By host, those of the warnings that have to be looked at again once it has been changed.
    hardware_warnings: dict[str, list[str]] = field(default_factory=dict)
    addons: dict[str, AddonPlan] = field(default_factory=dict)

    @property
    def has_changes(self) -> bool:
        changes_addons = any(addon.changes for addon in self.addons.values())
        return self.revoke_tokens or changes_addons or any(host.changes for host in self.hosts.values())
