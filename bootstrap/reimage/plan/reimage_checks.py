"""Checks that the cluster can spare the hosts of a reimage, and that each host could join again."""

from collections.abc import Iterator, Sequence

from bootstrap.cluster.plan import fleet_checks, planner
from bootstrap.cluster.plan.types import Plan
from bootstrap.errors import Problem, Refused, name_hosts
from bootstrap.host.kubernetes.etcd import Member
from bootstrap.maintenance.core import rollout_rules
from bootstrap.maintenance.core.rollout_rules import Budgets
from bootstrap.model import Host
from bootstrap.observation import RoleCatalog
from bootstrap.os_install.methods import issues_host_key, missing_method
from bootstrap.reimage.plan.reimage_types import NodeReimage, ReimageOptions, ReimagePlan
from bootstrap.state import adoption, cluster_checks, fabric, gpu, hardware
from bootstrap.state.cluster_checks import is_member_of
from bootstrap.state.rollout_record import REIMAGE, Stage
from bootstrap.state.survey import Survey


def refuse_unusable_cluster(survey: Survey) -> None:
    problems = [*cluster_checks.one_cluster(survey)]
    if survey.members and not problems:
        problems += [*cluster_checks.may_act(survey), *cluster_checks.matches_cluster(survey)]
    if not survey.view and not problems:
        problems = cluster_checks.without_api(survey)
    if problems := problems or rollout_rules.left_by_another(survey, REIMAGE):
        raise Refused(*problems)


def problems(
    survey: Survey, sources: RoleCatalog, plan: ReimagePlan, options: ReimageOptions
) -> list[Problem]:
    return [
        *_left_out(survey),
        *(problem for problem in fleet_checks.pod_network(survey) if not problem.hosts),
        *(problem for node in plan.nodes.values() for problem in host_problems(survey, node, options)),
        *_control_plane_problems(survey, sources, plan),
        *_unknown_hosts(survey, options),
        *_unproven_keys(plan, options),
        *_too_many_absent(survey, plan, options.budgets),
    ]


def serves_api(survey: Survey, host: Host) -> bool:
    assert survey.view
    members = cluster_checks.etcd_members_of(survey, host, survey.view)
    return host in survey.serving and any(member["healthy"] for member in members)


def missing_from_etcd(survey: Survey, host: Host, members: Sequence[Member]) -> list[str]:
    """Names the unhealthy or missing etcd members, other than this host's, that rule out reimaging this host.

    A control plane that never rejoined after its own reimage has no member at all, and counts as missing.
    """
    others = [other for other in survey.control_planes if other.name != host.name]
    unlisted = [m for m in members if not any(is_member_of(survey, h, m) for h in survey.control_planes)]
    return [
        *(h.name for h in others if not any(m["healthy"] and is_member_of(survey, h, m) for m in members)),
        *(member["name"] or member["address"] for member in unlisted if not member["healthy"]),
    ]


def _left_out(survey: Survey) -> Iterator[Problem]:
    for host in survey.inventory.hosts.values():
        record = survey.unfinished_record(host)
        if record and record.command == REIMAGE and host.name not in survey.inventory.selected:
            yield Problem(
                "An earlier reimage left it out of service.", "Include it in --limit.", (host.name,)
            )


def host_problems(survey: Survey, node: NodeReimage, options: ReimageOptions) -> Iterator[Problem]:
    host = node.host
    findings = missing_method(host)
    if not node.stage and not node.is_dead:
        findings += [*cluster_checks.matches_node(survey, host), *_hardware_findings(survey, node, options)]
    yield from (Problem(found, step, (host.name,)) for found, step in findings)


def _hardware_findings(
    survey: Survey, node: NodeReimage, options: ReimageOptions
) -> Iterator[tuple[str, str]]:
    host, known = node.host, survey.node(node.host)
    probe = survey.probe(host)
    if known and not survey.is_member(host) and not node.earlier:
        uuid, nodes_uuid = probe["machine"]["product_uuid"].lower(), known["system_uuid"].lower()
        if known["reporting"] or (uuid and nodes_uuid and uuid != nodes_uuid):
            yield (
                f"What answers at its address is in no cluster, and is not the machine of the node {host.node_name}.",
                "Correct its address. If the machine was replaced, `remove` the old node first.",
            )
    admitted = None if host.name in options.accept_hardware else survey.admitted_parts(host)
    if lack := hardware.missing_gpus(host, probe, admitted) or hardware.lost_links(host, probe, admitted):
        yield f"It could not join again. {' '.join(lack)}", "Fix the hardware, or correct the inventory."


