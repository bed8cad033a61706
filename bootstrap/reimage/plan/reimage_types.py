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
    # Also the hosts that an unfinished reimage has reinstalled already.
    again: bool = False
    # The control planes whose new host key is trusted although this run did not issue it.
    accept_host_keys: tuple[str, ...] = ()
    # As for `cluster`.
    accept_hardware: tuple[str, ...] = ()


@dataclass(frozen=True)
class NodeReimage:
    host: Host
    # The stored record of a rollout that it is still in.
    earlier: Record | None
    # Neither SSH nor its kubelet answers.
    is_dead: bool
    # It takes no work now, so the cluster loses nothing by its going.
    is_out: bool

    @property
    def stage(self) -> Stage:
        return self.earlier.reimage.stage if self.earlier else Stage.NOT_BEGUN

    @property
    def changes(self) -> list[str]:
        return self.changes_from(self.stage)

    def changes_from(self, stage: Stage) -> list[str]:
        steps = {
            Stage.LEAVE: f"take it out of {'etcd and ' * self.host.control_plane}the cluster",
            Stage.INSTALL: f"reinstall its OS, by {self.host.settings['reimage_method']}",
            Stage.JOIN: "join it, restore its labels, taints and annotations, and gate it",
        }
        return list(steps.values())[list(steps).index(stage) if stage else 0 :]


@dataclass(frozen=True)
class ReimagePlan:
    nodes: dict[str, NodeReimage] = field(default_factory=dict)
    set_aside: dict[str, Problem] = field(default_factory=dict)
    # Those that an unfinished reimage has done.
    done: list[str] = field(default_factory=list)
    # By node name: stuck nodes that someone has since uncordoned, and records of hosts that the inventory has lost.
    forget: list[str] = field(default_factory=list)
    # What to store before the first drain. None removes an entry.
    progress: dict[str, str | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
