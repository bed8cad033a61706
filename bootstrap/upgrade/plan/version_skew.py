"""Kubernetes' rules on which versions may run side by side."""

from collections.abc import Iterator

from bootstrap.cluster.plan import host_checks
from bootstrap.errors import Problem
from bootstrap.observation import RoleCatalog
from bootstrap.state.support import numbers
from bootstrap.state.survey import Survey

_MOST_MINORS_BEHIND = 3


def problems(survey: Survey, running: str, wanted: str, roles: RoleCatalog) -> Iterator[Problem]:
    assert survey.view
    minor = numbers(wanted)[1]
    if numbers(wanted) < numbers(running):
        yield Problem(
            f"The cluster runs Kubernetes {running}, and cannot go back to {wanted}.",
            "Set kubernetes_version back.",
        )
        return
    nodes = {host.name: node for host in survey.control_planes if (node := survey.node(host))}
    oldest = min([running, *(node["version"] for node in nodes.values())], key=numbers)
    if minor > numbers(oldest)[1] + 1:
        found = (
            f"The control plane runs Kubernetes {oldest}, and {wanted} is more than one minor version ahead."
        )
        yield Problem(found, f"Upgrade to 1.{numbers(oldest)[1] + 1} first.")
    for name, node in survey.view["nodes"].items():
        if node["version"] and numbers(node["version"])[1] < minor - _MOST_MINORS_BEHIND:
            yield Problem(
                f"Node {name} runs {node['version']}, which is too old for {wanted}.",
                "Upgrade or remove it first.",
            )
    behind = [name for name, node in nodes.items() if node["version"] != wanted]
    if left := [name for name in behind if name not in survey.probes]:
        yield Problem(
            "Kubernetes is upgraded only when every control plane answers.",
            "Bring these hosts back.",
            tuple(left),
        )
    has_workers = any(not survey.inventory.hosts[name].control_plane for name in survey.inventory.selected)
    if has_workers and (left := [name for name in behind if name not in survey.inventory.selected]):
        yield Problem(
            f"Control planes go to {wanted} before any worker.",
            "Include these hosts in --limit.",
            tuple(left),
        )
    for host in survey.members if running != wanted else ():
        for found, step in host_checks.versions(host, survey.probe(host), wanted, roles):
            yield Problem(found, step, (host.name,))
