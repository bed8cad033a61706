"""The output of `bootstrap power`: each host's power state, and the action taken on the host."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bootstrap.cli.output import outcome as outcome_output
from bootstrap.cli.output.table import show_whole
from bootstrap.power.command import PowerOutcome

_STYLES = {"on": "green", "off": "red", "changing": "yellow", "unknown": "magenta"}


def as_json(outcome: PowerOutcome) -> dict[str, Any]:
    document = outcome_output.as_json(outcome)
    for name, host in document["hosts"].items():
        host["power"] = outcome.power.get(name)
    return document


def show(console: Console, outcome: PowerOutcome) -> None:
    has_changes = any(host.changes for host in outcome.hosts.values())
    table = Table("HOST", "POWER", box=None, pad_edge=False)
    if has_changes:
        table.add_column("DONE")
    for name, host in outcome.hosts.items():
        state = outcome.power.get(name, "unknown")
        done = [", ".join(host.changes) or "-"] if has_changes else []
        table.add_row(Text(name), Text(state, _STYLES[state]), *done)
    show_whole(console, table)
    for name, host in outcome.hosts.items():
        if host.error:
            console.print(Text(f"{name}: {host.error}"))
