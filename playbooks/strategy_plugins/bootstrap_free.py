"""Ansible's free strategy over Mitogen, without two of Mitogen's habits that slow these roles down."""

from typing import Any

from ansible_mitogen import affinity, planner
from ansible_mitogen.plugins.strategy.mitogen_free import StrategyModule

__all__ = ["StrategyModule"]

DOCUMENTATION = """
name: bootstrap_free
short_description: Mitogen's free strategy, tuned for bootstrap's roles
description: [Used by the bootstrap command.]
"""

_should_fork = planner.NewStylePlanner.should_fork


def _forks_unless_ours(self: Any) -> bool:
    """Mitogen forks for any module with module_utils of its own, and then compiles them all for every task."""
    is_ours = any("bootstrap_host" in name for name, _, _ in self.get_module_map()["custom"])
    return not is_ours and bool(_should_fork(self))


planner.NewStylePlanner.should_fork = _forks_unless_ours
# Each play would pin itself to the same CPUs, and two plays run side by side.
affinity.policy = affinity.Policy()
