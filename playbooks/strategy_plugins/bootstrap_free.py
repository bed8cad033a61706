"""Ansible's free strategy over Mitogen, without the habits of either that slow these roles down."""

from functools import cache
from typing import Any

import mitogen.minify
from ansible.plugins.loader import filter_loader, lookup_loader, test_loader
from ansible_mitogen import affinity, module_finder, planner
from ansible_mitogen.plugins.strategy.mitogen_free import StrategyModule

__all__ = ["StrategyModule"]

DOCUMENTATION = """
name: bootstrap_free
short_description: Mitogen's free strategy, tuned for bootstrap's roles
description: [Used by the bootstrap command.]
"""

_should_fork = planner.NewStylePlanner.should_fork
_walk_imports = module_finder.walk_imports


def _forks_unless_ours(self: Any) -> bool:
    """Mitogen forks for any module with module_utils of its own, and then compiles them all for every task."""
    is_ours = any("bootstrap_host" in name for name, _, _ in self.get_module_map()["custom"])
    return not is_ours and bool(_should_fork(self))


planner.NewStylePlanner.should_fork = _forks_unless_ours
# Each play would pin itself to the same CPUs, and two plays run side by side.
affinity.policy = affinity.Policy()
# To find a module's imports, Mitogen would compile all the shared code again for each module.
module_finder.compile = cache(compile)
module_finder.walk_imports = cache(lambda *arguments: tuple(_walk_imports(*arguments)))
# Stripping its own comments takes longer than sending them.
mitogen.minify.minimize_source = mitogen.core.to_text
# Every task is a fork of this process, and would load these anew.
filter_loader.get("bool")
test_loader.get("truthy")
lookup_loader.get("vars", class_only=True)
