"""Ansible's free strategy over Mitogen, with patches for the parts of both that slow bootstrap's roles down."""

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
    """Runs bootstrap's modules without a fork.

    Mitogen forks for any module that has its own module_utils, and then compiles those again for every task.
    """
    is_ours = any("bootstrap_host" in name for name, _, _ in self.get_module_map()["custom"])
    return not is_ours and bool(_should_fork(self))


planner.NewStylePlanner.should_fork = _forks_unless_ours
# Mitogen would pin every play to the same CPUs, and bootstrap runs two plays side by side.
affinity.policy = affinity.Policy()
# To find a module's imports, Mitogen would compile all the shared code again for each module.
module_finder.compile = cache(compile)
module_finder.walk_imports = cache(lambda *arguments: tuple(_walk_imports(*arguments)))
# Mitogen strips the comments from its own source before sending it, which takes longer than sending them.
mitogen.minify.minimize_source = mitogen.core.to_text
# Every task runs in a fork of this process. Loading these plugins now saves each task from loading them.
filter_loader.get("bool")
test_loader.get("truthy")
lookup_loader.get("vars", class_only=True)
