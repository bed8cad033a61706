"""`bootstrap power`."""

import json
from collections.abc import Callable
from typing import Annotated, Literal

import typer

from bootstrap.cli.options import AnsibleFlags, InventoryPath, Json, Yes, ansible_flags
from bootstrap.errors import Refused


@ansible_flags
def power(
    path: InventoryPath,
    action: Annotated[
        Literal["status", "on", "off", "cycle"],
        typer.Argument(
            metavar="status|on|off|cycle", case_sensitive=False, help="off and cycle need --limit."
        ),
    ],
    flags: AnsibleFlags,
    yes: Yes = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="Cut the power even if the node may be in service or etcd needs it."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Read or switch hosts' power through their BMCs. A node in service must be drained first.

    \b
    Example: bootstrap power inventory/prod.ini cycle --limit gpu07.example.test
    """
    from bootstrap.cli.output import power as output
    from bootstrap.cli.terminal import Terminal
    from bootstrap.power.command import power

    cuts = action in ("off", "cycle")
    if cuts and flags.inventory.limit is None:
        raise Refused(f"power {action} needs --limit, to name the hosts whose power is cut.")
    terminal = Terminal("power", path, flags, as_json)
    with terminal.run(only_reads=action == "status") as run:
        outcome = power(run, action, force, lambda plan: terminal.confirm(plan, yes, destructive=cuts))
    if as_json:
        print(json.dumps({**output.as_json(outcome), "log": str(terminal.log)}, indent=2))
    output.show(terminal.progress.console if as_json else terminal.stdout, outcome)
    raise typer.Exit(outcome.exit_code)


COMMANDS: tuple[Callable[..., None], ...] = (power,)
