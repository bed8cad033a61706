"""Which hosts `reset` erases."""

from bootstrap.errors import Problem, Refused
from bootstrap.model import Host
from bootstrap.observation import Silence
from bootstrap.plan import cluster_checks
from bootstrap.plan.survey import Survey

_CLUSTER_ROLES = {"api_endpoint", "control_plane", "node_join", "pod_network"}


def hosts_to_reset(survey: Survey) -> list[Host]:
    selected, absent = survey.inventory.selected, survey.observation.absent
    problems = [a.problem for name, a in absent.items() if name in selected and a.kind is Silence.UNUSABLE]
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
        if staying or left_out:
            found = f"These are part of a cluster that would live on in {', '.join(staying or left_out)}."
            step = "reset tears down a whole cluster, or erases hosts that are not in it; drop --limit."
            problems.append(Problem(found, step, tuple(name for name in hosts if name in selected)))
    if not any(host.name in survey.probes for host in survey.inventory.hosts.values()):
        problems += [absence.problem for absence in absent.values()]
    if problems:
        raise Refused(*dict.fromkeys(problems))
    return [host for host in survey.answered if host.name in selected and _has_cluster_state(survey, host)]


def _has_cluster_state(survey: Survey, host: Host) -> bool:
    probe = survey.probe(host)
    state = probe["membership"]
    return bool(
        state["joined"]
        or state["unfinished"]
        or state["leftovers"]
        or _CLUSTER_ROLES & set(probe["receipts"])
    )
