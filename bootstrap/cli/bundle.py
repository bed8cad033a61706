"""`bootstrap bundle`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from bootstrap.cli.options import AnsibleFlags, InventoryPath, Json, ansible_flags
from bootstrap.errors import Exit, Refused


@ansible_flags
def bundle(
    path: InventoryPath,
    flags: AnsibleFlags,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="The bundle's folder. An earlier bundle there is extended."
        ),
    ] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Only print what the bundle would hold.")] = False,
    no_wheels: Annotated[
        bool, typer.Option("--no-wheels", help="Leave out bootstrap itself and its dependencies.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Gather all downloads for an air-gapped site. Contacts no host of the inventory.

    \b
    Example: bootstrap bundle inventory/prod.ini -o /media/usb/bundle
    """
    from bootstrap.bundle.command import bundle as gather
    from bootstrap.cli.output.progress import LiveProgress
    from bootstrap.inventory.load import load

    if not (output or only_list):
        raise Refused("bundle needs --output DIR, or --list.")
    if flags.inventory.limit is not None:
        raise Refused("bundle takes no --limit, because a bundle must cover the whole inventory.")
    inventory, progress = load(path, flags.inventory), LiveProgress()
    for warning in inventory.warnings:
        progress.say(f"Warning: {warning}")
    try:
        with progress.showing():
            gathered = gather(inventory, None if only_list else output, not no_wheels, progress.phase)
    except KeyboardInterrupt:
        progress.say("Interrupted. The same command goes on from here.")
        raise typer.Exit(Exit.INTERRUPTED) from None
    for warning in gathered.warnings:
        progress.say(f"Warning: {warning}")
    if as_json:
        print(json.dumps(vars(gathered), indent=2))
    elif only_list:
        print("\n".join(f"{kind} {name}" for kind, names in gathered.items.items() for name in names))
    else:
        total, new = gathered.total_bytes >> 20, gathered.new_bytes >> 20
        counts = ", ".join(f"{kind}s: {len(names)}" for kind, names in gathered.items.items())
        print(f"{output} holds {total} MiB, of which {new} MiB are new ({counts}).")
        print(f"The SHA-256 of its manifest.json is {gathered.manifest_sha256}.")
        print("Carry the folder to the site, and set offline_bundle to its path there.")
