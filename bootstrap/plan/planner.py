"""From an inventory and its probes to a plan."""

from collections.abc import Mapping
from dataclasses import replace

from bootstrap.addons.facts import Facts
from bootstrap.errors import Problem, Refused, name_hosts
from bootstrap.host import etcd
from bootstrap.host.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.observation import RoleCatalog, RoleEffect
from bootstrap.plan import (
    addon_checks,
    addon_facts,
    addon_nodes,
    addon_plan,
    cluster_checks,
    fabric,
    gpu,
    hardware,
    node_marks,
    parts,
    quorum,
    role_work,
    rollout_rules,
)
from bootstrap.plan.preflight import grouped, preflight
from bootstrap.plan.survey import UNVERIFIED, Survey
from bootstrap.plan.types import CERTIFICATES, HostPlan, Plan, PlanOptions

_RENEW_WITHIN_DAYS = 60
_IN_CLUSTER_CONFIGURATION = (
    "api_extra_sans",
    "audit_log_days",
    "bootstrap_adopted_patches",
    "cluster_name",
    "image_repository",
    "kubeadm_patches",
)
Rehearsals = Mapping[str, Mapping[str, RoleEffect]]


def make_plan(survey: Survey, sources: RoleCatalog, options: PlanOptions, rehearsals: Rehearsals) -> Plan:
    problems, warnings = preflight(survey, sources, options)
    facts = addon_facts.facts(survey, sources) if options.addons else None
    if facts:
        problems += grouped(addon_checks.problems(survey, facts, options.remove_addons))
    if unknown := [name for name in options.accept_hardware if name not in survey.inventory.hosts]:
        problems.append(Problem(f"--accept-hardware names {name_hosts(unknown)}, which the inventory lacks."))
    if problems:
        raise Refused(*problems)
    plan = Plan({}, survey.serving, warnings=[*warnings, *_strangers(survey)])
    plan.revoke_tokens = bool(survey.view and survey.view["leftover_tokens"])
    if survey.members and not survey.view:
        plan.api_down = [
            Problem(f"Its API cannot be used: {survey.probe(host)['cluster_error']}.", hosts=(host.name,))
            for host in survey.members
            if host.control_plane
        ]
        plan.api_down += [
            Problem(
                "Its join was cut short, and etcd may need it for quorum.",
                "See that its etcd pod runs.",
                (h.name,),
            )
            for h in survey.answered
            if h.control_plane and survey.probe(h)["membership"]["unfinished"] == "join"
        ]
        if doubt := quorum.in_doubt(survey):
            plan.api_down.append(doubt)
    founder = None if survey.members else _founder(survey)
    for host in survey.inventory.hosts.values():
        if host.name not in survey.inventory.selected:
            continue
        admitted = None if host.name in options.accept_hardware else survey.admitted_parts(host)
        plan.hosts[host.name] = its = HostPlan(host, admitted_parts=admitted)
        if absence := survey.observation.absent.get(host.name):
            its.set_aside = absence.problem
        elif taken := rollout_rules.keeps_from_cluster(survey, host, options.for_rollout):
            its.set_aside = taken
        elif (
            not survey.is_member(host)
            and not host.control_plane
            and (short := hardware.missing_gpus(host, survey.probe(host), admitted))
        ):
            its.set_aside = hardware.short_problem(host, short)
        elif not plan.api_down or (host.control_plane and survey.is_member(host)):
            its.variables = role_work.variables_for(survey, host, survey.control_plane_addresses)
            role_work.place_roles(its, survey, sources, rehearsals.get(host.name, {}))
            if plan.api_down:
                # Without the API, the addresses of absent control planes are not known for sure.
                unsure = ["api_endpoint"] if survey.observation.absent else []
                its.roles = {
                    name: why
                    for name, why in its.roles.items()
                    if not role_work.ROLES[name].needs_cluster and name not in unsure
                }
            elif survey.is_member(host):
                _tend(its, survey)
            else:
                _enter(its, survey, founder)
    for its in list(plan.hosts.values()):
        if its.enters_by and (obstacle := _obstacle(its, plan, survey, sources)):
            if its.enters_by == "init":
                raise Refused(obstacle)
            plan.hosts[its.host.name] = replace(HostPlan(its.host, obstacle), held_back=its.held_back)
    _look_after_hardware(plan, survey)
    if facts and not plan.api_down:
        _look_after_addons(plan, survey, facts, options)
    return plan


