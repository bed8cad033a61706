"""Checks that protect the cluster itself. Those of quorum and cluster identity also cover hosts outside `--limit`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from bootstrap.errors import Problem, name_hosts
from bootstrap.host.api.cluster_view import ClusterView
from bootstrap.host.kubernetes.etcd import Member
from bootstrap.model import Host
from bootstrap.observation import UnreachableReason
from bootstrap.state import adoption, quorum
from bootstrap.state.requests import data_folders
from bootstrap.state.share import Share
from bootstrap.state.survey import Survey


def one_cluster(survey: Survey) -> Iterator[Problem]:
    if len(survey.clusters) > 1:
        groups = "; ".join(
            f"{name_hosts(hosts)} to the one with CA {ca[:12]}" for ca, hosts in survey.clusters.items()
        )
        found = f"The hosts belong to different clusters: {groups}."
        step = "out of the inventory, or erase them with `bootstrap reset` and --limit."
        if strays := _stray_workers(survey):
            yield Problem(found, f"Take these hosts {step}", strays)
        else:
            yield Problem(found, f"Decide which cluster to keep. Take the other hosts {step}")
    elif len(sides := _etcd_sides(survey)) > 1:
        yield _split_by_restore(survey, sides)


def _stray_workers(survey: Survey) -> tuple[str, ...]:
    """Returns the hosts outside the control planes' cluster. Empty unless exactly one cluster has control planes."""
    without_control_plane = [
        names
        for names in survey.clusters.values()
        if not any(survey.probes[name]["membership"]["control_plane"] for name in names)
    ]
    if len(without_control_plane) != len(survey.clusters) - 1:
        return ()
    return tuple(name for names in without_control_plane for name in names)


class _Side(NamedTuple):
    """The control planes that serve the API from one etcd cluster, and that cluster's members."""

    hosts: list[Host]
    members: list[Member]


def _etcd_sides(survey: Survey) -> list[_Side]:
    sides: list[_Side] = []
    for host in survey.serving:
        view = survey.probe(host)["cluster"]
        assert view
        ids = {member["id"] for member in view["etcd"]}
        if side := next((each for each in sides if any(m["id"] in ids for m in each.members)), None):
            side.hosts.append(host)
        else:
            sides.append(_Side([host], view["etcd"]))
    return sides


def _split_by_restore(survey: Survey, sides: list[_Side]) -> Problem:
    """Names the control planes that missed a restore, or names every side if the restored one cannot be told.

    An old etcd still lists a control plane that has since been restored. The restored etcd lists only the hosts that
    have joined it. After a restore onto new hosts, neither etcd lists a host of the other.
    """

    def lists_host_of(side: _Side, other: _Side) -> bool:
        return any(is_member_of(survey, host, member) for host in other.hosts for member in side.members)

    def names(side: _Side) -> str:
        return name_hosts([host.name for host in side.hosts])

    for restored in sides:
        others = [side for side in sides if side is not restored]
        if all(lists_host_of(side, restored) and not lists_host_of(restored, side) for side in others):
            old = tuple(host.name for side in others for host in side.hosts)
            found = f"They serve another etcd than {names(restored)}, because they missed a restore."
            return Problem(found, f"Erase them at once, with `bootstrap reset --limit {','.join(old)}`.", old)
    return Problem(
        f"These groups of control planes each serve a different etcd: {'; '.join(map(names, sides))}. "
        "One group was restored without the others, and bootstrap cannot tell which.",
        "Find out which group has the data that you want to keep. "
        "Then erase the other control planes with `bootstrap reset` and --limit.",
    )


def is_member_of(survey: Survey, host: Host, member: Member) -> bool:
    return member["name"] == host.node_name or member["address"] == survey.address(host)


def etcd_members_of(survey: Survey, host: Host, view: ClusterView) -> list[Member]:
    return [member for member in view["etcd"] if is_member_of(survey, host, member)]


