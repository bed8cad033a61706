"""`bootstrap discover`."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from bootstrap.cli.options import AskVaultPass, Json, VaultId, VaultPasswordFile
from bootstrap.errors import Exit
from bootstrap.model import InventoryOptions


def discover(
    file: Annotated[Path, typer.Argument(metavar="FILE.csv", help="A spreadsheet with one BMC in each row.")],
    directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write or extend inventory.ini.")
    ],
    extra_vars: Annotated[
        list[str] | None,
        typer.Option(
            "--extra-vars",
            "-e",
            metavar="VARS",
            help="Set bmc_username, bmc_password_env, bmc_password, bmc_ca_file or bmc_timeout: k=v, JSON or @file.",
        ),
    ] = None,
    user: Annotated[
        str | None, typer.Option("--user", "-u", metavar="USER", help="The ansible_user of a new inventory.")
    ] = None,
    vault_id: VaultId = None,
    vault_password_file: VaultPasswordFile = None,
    ask_vault_pass: AskVaultPass = False,
    forks: Annotated[
        int, typer.Option("--forks", "-f", metavar="N", min=1, help="BMCs to ask at once.")
    ] = 1000,
    as_json: Json = False,
) -> None:
    """Write an inventory from a spreadsheet of BMCs. Changes nothing on a server.

    With a vault password, the BMCs' passwords are stored encrypted. Without one, they are not stored.

    \b
    Example: bootstrap discover bmcs.csv -o site --ask-vault-pass
    """
    from bootstrap.cli.interrupt import ending_promptly
    from bootstrap.cli.output import discover as output
    from bootstrap.cli.output.progress import LiveProgress
    from bootstrap.discover.command import discover

    options = InventoryOptions(
        extra_vars=tuple(extra_vars or ()),
        user=user,
        vault_ids=tuple(vault_id or ()),
        vault_password_files=tuple(vault_password_file or ()),
        ask_vault_password=ask_vault_pass,
    )
    progress = LiveProgress()
    try:
        with ending_promptly(), contextlib.ExitStack() as display:

            def announce(title: str) -> None:
                # The display starts only now, since it would draw over the prompt for the vault password.
                display.enter_context(progress.showing())
                progress.phase(title)

            result = discover(file, directory, options, forks, announce)
    except KeyboardInterrupt:
        progress.say("Interrupted. Nothing is lost: run the same command again.")
        raise typer.Exit(Exit.INTERRUPTED) from None
    if as_json:
        print(json.dumps(output.document(result), indent=2))
    output.show(result, to_stderr=as_json)
    raise typer.Exit(result.outcome.exit_code)


COMMANDS: tuple[Callable[..., None], ...] = (discover,)
