"""`bootstrap validate` and `collect`."""

import contextlib
import json
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bootstrap.cli.options import AnsibleFlags, Json, ansible_flags
from bootstrap.cli.output_files import check_is_no_inventory
from bootstrap.errors import Exit, Refused, name_hosts

if TYPE_CHECKING:
    from bootstrap.validate.evidence_folder import Evidence

OptionalInventory = Annotated[
    Path | None, typer.Argument(metavar="[INV]", help="An Ansible inventory.", show_default=False)
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Use this kubeconfig. Without INV, only the cluster is checked."),
]


class Level(StrEnum):
    QUICK = "quick"
    LOAD = "load"


LevelOption = Annotated[
    Level, typer.Option(case_sensitive=False, help="With load, also stress-test the idle or drained nodes.")
]


def _overrides(path: Path | None, flags: AnsibleFlags) -> dict[str, Any]:
    """Returns the settings given with -e when there is no inventory. With an inventory, loading it applies them."""
    from bootstrap.validate import subjects

    if not path and flags.inventory.limit:
        raise Refused("--limit needs an inventory.")
    return {} if path else subjects.overrides(flags.inventory.extra_vars)


def _gather(
    command: str, path: Path | None, kubeconfig: Path | None, level: Level, flags: AnsibleFlags
) -> "list[Evidence]":
    from bootstrap.cli.interrupt import ending_promptly
    from bootstrap.cli.output.progress import LiveProgress
    from bootstrap.cli.terminal import Terminal
    from bootstrap.validate import collect

    if kubeconfig and not kubeconfig.is_file():
        raise Refused(f"--kubeconfig names {kubeconfig}, which is not a file.")
    if path:
        if kubeconfig and level is Level.LOAD:
            raise Refused("The load checks go by the inventory or by --kubeconfig. Give one of the two.")
        with Terminal(command, path, flags).run(only_reads=level is Level.QUICK) as run:
            return collect.collect(run, kubeconfig, level is Level.LOAD)
    if not kubeconfig:
        offline = ", --from DIR" if command == "validate" else ""
        raise Refused(f"{command} needs an inventory{offline} or --kubeconfig FILE.")
    progress = LiveProgress()
    with ending_promptly() if level is Level.QUICK else contextlib.nullcontext(), progress.showing():
        progress.phase("Looking at the cluster")
        return collect.from_kubeconfig(kubeconfig, _overrides(path, flags), level is Level.LOAD, progress)


@ansible_flags
def validate(
    flags: AnsibleFlags,
    path: OptionalInventory = None,
    level: LevelOption = Level.QUICK,
    kubeconfig: Kubeconfig = None,
    folder: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="Check a folder that `collect` wrote, offline."),
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the results as JUnit XML.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the results as one HTML page.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check GPUs, fabric and cluster, and name what is at fault. The quick checks change nothing.

    \b
    Example: bootstrap validate inventory/prod.ini --html report.html
    """
    from rich.console import Console

    from bootstrap.cli.output import verdict_page, verdicts
    from bootstrap.validate import evidence_folder
    from bootstrap.validate.command import judge

    if folder and (path or kubeconfig):
        raise Refused("--from judges a folder by itself. Leave out the inventory and --kubeconfig.")
    overrides = _overrides(path, flags)
    for file in filter(None, (junit, html)):
        if file.is_dir() or not file.parent.is_dir():
            raise Refused(f"{file} cannot be written. Name a file in a folder that exists.")
        check_is_no_inventory(file, path)
    evidence = evidence_folder.read(folder) if folder else _gather("validate", path, kubeconfig, level, flags)
    if folder and (strays := [p.name for p in evidence_folder.strays(folder) if p not in (junit, html)]):
        print(
            verdicts.plain(f"Not judged, since not in a host's folder: {name_hosts(strays)}."),
            file=sys.stderr,
        )
    report = judge(evidence, overrides, needs_load=level is Level.LOAD)
    if as_json:
        print(json.dumps(verdicts.as_json(report), indent=2))
    verdicts.show(Console(stderr=as_json, markup=False, highlight=False, emoji=False, soft_wrap=True), report)
    if junit:
        junit.write_text(verdicts.as_junit(report), encoding="utf-8")
    if html:
        html.write_text(verdict_page.render(report), encoding="utf-8")
    raise typer.Exit(report.exit_code)


@ansible_flags
def collect(
    flags: AnsibleFlags,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.")],
    path: OptionalInventory = None,
    level: LevelOption = Level.QUICK,
    kubeconfig: Kubeconfig = None,
    as_json: Json = False,
) -> None:
    """Save the data that `validate` checks, without secrets. Use it for a vendor's ticket or `validate --from`.

    \b
    Example: bootstrap collect inventory/prod.ini -o evidence --limit gpu07.example.test
    """
    from bootstrap.cli.output.verdicts import plain
    from bootstrap.health.checks.outputs import UNREACHABLE
    from bootstrap.validate import evidence_folder

    evidence_folder.check_unused(output)
    evidence = _gather("collect", path, kubeconfig, level, flags)
    evidence_folder.save(output, evidence)
    errors = {each.host: each.files[UNREACHABLE] for each in evidence if UNREACHABLE in each.files}
    for host, error in errors.items():
        print(plain(f"{host}: {error}"), file=sys.stderr)
    if as_json:
        hosts = {
            each.host: {"files": sorted(each.files), "error": errors.get(each.host)} for each in evidence
        }
        print(json.dumps({"folder": str(output), "hosts": hosts}, indent=2))
    lacking = f", without that of {name_hosts(list(errors))}" if errors else ""
    print(f"The evidence is in {output}{lacking}.", file=sys.stderr if as_json else sys.stdout)
    answered = [each for each in evidence if each.host not in errors]
    raise typer.Exit(Exit.FAILED if not answered else Exit.SET_ASIDE if errors else Exit.DONE)


COMMANDS: tuple[Callable[..., None], ...] = (validate, collect)