def being_restored(survey: Survey) -> tuple[str, ...]:
    """Returns the hosts that are part of an unfinished restore.

    `restore` leaves a marker on the hosts until it finishes. A host that was unreachable at the end keeps its marker,
    so a marker alone does not prove that the restore is unfinished. The restore counts as unfinished only if no API is
    ready, or if the control plane that received the backup's data serves the API and still has its marker.
    """
    records = {
        host.name: record
        for host in survey.answered
        if (record := survey.probe(host)["membership"]["restoring"])
    }
    unfinished = not survey.serving or any(
        records.get(host.name, {}).get("seeded") for host in survey.serving
    )
    return tuple(records) if unfinished else ()


def enough_hosts(survey: Survey, max_absent: Share | None) -> Iterator[Problem]:
    inventory, absent = survey.inventory, survey.observation.absent
    reported = {
        name
        for name in absent
        if absent[name].kind is UnreachableReason.UNUSABLE and name in inventory.selected
    }
    unreachable = [host.name for host in survey.control_planes if host.name in absent]
    total = len(survey.control_planes)
    if unreachable and not survey.members:
        yield Problem(
            f"A cluster is started only when every control plane answers, and {name_hosts(unreachable)} did not."
        )
        reported.update(unreachable)
    elif total - len(unreachable) <= total // 2:
        found = f"Only {total - len(unreachable)} of {total} control planes answer, which is no quorum."
        yield Problem(found, "Bring the other control planes back. If they are lost for good, run `restore`.")
        reported.update(unreachable)
    workers = [host.name for host in inventory.hosts.values() if not host.control_plane]
    unreachable_workers = [
        name for name in workers if name in absent and name in inventory.selected and name not in reported
    ]
    if max_absent and len(unreachable_workers) > (allowed := max_absent.of(len(workers))):
        found = f"{len(unreachable_workers)} of {len(workers)} workers are absent, and --max-absent allows {allowed}."
        yield Problem(found, "Raise --max-absent, or leave those workers out with --limit.")
        reported.update(unreachable_workers)
    yield from (absent[name].problem for name in inventory.hosts if name in reported)


def may_act(survey: Survey, adopt: bool = False) -> Iterator[Problem]:
    members = tuple(host.name for host in survey.members)
    if restoring := being_restored(survey):
        step = "Finish the restore with `bootstrap restore` and the same file, or give the cluster up with `reset`."
        yield Problem("A restore was begun and not finished.", step, restoring)
    elif not members:
        if not any(host.name in survey.inventory.selected for host in survey.control_planes):
            yield Problem(
                "There is no cluster yet, and --limit leaves no control plane to start it on.",
                "Add a control plane to --limit.",
            )
    elif not any(survey.probe(host)["membership"]["control_plane"] for host in survey.members):
        if all(host.name in survey.probes for host in survey.control_planes):
            found = (
                "These hosts belong to a cluster whose control planes are all gone. "
                "A new cluster would orphan them."
            )
            yield Problem(
                found,
                "Recover the cluster from a backup with `restore`, or start over with `reset`.",
                members,
            )
        else:
            yield Problem(
                "None of the control planes that answer belongs to the workers' cluster.",
                "Bring the other control planes back.",
            )
    elif lost := quorum.lost(survey):
        yield lost
    elif not survey.is_ours and not adopt:
        found = "These hosts form a kubeadm cluster that bootstrap did not build."
        yield Problem(found, "Pass --adopt to take the cluster over; nothing is restarted.", members)
    elif not survey.is_ours:
        yield from adoption.problems(survey)


def without_api(survey: Survey) -> list[Problem]:
    """Explains why no control plane serves the API. Commands that need the API refuse with these problems."""
    if lost := quorum.lost(survey):
        return [lost]
    absent = survey.observation.absent
    unreachable = [absent[host.name].problem for host in survey.control_planes if host.name in absent]
    step = (
        "`bootstrap cluster` builds or fixes the cluster. If etcd's quorum is lost for good, run `restore`."
    )
    return [*unreachable, Problem("No control plane's API is ready.", step)]


