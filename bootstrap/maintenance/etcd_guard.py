"""Keeps a rollout from stopping a control plane while another etcd member is down."""

from collections.abc import Callable, Sequence

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.host.kubernetes import etcd
from bootstrap.run import Run

# A member that has just restarted needs a few seconds to report that it is healthy.
_PATIENCE_SECONDS = 15


def unhealthy_etcd(
    run: Run, api: ControlPlanes, missing: Callable[[Sequence[etcd.Member]], list[str]]
) -> str:
    """`missing` names the members whose absence matters. Returns the reason not to go on, or nothing."""
    down: list[str] = []

    def is_healthy() -> bool:
        down[:] = missing(api.call(etcd.members))
        return not down

    if run.wait_until(is_healthy, _PATIENCE_SECONDS, what="etcd to be healthy", hosts=down):
        return ""
    return f"etcd on {', '.join(down)} is not healthy, and a restart could lose quorum. Fix that first."