def doubts(survey: Survey, sources: RoleCatalog, plan: ReimagePlan) -> Iterator[Problem]:
    """Yields warnings about what may keep a host from joining again.

    These do not refuse the reimage, because the new OS may differ from the old one.
    """
    control_planes = tuple(name for name, node in plan.nodes.items() if node.host.control_plane)
    if control_planes and (paths := adoption.own_paths(survey)):
        found = (
            f"The adopted cluster's flags name {name_hosts(paths)}, which bootstrap does not put on a new OS."
        )
        yield Problem(
            found,
            "Have your installer add these files, or copy them there and run this again.",
            control_planes,
        )
    for node in plan.nodes.values():
        if not node.stage and not node.is_dead:
            findings = [*gpu.problems(survey, node.host, sources), *fabric.problems(survey, node.host)]
            for found, step in findings:
                yield Problem(
                    f"With an OS like its present one, it could not join again. {found}",
                    step,
                    (node.host.name,),
                )


def _control_plane_problems(survey: Survey, sources: RoleCatalog, plan: ReimagePlan) -> Iterator[Problem]:
    assert survey.view
    going = [node.host for node in plan.nodes.values() if node.host.control_plane]
    if not going:
        return
    members = survey.view["etcd"]
    endpoint = survey.api_address.rpartition(":")[0]
    # Among the control planes, one that is down or that an earlier run began is reimaged first, and all the others must
    # be healthy. etcd would not let it rejoin while a second member is down.
    first = next((h for h in going if survey.rollout_record(h) or not serves_api(survey, h)), going[0])
    others = missing_from_etcd(survey, first, members)
    rest = [host for host in survey.control_planes if host is not first]
    unsound = [
        host.name
        for host in rest
        if host not in survey.serving
        or (survey.rollout_record(host) and not rollout_rules.is_accepted(survey, host))
    ]
    for host in going:
        if len(members) == len(survey.control_planes) == 1:
            found = "It is the only control plane, so the cluster would be erased with it."
            step = (
                "Add control planes first, or run `bootstrap backup`, reinstall it, and `bootstrap restore`."
            )
        elif endpoint in (survey.address(host), host.connection.address, host.name):
            found = f"Every node reaches the API at its address, {endpoint}, so it could not join again."
            step = "Run `bootstrap backup`, reinstall it, and `bootstrap restore`."
        elif others and plan.nodes[host.name].stage is not Stage.JOIN:
            found = f"etcd on {name_hosts(others)} is down, so no other control plane can be spared."
            step = "Fix, reimage or remove the failed control plane first."
        elif unsound and plan.nodes[host.name].stage is not Stage.JOIN:
            found = (
                f"{name_hosts(unsound)} is stuck or serves no API, so no other control plane can be spared."
            )
            step = "Fix, reimage or remove the failed control plane first."
        elif unaware := _outdated_balancers(survey, sources, host):
            found = f"keepalived on {name_hosts(unaware)} is not up to date, so it could not join again."
            step = "Run `bootstrap cluster` first."
        else:
            continue
        yield Problem(found, step, (host.name,))


def _unknown_hosts(survey: Survey, options: ReimageOptions) -> Iterator[Problem]:
    given = {"--accept-host-key": options.accept_host_keys, "--accept-hardware": options.accept_hardware}
    for flag, names in given.items():
        if unknown := [name for name in names if name not in survey.inventory.hosts]:
            yield Problem(f"{flag} names {name_hosts(unknown)}, which is not a host of the cluster.")


def _unproven_keys(plan: ReimagePlan, options: ReimageOptions) -> Iterator[Problem]:
    for name, node in plan.nodes.items():
        method = node.host.settings["reimage_method"]
        # A new host key is proven only if bootstrap gives it to the installer. The present settings must provide for
        # that. An install that has already started must also have been given a key, since the settings may have
        # changed.
        install = node.earlier.reimage.install if node.earlier else None
        began_unproven = node.stage is Stage.INSTALL and install and install.issued_key == ""
        is_unproven = (
            method and node.stage is not Stage.JOIN and (began_unproven or not issues_host_key(node.host))
        )
        if node.host.control_plane and is_unproven and name not in options.accept_host_keys:
            yield Problem(
                f"With reimage_method={method}, nothing proves its new host key. "
                "Whatever answers at its address would get the keys of the cluster's CAs.",
                "Use the image method, or a reimage_command that installs the key that it is given. "
                f"If you trust the network, pass --accept-host-key {name}.",
                (name,),
            )


def _outdated_balancers(survey: Survey, sources: RoleCatalog, host: Host) -> list[str]:
    unaware = planner.unaware_balancers(Plan({}, []), survey, sources) if host.settings["api_vip"] else []
    return [name for name in unaware if name != host.name]


def _too_many_absent(survey: Survey, plan: ReimagePlan, budgets: Budgets) -> list[Problem]:
    assert survey.view
    if all(node.is_out for node in plan.nodes.values()):
        return []
    # Hosts of this reimage that are down, or that an earlier run began, do not count against --max-absent. The rollout
    # is about to fix them, and queues them ahead of the working nodes.
    fixed = [
        name
        for name, node in plan.nodes.items()
        if node.earlier or not rollout_rules.is_up(survey, node.host)
    ]
    return rollout_rules.too_many_absent(
        survey.inventory,
        survey.view["nodes"],
        survey.observation.absent,
        fixed,
        budgets.max_absent,
        survey.rollout_records,
    )