def matches_cluster(survey: Survey) -> Iterator[Problem]:
    """Reports the inventory settings that differ from the running cluster's and cannot be changed."""
    if survey.view:
        yield from matches_configuration(survey, survey.configuration, survey.address(survey.serving[0]))


def matches_configuration(
    survey: Survey, configuration: Mapping[str, Any], lone_address: str, subject: str = "The cluster runs"
) -> Iterator[Problem]:
    networking = configuration.get("networking", {})
    endpoint = configuration.get("controlPlaneEndpoint", "")
    if not endpoint and len(survey.control_planes) > 1:
        yield Problem(
            "The cluster was built without a controlPlaneEndpoint, so it can have one control plane only."
        )
    endpoint = endpoint or lone_address
    fixed = {
        "api_vip, api_vip_port or api_endpoint": (
            survey.api_address,
            endpoint if ":" in endpoint else f"{endpoint}:6443",
        ),
        "pod_subnet": (survey.settings["pod_subnet"], networking.get("podSubnet")),
        "service_subnet": (survey.settings["service_subnet"], networking.get("serviceSubnet")),
    }
    for name, (wanted, running) in fixed.items():
        if running and wanted != running:
            found = f"{subject} with {running}, but the inventory gives {wanted}; that cannot be changed."
            yield Problem(found, f"Set {name} to match.")


def _has_left_etcd(survey: Survey, host: Host) -> bool:
    # A missing etcd member is not reported in two cases. If a rollout is working on the host, it may have removed the
    # member on purpose. If there are several clusters, `one_cluster` reports that, and the view may be the wrong one's.
    if not survey.view or survey.rollout_record(host) or host in survey.serving or any(one_cluster(survey)):
        return False
    return not etcd_members_of(survey, host, survey.view)


def matches_node(survey: Survey, host: Host) -> Iterator[tuple[str, str]]:
    """Yields what was found and the next step for each conflict between the host and its place in the cluster.

    For a joined host, that is a changed role, node name, address or data folder, or a lost etcd membership. For any
    other host, it is a node name that a live node already uses.
    """
    state, node = survey.probe(host)["membership"], survey.node(host)
    if not state["joined"]:
        if node and node["reporting"] and node["address"] != survey.address(host):
            yield (
                f"A live node at {node['address']} is already called {host.node_name}.",
                "Set another node_name.",
            )
        return
    if state["control_plane"] != host.control_plane:
        was = "a control plane" if state["control_plane"] else "a worker"
        yield (
            f"It joined as {was}, which cannot be changed in place.",
            "Put the host back in its group, or `remove` it so that it can join again.",
        )
    elif host.control_plane and _has_left_etcd(survey, host):
        yield (
            "Its etcd is no member of the cluster's: it was removed, or missed a restore.",
            f"Check that the API on {survey.serving[0].name} has the data that you want to keep. "
            f"Then erase {host.name} with `bootstrap reset --limit {host.name}`, so that it can join again.",
        )
    if state["node_name"] and state["node_name"] != host.node_name:
        yield (
            f"It joined as {state['node_name']}, not {host.node_name}.",
            f"Set node_name={state['node_name']}.",
        )
    record = state["record"] or {"address": node["address"] if node else "", **state["folders_in_use"]}
    for key, wanted in {"address": survey.address(host), **data_folders(host)}.items():
        setting = "ip" if key == "address" else key
        if record.get(key) and record[key] != wanted:
            yield (
                f"It joined with {setting}={record[key]}, which cannot become {wanted}.",
                f"Set {setting}={record[key]}.",
            )
    if not survey.interface(host):
        yield (
            f"No interface has its address {survey.address(host)} any more.",
            "Assign that address to the host again.",
        )
