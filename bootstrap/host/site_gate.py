"""Runs upgrade_gate_command, the site's own check that a node may return to service."""

from __future__ import annotations

from .shell import attempt, last_lines


def objection(command: str, node_name: str, timeout: float) -> str:
    code, out, err = attempt(["sh", "-c", command], timeout, {"BOOTSTRAP_NODE": node_name}, exact=True)
    return f"upgrade_gate_command exited with {code}.{last_lines(out + err, 4)}" if code else ""
