"""Keeps a rollout from stopping a control plane while another etcd member is down."""

from collections.abc import Callable, Sequence

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.host.kubernetes import etcd
from bootstrap.run import Run

# A member that has just restarted needs a few seconds to report that it is healthy.
_TIMEOUT_SECONDS = 15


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
    return f"etcd on {', '.join(down)} is not healthy, and a restart could lose quorum. Fix that first."