def _look_after_addons(plan: Plan, survey: Survey, facts: Facts, options: PlanOptions) -> None:
    plan.addons, warnings = addon_plan.make(survey, facts, options.remove_addons)
    plan.warnings += warnings
    for its in plan.hosts.values():
        if not its.set_aside and not its.enters_by:
            its.held_back |= addon_nodes.restarts(survey, its.host, plan.addons)
    if options.for_rollout or any(host.name in plan.hosts for host in survey.control_planes):
        return
    if waiting := [name for name, its in plan.addons.items() if its.changes]:
        plan.addons = {name: its for name, its in plan.addons.items() if name not in waiting}
        plan.warnings.append(
            f"The changes to {name_hosts(waiting)} wait for a run whose --limit includes a control plane."
        )


def _look_after_hardware(plan: Plan, survey: Survey) -> None:
    hosts = [i for i in plan.hosts.values() if not i.set_aside and gpu.in_use(i.host, survey.probe(i.host))]
    if hosts and not plan.api_down and not (survey.view and survey.view["has_nvidia_runtime_class"]):
        hosts[0].adds_runtime_class = True
    for name, its in plan.hosts.items():
        if not its.set_aside:
            plan.hardware_warnings[name] = fabric.warnings(its.host, survey.probe(its.host))
    plan.warnings += hardware.grouped_warnings(plan.hardware_warnings)


def _founder(survey: Survey) -> Host:
    """Any control plane will do; one with an unfinished init goes on with it."""
    candidates = [host for host in survey.control_planes if host.name in survey.inventory.selected]
    return max(candidates, key=lambda host: survey.probe(host)["membership"]["unfinished"] == "init")


def mark(its: HostPlan, survey: Survey, probe: Probe, drained: bool = False) -> None:
    """Called again with a fresh probe once the roles have run: a GPU tells little before it has a driver."""
    node = None if its.enters_by else survey.node(its.host)
    labels, waiting = addon_nodes.labels(survey, its.host, probe, node)
    if waiting:
        its.held_back[addon_nodes.GPU_SHARING] = waiting
    remembered = hardware.to_remember(its.host, probe, its.admitted_parts)
    labels |= hardware.labels(its.host, probe, node, remembered) | node_marks.wanted_labels(its.host)
    taints = [*node_marks.wanted_taints(its.host), *hardware.taints(its.host, probe, bool(its.shortfalls))]
    taints = list(dict.fromkeys(taints))
    its.node_edit, its.node_changes = node_marks.node_edit(labels, taints, node)
    evicting = [taint for taint in its.node_edit.get("add_taints", ()) if taint.endswith(":NoExecute")]
    if evicting and not drained and survey.is_member(its.host) and survey.in_service(its.host):
        its.held_back["node_taints"] = [f"{taint} evicts its pods" for taint in evicting]
        harmless = [taint for taint in taints if taint not in evicting]
        its.node_edit, its.node_changes = node_marks.node_edit(labels, harmless, node)
    _remember(its, remembered, node)


def _remember(its: HostPlan, remembered: parts.Parts | None, node: Node | None) -> None:
    text = parts.to_annotation(remembered) if remembered else None
    if text != (node["annotations"].get(parts.ANNOTATION) if node else None):
        its.node_edit["annotations"] = {**its.node_edit.get("annotations", {}), parts.ANNOTATION: text}
        its.node_changes.append(f"remember its parts: {parts.summary(remembered) if remembered else 'none'}")


