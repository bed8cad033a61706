"""The output of `bootstrap discover`."""

import shlex
from collections import defaultdict
from typing import Any

from rich.console import Console
from rich.table import Table

from bootstrap.cli.output.outcome import as_json
from bootstrap.cli.output.table import show_whole
from bootstrap.discover.command import Result
from bootstrap.discover.plan.peers import traits
from bootstrap.errors import name_hosts


def document(result: Result) -> dict[str, Any]:
    report = as_json(result.outcome)
    for found in result.found:
        report["hosts"][found.name] |= {
            "bmc_address": str(found.visit.bmc),
            "fingerprint": found.answer.fingerprint or None,
            "boot_disk": result.disks[found.name].id or None,
            "hardware": found.server,
        }
    pools = defaultdict(list)
    for host in result.inventory.hosts:
        if host.pool:
            pools[host.pool].append(host.name)
    return {
        **report,
        "inventory": str(result.path) if result.inventory.exists else None,
        "pools": dict(pools),
        "edits": [str(edit) for edit in result.edits],
    }


def show(result: Result, to_stderr: bool) -> None:
    console = Console(stderr=to_stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    outcome = result.outcome
    if result.found:
        show_whole(console, _table(result))
        console.print()
    for name, host in outcome.hosts.items():
        if host.error:
            console.print(f"Set aside: {name}: {host.error}", style="red")
    for warning in outcome.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    if outcome.error:
        console.print(f"Failed: {outcome.error}", style="red")
        return
    added = sum(bool(host.changes) for host in outcome.hosts.values())
    set_aside = sum(host.set_aside for host in outcome.hosts.values())
    console.print(
        f"Servers read: {len(result.found)}. Added to {result.path}: {added}. Set aside: {set_aside}."
    )
    if result.edits:
        console.print("Still to do:")
        for edit in result.edits:
            console.print(f"- {edit}")
    console.print(f"Review the file, then run: bootstrap inventory {shlex.quote(str(result.path))}")


def _table(result: Result) -> Table:
    """Returns a table with one row for each group and kind of server."""
    groups = {
        host.name: "control plane"
        if host.is_control_plane
        else host.pool or ("workers" if host.is_worker else "none")
        for host in result.inventory.hosts
    }
    alike = defaultdict(list)
    for found in result.found:
        server = found.server
        model = f"{server['manufacturer']} {server['model']}".strip()
        alike[groups.get(found.name, "none"), model, traits(server).get("GPUs", "unknown")].append(found.name)
    table = Table("GROUP", "MODEL", "GPUS", "COUNT", "HOSTS", box=None, pad_edge=False)
    for cells, names in sorted(alike.items()):
        table.add_row(*cells, str(len(names)), name_hosts(names, 3))
    return table
