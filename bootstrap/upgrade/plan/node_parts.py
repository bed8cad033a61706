"""Chooses the changes for one node's drain, and says which of them a rollback cannot undo."""

from collections.abc import Collection

from bootstrap.addons.plan.addon_nodes import DRIVER_PODS, GPU_SHARING, NETWORK_PODS
from bootstrap.cluster.plan.role_work import BOOT_ROLES, ROLES, role_order
from bootstrap.cluster.plan.types import CERTIFICATES, HostPlan
from bootstrap.maintenance.core.rollout_rules import is_skipped
from bootstrap.model import Host
from bootstrap.state import passthrough
from bootstrap.state.survey import Survey
from bootstrap.upgrade.plan.options import AFTER_ROLES, SCOPES, SITE_ROLES, UpgradeOptions
from bootstrap.upgrade.plan.upgrade_plan import KUBERNETES_UPGRADE, NodeUpgrade, site_roles_among


def choose_parts(
    host_plan: HostPlan, survey: Survey, options: UpgradeOptions, earlier: Collection[str], preview: bool
) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the parts to run in this node's drain, each with its reasons, and the changes that stay pending."""
    node, scope = survey.node(host_plan.host), options.scope
    held = dict(host_plan.held_back)
    if options.renew_certificates and host_plan.host.control_plane:
        held.setdefault(CERTIFICATES, ["renew them, which restarts the control plane's pods"])
    # Running any site role (an Ansible role of the operator's own) rules out a rollback. So site roles that need no
    # drain are included only if another site role of this host needs the drain anyway.
    if SITE_ROLES in scope and site_roles_among([*held, *earlier], host_plan.host):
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
    order = (KUBERNETES_UPGRADE, *role_order(host_plan.host), *AFTER_ROLES)
    return {part: chosen[part] for part in order if part in chosen}, left


def irreversible_changes(host: Host, survey: Survey, parts: Collection[str]) -> list[str]:
    if KUBERNETES_UPGRADE in parts:
        return ["Kubernetes is not rolled back, and nor is anything else in this drain"]
    if site_roles := site_roles_among(parts, host):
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
    parts, _ = choose_parts(host_plan, survey, options, [*begun, *host_plan.roles], preview=False)
    if node and is_skipped(node):
        parts = {part: reasons for part, reasons in parts.items() if part in begun}
    return NodeUpgrade(host_plan, parts, None, irreversible_changes(host, survey, parts))
