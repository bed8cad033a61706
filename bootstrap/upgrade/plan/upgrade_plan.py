"""Which nodes `upgrade` takes out of service, and what it does to each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from bootstrap.addons.plan.addon_nodes import DRIVER_PODS, GPU_SHARING, NETWORK_PODS, SITE_CHARTS
from bootstrap.cluster.plan.role_work import BOOT_ROLES, ROLES, role_order
from bootstrap.cluster.plan.types import CERTIFICATES, NODE_TAINTS, HostPlan, Plan
from bootstrap.errors import Problem, Refused, grouped, name_hosts
from bootstrap.host.bundle.bundle_setup import RECEIPT as BUNDLE_RECEIPT
from bootstrap.maintenance.core.idle_order import WhenIdle
from bootstrap.maintenance.core.rollout_rules import (
    SKIP_LABEL,
    Budgets,
    blocked_by_stuck,
    is_skipped,
    is_up,
    left_by_another,
    skip_warning,
    stuck_control_planes,
    too_many_absent,
)
from bootstrap.model import Host
from bootstrap.state import gpu, passthrough
from bootstrap.state.rollout_record import UPGRADE, Record
from bootstrap.state.survey import Survey

KUBERNETES_UPGRADE = "kubernetes_upgrade"
# A placeholder in SCOPES for all of a host's site roles, which are the operator's own Ansible roles.
_SITE_ROLES = "site roles"
SCOPES = {
    "driver": {
        "nvidia_driver",
        "nvidia_fabric_manager",
        "nvidia_toolkit",
        "nvidia_mig",
        "nvidia_dcgm",
        DRIVER_PODS,
        GPU_SHARING,
    },
    "network": {NETWORK_PODS},
    "rdma": {"rdma", "infiniband", "roce"},
    "runtime": {"containerd", "kubernetes_packages", "nvidia_toolkit"},
    "os": {"host_prepare", "os_packages", "kernel_arguments", _SITE_ROLES},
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
_AFTER_ROLES = (NETWORK_PODS, DRIVER_PODS, GPU_SHARING, CERTIFICATES, NODE_TAINTS)
_EVERYTHING = (KUBERNETES_UPGRADE, *ROLES, _SITE_ROLES, *_AFTER_ROLES, SITE_CHARTS)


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
        return _site_roles_among(self.parts, self.host)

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
        return bool(set(self.parts) & {*SCOPES["driver"], "rdma"} & ROLES.keys())


@dataclass(frozen=True)
class UpgradePlan:
    nodes: dict[str, NodeUpgrade] = field(default_factory=dict)
    set_aside: dict[str, Problem] = field(default_factory=dict)
    # Maps each host name to the changes that this run leaves pending.
    left: dict[str, list[str]] = field(default_factory=dict)
    # The names of the nodes whose records are to be deleted: stuck nodes that someone has since uncordoned, and nodes
    # that are no longer in the cluster or the inventory.
    forget: list[str] = field(default_factory=list)
    # The nodes that a killed upgrade left out of service, and that no longer answer on SSH. They are marked as stuck.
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
        dropped = [self.nodes[name] for name in problems]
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


def _site_roles_among(parts: Collection[str], host: Host) -> list[str]:
    return [role.name for role in host.site_roles if role.name in parts]


def _parts(
    host_plan: HostPlan, survey: Survey, options: UpgradeOptions, earlier: Collection[str], preview: bool
) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the parts to run in this node's drain, each with its reasons, and the changes that stay pending."""
    node, scope = survey.node(host_plan.host), options.scope
    held = dict(host_plan.held_back)
    if options.renew_certificates and host_plan.host.control_plane:
        held.setdefault(CERTIFICATES, ["renew them, which restarts the control plane's pods"])
    # Running any site role (an Ansible role of the operator's own) rules out a rollback. So site roles that need no
    # drain are included only if another site role of this host needs the drain anyway.
    if _SITE_ROLES in scope and _site_roles_among([*held, *earlier], host_plan.host):
        scope = scope | {role.name for role in host_plan.host.site_roles}
    version = host_plan.variables["kubernetes_version"]
    if node and node["version"] != version:
        held[KUBERNETES_UPGRADE] = [f"Kubernetes {node['version']} to {version}"]
        if KUBERNETES_UPGRADE not in scope:
            scope = scope - {"kubernetes_packages"}  # That role would install the new kubelet.
    if preview and host_plan.version_change:
        held[KUBERNETES_UPGRADE] = [host_plan.version_change]
    chosen = {part: why for part, why in held.items() if part in scope}
    # If a change of the driver or of GPU passthrough stays pending, the roles that build on it must stay pending too.
    for name, role in ROLES.items():
        awaited = {"nvidia_driver", passthrough.ROLE}.intersection(role.builds_on)
        if name in chosen and awaited & (held.keys() - chosen.keys()):
            del chosen[name]
    if chosen or earlier:
        harmless = {role: why for role, why in host_plan.roles.items() if role in scope}
        again = {part: held.get(part, ["finish what was begun"]) for part in earlier}
        chosen = again | harmless | chosen
    left = [f"{part}: {'; '.join(why)}" for part, why in held.items() if part not in chosen]
    if host_plan.version_change and KUBERNETES_UPGRADE not in scope:
        left.insert(0, host_plan.version_change)
    order = (KUBERNETES_UPGRADE, *role_order(host_plan.host), *_AFTER_ROLES)
    return {part: chosen[part] for part in order if part in chosen}, left


