"""Keeps a rollout from stopping a control plane while another etcd member is down."""

from collections.abc import Callable, Sequence

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import name_hosts
from bootstrap.host.kubernetes import etcd
from bootstrap.model import Host
from bootstrap.run import Run
from bootstrap.state.cluster_checks import is_member_of
from bootstrap.state.survey import Survey

# A member that has just restarted needs a few seconds to report that it is healthy.
_TIMEOUT_SECONDS = 15


def _members_down(names: list[str]) -> str:
    return f"etcd on {name_hosts(names)} is not healthy, and a restart could lose quorum. Fix that first."


def unhealthy_etcd(
    run: Run, api: ControlPlanes, missing: Callable[[Sequence[etcd.Member]], list[str]]
) -> str:
    """Returns why etcd cannot spare a control plane, or "" if it can.

    `missing` takes etcd's members and returns the names of those that must be healthy but are not.
    """
    down: list[str] = []

    def is_healthy() -> bool:
        down[:] = missing(api.call(etcd.members))
        return not down

    if run.wait_until(is_healthy, _TIMEOUT_SECONDS, what="etcd to be healthy", hosts=down):
        return ""
    return _members_down(down)


def quorum_obstacle(survey: Survey, api: ControlPlanes, host: Host) -> str:
    """Returns why etcd cannot spare this control plane for a repair or a reboot, or "".

    The rules differ from those of `unhealthy_etcd`. A host whose own member is already down may always restart, a
    cluster of fewer than three members can spare no healthy one, and this function does not wait.
    """
    members = api.call(etcd.members)
    if not any(member["healthy"] and is_member_of(survey, host, member) for member in members):
        return ""
    others = [member for member in members if not is_member_of(survey, host, member)]
    if down := [member["name"] or member["address"] for member in others if not member["healthy"]]:
        return _members_down(down)
    if sum(member["voting"] for member in others) < 2:
        found = "etcd has fewer than three members, so it would lose its quorum while this host is down."
        return f"{found} Add control planes, or restart the host by hand."
    return ""
