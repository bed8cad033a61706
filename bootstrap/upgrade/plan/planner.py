"""Chooses the nodes that `upgrade` takes out of service, and refuses a rollout that is not safe."""

from collections.abc import Collection

from bootstrap.cluster.plan.types import Plan
from bootstrap.errors import Problem, Refused, grouped, name_hosts
from bootstrap.host.bundle.bundle_setup import RECEIPT as BUNDLE_RECEIPT
from bootstrap.maintenance.core.rollout_rules import (
    SKIP_LABEL,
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
from bootstrap.upgrade.plan.node_parts import choose_parts, irreversible_changes
from bootstrap.upgrade.plan.options import UpgradeOptions
from bootstrap.upgrade.plan.upgrade_plan import KUBERNETES_UPGRADE, NodeUpgrade, UpgradePlan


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
        parts, result.left[name] = choose_parts(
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
            irreversible_changes(host, survey, parts)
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
