"""Mitogen's linear strategy, with the same patches as the bootstrap command's strategy."""

import runpy
from pathlib import Path

from ansible_mitogen.plugins.strategy.mitogen_linear import StrategyModule

__all__ = ["StrategyModule"]

runpy.run_path(str(Path(__file__).parents[3] / "playbooks/strategy_plugins/bootstrap_free.py"))
