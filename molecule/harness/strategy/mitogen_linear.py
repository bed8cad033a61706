"""Lets Ansible find Mitogen's strategy wherever pip has put it."""

from ansible_mitogen.plugins.strategy.mitogen_linear import StrategyModule

__all__ = ["StrategyModule"]
