"""A reimage's plan: what is shown to the operator, and then carried out."""

from dataclasses import dataclass, field

from bootstrap.errors import Problem
from bootstrap.maintenance.core.rollout_rules import Budgets
from bootstrap.model import Host
from bootstrap.state.rollout_record import Record, Stage


@dataclass(frozen=True)
class ReimageOptions:
    budgets: Budgets = field(default_factory=Budgets)
    erase_local_volumes: bool = False
    # Start over: also reinstall the selected hosts that an unfinished reimage has begun, or has reinstalled already.
    again: bool = False
    # The control planes whose new host key is trusted although this run did not issue it.
    accept_host_keys: tuple[str, ...] = ()
    # The hosts whose current GPUs, NVLinks and ports replace those recorded on their Nodes. These hosts must still
    # meet the inventory's settings, such as gpu_count.
    accept_hardware: tuple[str, ...] = ()


@dataclass(frozen=True)
class NodeReimage:
    host: Host
    # The node's record from an earlier rollout that did not finish with it.
    earlier: Record | None
    # True if the host answers neither on SSH nor through its kubelet. Once its reimage has begun, any failure to log in
    # is enough.
    is_dead: bool
    # True if the node is out of service already, so that reimaging it costs the cluster no capacity.
    is_out: bool

    @property
    def stage(self) -> Stage:
        return self.earlier.reimage.stage if self.earlier else Stage.NOT_BEGUN

    @property
    def changes(self) -> list[str]:
        return self.changes_from(self.stage)

    def changes_from(self, stage: Stage) -> list[str]:
        leaves = "etcd and the cluster" if self.host.control_plane else "the cluster"
        steps = {
            Stage.LEAVE: f"take it out of {leaves}",
            Stage.INSTALL: f"reinstall its OS, by {self.host.settings['reimage_method']}",
            Stage.JOIN: "join it, restore its labels, taints and annotations, and gate it",
        }
        return list(steps.values())[list(steps).index(stage) if stage else 0 :]


@dataclass(frozen=True)
class ReimagePlan:
    nodes: dict[str, NodeReimage] = field(default_factory=dict)
    set_aside: dict[str, Problem] = field(default_factory=dict)
    # The hosts that an unfinished reimage has reinstalled already. This run skips them.
    done: list[str] = field(default_factory=list)
    # The names of the nodes whose rollout records are to be deleted: selected stuck nodes that someone has since
    # uncordoned, and nodes of an earlier reimage that are no longer in the inventory.
    forget: list[str] = field(default_factory=list)
    # The progress entries to store before the first drain, by node name. None removes an entry.
    progress: dict[str, str | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
