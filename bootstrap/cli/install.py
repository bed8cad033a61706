"""`bootstrap install`."""

from typing import Annotated

import typer

from bootstrap.cli import hints
from bootstrap.cli.options import AnsibleFlags, InventoryPath, Json, Yes, ansible_flags
from bootstrap.errors import Exit, Refused


@ansible_flags
def install(
    path: InventoryPath,
    flags: AnsibleFlags,
    yes: Yes = False,
    erase_disks: Annotated[
        bool,
        typer.Option("--erase-disks", help="Install even onto a boot disk that holds data. Needs --limit."),
    ] = False,
    cut_power: Annotated[
        bool, typer.Option("--cut-power", help="Also install servers that are switched on but silent on SSH.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Put the first OS on blank servers. A server that answers on SSH, or is a node, is never erased.

    \b
    Example: bootstrap install site/inventory.ini
    """
    from bootstrap.cli.terminal import Terminal
    from bootstrap.install.command import install
    from bootstrap.install.plan.install_plan import InstallOptions

    if erase_disks and not (flags.inventory.limit or "").strip():
        raise Refused("--erase-disks needs --limit, to name the hosts whose data may be erased.")
    terminal = Terminal("install", path, flags, as_json)
    options = InstallOptions(erase_disks, cut_power)
    with terminal.run() as run:
        outcome = install(run, options, lambda plan: terminal.confirm(plan, yes, destructive=True))
    closing = f"Next: {hints.command('cluster', str(path))}" if outcome.exit_code is Exit.DONE else ""
    terminal.finish(outcome, outcome.exit_code, closing=closing)
