"""Which hosts `reset` erases."""

from collections.abc import Sequence

from bootstrap.errors import Problem, Refused
from bootstrap.host.kubernetes.teardown import CLUSTER_ROLES
from bootstrap.model import Host
from bootstrap.observation import UnreachableReason
from bootstrap.state import cluster_checks
from bootstrap.state.survey import Survey


def hosts_to_reset(survey: Survey) -> list[Host]:
    selected, absent = survey.inventory.selected, survey.observation.absent
    problems = [
        a.problem for name, a in absent.items() if name in selected and a.kind is UnreachableReason.UNUSABLE
    ]
    touched = {ca: hosts for ca, hosts in survey.clusters.items() if selected.intersection(hosts)}
    if len(touched) > 1:
        problems += cluster_checks.one_cluster(survey)
    left_out = [
        host.name for host in survey.control_planes if host.name in absent and host.name not in selected
    ]
    for hosts in touched.values():
        staying = [
            name
            for name in hosts
            if name not in selected and survey.probes[name]["membership"]["control_plane"]
        ]
        going = tuple(name for name in hosts if name in selected)
        if (staying or left_out) and not _are_outside_etcd(survey, going, staying):
            found = f"These are part of a cluster that would live on in {', '.join(staying or left_out)}."
            step = (
                "`bootstrap remove` takes hosts out of a live cluster. To tear all of it down, drop --limit."
            )
            # If a restore has split the cluster, dropping --limit would erase the restored data too.
            split = list(cluster_checks.one_cluster(survey)) if len(survey.clusters) == 1 else []
            problems += split or [Problem(found, step, going)]
    if not any(host.name in survey.probes for host in survey.inventory.hosts.values()):
        problems += [absence.problem for absence in absent.values()]
    if problems:
        raise Refused(*dict.fromkeys(problems))
    return [host for host in survey.answered if host.name in selected and _has_cluster_state(survey, host)]


def _are_outside_etcd(survey: Survey, going: Sequence[str], staying: Sequence[str]) -> bool:
    """Whether all the `going` hosts are control planes that are no longer members of the cluster's etcd.

    That happens when a control plane comes back after it was removed, or after a restore without it.
    """
    views = [view for name in staying if (view := survey.probes[name]["cluster"])]
    return bool(views) and all(
        survey.probes[name]["membership"]["control_plane"]
        and not cluster_checks.etcd_members_of(survey, survey.inventory.hosts[name], view)
        for name in going
        for view in views
    )


def _has_cluster_state(survey: Survey, host: Host) -> bool:
    probe = survey.probe(host)
    state = probe["membership"]
    return bool(
        state["joined"]
        or state["unfinished"]
        or state["leftovers"]
        or state["restoring"]
        or set(CLUSTER_ROLES) & set(probe["receipts"])
    )