def _irreversible_changes(host: Host, survey: Survey, parts: Collection[str]) -> list[str]:
    if KUBERNETES_UPGRADE in parts:
        return ["Kubernetes is not rolled back, and nor is anything else in this drain"]
    if site_roles := _site_roles_among(parts, host):
        return [f"anything in this drain, since bootstrap cannot undo {', '.join(site_roles)}"]
    receipts = survey.probe(host)["receipts"]
    found = [
        f"{role}, which has not run here before"
        for role in parts
        if role in ROLES and role not in receipts and role not in ("os_packages", *BOOT_ROLES)
    ]
    if any(receipts[role]["drift"] for role in parts if role in receipts):
        found.append("the hand edits that this undoes")
    if "os_packages" in parts and host.settings["os_packages"]:
        found.append("os_packages that had no version set before")
    if NETWORK_PODS in parts or DRIVER_PODS in parts:
        found.append("the add-on's earlier pod")
    if CERTIFICATES in parts:
        found.append("the renewed certificates")
    if GPU_SHARING in parts:
        found.append("the earlier GPU sharing")
    if parts and set(parts).isdisjoint(role_order(host)):
        found.append("anything in this drain, which runs no role; if the node fails, it stays cordoned")
    return found


def plan_catch_up(survey: Survey, host_plan: HostPlan, begun: Collection[str]) -> NodeUpgrade:
    """Plans all of the changes that a woken worker has missed, including those that need no drain.

    `begun` names the parts that an earlier run began. The worker goes to the Kubernetes version that the cluster runs,
    and only once every control plane has that version. A node with the skip label gets no new changes.
    """
    host, node = host_plan.host, survey.node(host_plan.host)
    control_planes = filter(None, map(survey.node, survey.control_planes))
    is_behind = any(each["version"] != survey.running_version for each in control_planes)
    options = UpgradeOptions(tuple(name for name in SCOPES if name != "kubernetes") if is_behind else ())
    parts, _ = _parts(host_plan, survey, options, [*begun, *host_plan.roles], preview=False)
    if node and is_skipped(node):
        parts = {part: reasons for part, reasons in parts.items() if part in begun}
    return NodeUpgrade(host_plan, parts, None, _irreversible_changes(host, survey, parts))


def _can_take_load(host: Host, survey: Survey, earlier: Record | None) -> bool:
    if passthrough.is_wanted(host):
        return False
    was_measured = earlier and earlier.upgrade.load
    return host.worker and bool(
        was_measured or gpu.in_use(host, survey.probe(host)) or host.settings["load_storage_path"]
    )


def _set_aside_blocked_control_planes(survey: Survey, plan: UpgradePlan) -> list[Problem]:
    """Sets the other control planes aside if this run will not retry a stuck one. Returns the reason for each."""
    retried = {name for name, node in plan.nodes.items() if node.earlier}
    stuck = {
        name: record
        for name, record in stuck_control_planes(survey).items()
        if name not in retried and survey.inventory.hosts[name].node_name not in plan.forget
    }
    blocked = {
        name: problem
        for name, node in plan.nodes.items()
        if not node.earlier and (problem := blocked_by_stuck(node.host, stuck))
    }
    for name in blocked:
        plan.left[name][:0] = plan.nodes.pop(name).changes
    plan.set_aside.update(blocked)
    return list(blocked.values())


def _refuse_workers_ahead(survey: Survey, plan: UpgradePlan, blocked: Collection[Problem]) -> None:
    if not any(
        KUBERNETES_UPGRADE in node.parts and not node.host.control_plane for node in plan.nodes.values()
    ):
        return
    behind = [
        host.name
        for host in survey.control_planes
        if (node := survey.node(host))
        and node["version"] != survey.running_version
        and host.name not in plan.nodes
    ]
    if behind and blocked:
        found = f"No worker can go to Kubernetes {survey.running_version} before these control planes."
        raise Refused(Problem(found, hosts=tuple(behind)), *grouped(blocked))
    if behind:
        found = (
            f"No worker can go to Kubernetes {survey.running_version} before these control planes, "
            "which are skipped or not Ready."
        )
        raise Refused(Problem(found, f"Fix them, or remove the label {SKIP_LABEL}.", tuple(behind)))


