"""What an add-on's templates and rules may know of the inventory and the hosts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bootstrap.host.probe import Probe

GPU_TAINT_KEY = "nvidia.com/gpu"
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


@dataclass(frozen=True)
class HostFacts:
    name: str
    node_name: str
    control_plane: bool
    worker: bool
    pool: str
    address: str
    settings: Mapping[str, Any] = field(repr=False)
    # Those of its Node; none before it has joined.
    labels: Mapping[str, str] = field(default_factory=dict)
    # Of a host that does not answer, these two come from its Node, so that its absence changes no add-on.
    has_gpus: bool = False
    fabric: str = ""
    # None, and 0, for a host that does not answer.
    probe: Probe | None = field(default=None, repr=False)
    mtu: int = 0
    is_member: bool = False
    # Whether --limit leaves it.
    is_selected: bool = True
    # By GPU, the profiles that mig_layout asks for; and the version of containerd. Empty where it is not known.
    mig_layout: Sequence[Sequence[str]] = ()
    containerd: tuple[int, ...] = ()


@dataclass(frozen=True)
class Facts:
    # The cluster-wide settings. Those that may differ are in each host's.
    settings: Mapping[str, Any] = field(repr=False)
    # All of the inventory's, whatever --limit says.
    hosts: Sequence[HostFacts]
    kubernetes_version: str
    cni: str
    # Every profile that some GPU model has.
    mig_profiles: Sequence[str] = ()
    # What this add-on's `remember` returned when it was last installed.
    remembered: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def control_planes(self) -> list[HostFacts]:
        return [host for host in self.hosts if host.control_plane]

    @cached_property
    def workers(self) -> list[HostFacts]:
        return [host for host in self.hosts if host.worker]

    @cached_property
    def gpu_hosts(self) -> list[HostFacts]:
        return [host for host in self.workers if host.has_gpus]

    @cached_property
    def tolerations(self) -> list[dict[str, str]]:
        """For a pod that belongs on every worker: the inventory's taints, but not those that keep a node empty."""
        taints = {taint for host in self.workers for taint in host.settings["node_taints"]}
        keys = {*map(_key, taints), GPU_TAINT_KEY, "bootstrap/hardware-missing"}
        return [{"key": key, "operator": "Exists"} for key in sorted(keys)]

    @cached_property
    def tolerations_anywhere(self) -> list[dict[str, str]]:
        """For a pod that may run on a control plane too."""
        taints = {taint for host in self.control_planes for taint in host.settings["node_taints"]}
        keys = {*map(_key, taints), *(each["key"] for each in self.tolerations), _CONTROL_PLANE}
        return [{"key": key, "operator": "Exists"} for key in sorted(keys)]


def _key(taint: str) -> str:
    return taint.rpartition(":")[0].partition("=")[0]
