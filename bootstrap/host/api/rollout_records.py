"""Where each node stands in a rollout."""

from __future__ import annotations

from typing import Any

from . import node_records

_KIND = "rollout"


def load() -> dict[str, dict[str, Any]]:
    return node_records.load(_KIND)


def save(node: str, record: dict[str, Any]) -> None:
    node_records.save(_KIND, node, record)


def remove(node: str) -> None:
    node_records.remove(_KIND, node)