def _refuse_hosts_without_bundle(survey: Survey, plan: Plan) -> None:
    """Refuses a Kubernetes upgrade while a node's containerd does not pull from the offline bundle yet.

    kubeadm runs before the containerd role in a drain. It also replaces kube-proxy on nodes that are in service.
    """

    def lacks_bundle(host: Host) -> bool:
        receipts, host_plan = survey.probe(host)["receipts"], plan.hosts.get(host.name)
        if BUNDLE_RECEIPT not in receipts or "containerd" not in receipts:
            return True
        if not host_plan or host_plan.set_aside:
            return False
        wanted = host_plan.variables["bootstrap_receipts"]["containerd"]["inputs"]
        return bool(receipts["containerd"]["inputs"].get("registry_mirrors") != wanted["registry_mirrors"])

    if names := tuple(host.name for host in survey.answered if survey.is_member(host) and lacks_bundle(host)):
        found = (
            "Its containerd is not set up for the offline bundle, which has the images of the new Kubernetes."
        )
        step = "Run `bootstrap cluster` first. If containerd stays pending, run `bootstrap upgrade --only runtime`."
        raise Refused(Problem(found, step, names))


def make_upgrade_plan(
    survey: Survey, plan: Plan, options: UpgradeOptions, preview: bool = False
) -> UpgradePlan:
    """Plans the upgrade, or raises `Refused`. With `preview`, which `bootstrap plan` uses, it never refuses."""
    assert survey.view
    nodes = survey.view["nodes"]
    result = UpgradePlan(warnings=list(plan.warnings), etcd_members=len(survey.view["etcd"]))
    by_node = {host.node_name: host for host in survey.inventory.hosts.values()}
    records = {}
    if not preview and (unfinished := left_by_another(survey, UPGRADE)):
        raise Refused(*unfinished)
    for name, record in survey.rollout_records.items():
        if record.command != UPGRADE:
            continue
        if name not in nodes or name not in by_node or (record.is_stuck and not nodes[name]["cordoned"]):
            result.forget.append(name)
        else:
            records[name] = record
    in_flight = {name: record for name, record in records.items() if not record.is_stuck}
    if not preview and (outside := [by_node[n].name for n in in_flight if by_node[n].name not in plan.hosts]):
        raise Refused(
            Problem(
                "An earlier upgrade left these out of service.", "Include them in --limit.", tuple(outside)
            )
        )
    for name, host_plan in plan.hosts.items():
        host, earlier = host_plan.host, records.get(host_plan.host.node_name)
        if host_plan.set_aside:
            result.set_aside[name] = host_plan.set_aside
            continue
        if not survey.is_member(host):
            continue
        parts, result.left[name] = _parts(
            host_plan,
            survey,
            options,
            earlier.upgrade.parts if earlier and earlier.state.touched else (),
            preview,
        )
        node = survey.node(host)
        if not parts and not earlier:
            continue
        lasting = (
            _irreversible_changes(host, survey, parts)
            if options.rollback
            else ["anything, with --no-rollback"]
        )
        is_load_gated = options.gate == "load" and _can_take_load(host, survey, earlier)
        upgrade = NodeUpgrade(host_plan, parts, earlier, lasting, options.rollback, is_load_gated)
        # The skip label does not hold back a node that a killed run left unfinished.
        skips = bool(node and is_skipped(node)) and host.node_name not in in_flight
        if node and not skips and (earlier or is_up(survey, host)):
            result.nodes[name] = upgrade
            continue
        result.left[name][:0] = upgrade.changes
        if skips and (earlier or is_up(survey, host)):
            result.warnings.append(skip_warning(host))
        else:
            result.set_aside[name] = Problem(
                "Its node is not Ready, so it cannot be drained.", "Run `bootstrap cluster` first.", (name,)
            )
    # A run that was killed must still be able to finish its nodes.
    if survey.settings["offline_bundle"] and result.upgrades_kubernetes and not (preview or in_flight):
        _refuse_hosts_without_bundle(survey, plan)
    result.lost.extend(name for name in in_flight if by_node[name].name not in survey.probes)
    blocked = [] if preview else _set_aside_blocked_control_planes(survey, result)
    if result.nodes and not preview:
        _refuse_workers_ahead(survey, result, blocked)
        # Nodes that a killed upgrade left, and that this run finishes, do not count against --max-absent. Stuck nodes
        # do count, unless every node of this run is one that an earlier run began.
        only_retries = all(node.earlier for node in result.nodes.values())
        exempt = [
            by_node[name].name
            for name in records
            if by_node[name].name in result.nodes and (only_retries or name in in_flight)
        ]
        absent = survey.observation.absent
        if problems := too_many_absent(survey.inventory, nodes, absent, exempt, options.budgets.max_absent):
            raise Refused(*problems)
    if others := [
        name
        for name, host_plan in plan.hosts.items()
        if host_plan.changes and name not in result.nodes and not preview
    ]:
        result.warnings.append(
            f"{name_hosts(others)}: there are changes that need no drain. `bootstrap cluster` makes them."
        )
    addons = [
        name
        for name, addon_plan in plan.addons.items()
        if addon_plan.changes and not (addon_plan.addon.follows_kubernetes and result.upgrades_kubernetes)
    ]
    if addons and not preview:
        result.warnings.append(f"`bootstrap cluster` makes the changes to the add-ons {name_hosts(addons)}.")
    return result