def _tend(its: HostPlan, survey: Survey) -> None:
    host, node = its.host, survey.node(its.host)
    its.adopt = not survey.probe(host)["membership"]["record"]
    if node is None and (busy := addon_nodes.gpu_jobs(survey.probe(host))):
        found = f"Its Node was deleted, and restarting the kubelet would disturb its GPU work ({', '.join(busy[:3])})."
        its.set_aside = Problem(found, "Run this again when that has ended.", (host.name,))
    its.register = node is None and not its.set_aside
    # A kubelet registers with the taint that it joined with.
    its.admit = its.register or (node is not None and UNVERIFIED in node["taints"])
    its.checks_pods = its.admit or bool(survey.pod_fault(host))
    its.unready = node is None or not rollout_rules.is_ready(host, node)
    wanted = host.settings["kubernetes_version"]
    if survey.running_version != wanted:
        its.version_change = f"Kubernetes {survey.running_version} to {wanted}"
    expiry = survey.probe(host)["membership"]["certificates_expire"]
    if expiry and (days := int((expiry - survey.observation.time) // 86400)) < _RENEW_WITHIN_DAYS:
        its.held_back[CERTIFICATES] = [
            f"they expire in {days} days; renewing them restarts the control plane's pods"
        ]
    its.shortfalls = hardware.shortfalls(host, survey.probe(host), its.admitted_parts)
    its.inherits_marks = bool(survey.former_node(host))
    mark(its, survey, survey.probe(host))


def _enter(its: HostPlan, survey: Survey, founder: Host | None) -> None:
    host = its.host
    its.enters_by = "init" if host is founder else "join"
    its.admit = its.checks_pods = True
    its.erases_attempt = bool(survey.probe(host)["membership"]["unfinished"])
    if host.control_plane and survey.view and _control_plane_lags(its, survey):
        # It is built from the cluster's stored configuration, so its receipt must not claim the inventory's.
        its.variables["bootstrap_receipts"]["control_plane"]["digest"] = ""
    its.stale_node = survey.node(host) is not None
    its.inherits_marks = its.stale_node or bool(survey.former_node(host))
    if survey.view:
        its.stale_members = cluster_checks.etcd_members_of(survey, host, survey.view)
    mark(its, survey, survey.probe(host))


def _control_plane_lags(its: HostPlan, survey: Survey) -> bool:
    wanted = its.variables["bootstrap_receipts"]["control_plane"]["inputs"]
    receipts = [survey.probe(host)["receipts"].get("control_plane") for host in survey.serving]
    return any(
        not r or any(r["inputs"].get(name, "") != wanted[name] for name in _IN_CLUSTER_CONFIGURATION)
        for r in receipts
    )


def _obstacle(its: HostPlan, plan: Plan, survey: Survey, sources: RoleCatalog) -> Problem | None:
    """Why a host that passed preflight cannot join yet."""
    host = its.host
    if its.held_back:
        busy = ", ".join(survey.probe(host)["gpu_processes"][:3])
        found = f"Joining would disturb its GPU work ({busy}): {'; '.join(its.pending)}."
        return Problem(found, "Run this again when that has ended.", (host.name,))
    members = survey.view["etcd"] if survey.view else []
    if not all(etcd.keeps_quorum_without(members, member["id"]) for member in its.stale_members):
        return Problem(
            "Replacing its old etcd member would lose quorum.",
            "Mend the other control planes first.",
            (host.name,),
        )
    if not host.control_plane:
        return None
    replaced = [member for other in plan.hosts.values() for member in other.stale_members]
    if unhealthy := [m["name"] or m["address"] for m in members if not m["healthy"] and m not in replaced]:
        found = f"etcd takes no new member while {name_hosts(unhealthy)} is down."
        return Problem(found, "Bring that back, and run this again.", (host.name,))
    if host.settings["api_vip"] and (unaware := unaware_balancers(plan, survey, sources)):
        found = f"keepalived on {name_hosts(unaware)} would not know of it, so two hosts would hold the virtual IP."
        return Problem(found, "Include them in the run, or roll out what is pending on them.", (host.name,))
    return None


def unaware_balancers(plan: Plan, survey: Survey, sources: RoleCatalog) -> list[str]:
    """The members whose keepalived will not list every control plane once the plan has run."""
    name, addresses = "bootstrap_control_plane_addresses", survey.control_plane_addresses
    wanted = role_work.stamp(sources["api_endpoint"], {name: addresses})["inputs"][name]
    unaware = []
    for host in survey.control_planes:
        its = plan.hosts.get(host.name)
        if survey.is_member(host) and not (its and "api_endpoint" in (*its.roles, *its.to_rehearse)):
            receipt = survey.probe(host)["receipts"].get("api_endpoint")
            if not receipt or receipt["inputs"].get(name) != wanted:
                unaware.append(host.name)
    return unaware


def _strangers(survey: Survey) -> list[str]:
    known = {host.node_name for host in survey.inventory.hosts.values()}
    others = sorted(set(survey.view["nodes"]) - known) if survey.view else []
    return (
        [f"The cluster has nodes that the inventory lacks, which are left alone: {name_hosts(others)}."]
        if others
        else []
    )
