"""`bootstrap upgrade`."""

import re
from typing import Annotated

import typer

from bootstrap.cli.options import AnsibleFlags, InventoryPath, Json, Yes, ansible_flags
from bootstrap.errors import Refused

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(text: str, flag: str) -> float:
    duration = text.replace(" ", "").lower()
    if duration != "0" and not re.fullmatch(r"(\d+(\.\d+)?[smhd])+", duration):
        raise Refused(f"{flag} is {text!r}; it needs a duration with a unit, such as 90s, 30m, 1h30m or 7d.")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([\d.]+)([smhd])", duration))


@ansible_flags
def upgrade(
    path: InventoryPath,
    flags: AnsibleFlags,
    yes: Yes = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PART", help="Roll out only driver, rdma, runtime, os or kubernetes. Repeatable."
        ),
    ] = None,
    max_unavailable: Annotated[
        str, typer.Option(metavar="N|N%", help="How many nodes this rollout may have out of service.")
    ] = "1",
    max_absent: Annotated[
        str, typer.Option(metavar="N|N%", help="How many workers may be down or cordoned already.")
    ] = "10%",
    max_failures: Annotated[int, typer.Option(min=0, help="How many failed nodes to go on past.")] = 0,
    wait_for_jobs: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a cordoned node's GPU jobs get to finish.")
    ] = "0",
    evict_jobs: Annotated[
        bool, typer.Option("--evict-jobs", help="Evict GPU pods that are still running.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Evict pods that no controller would bring back.")
    ] = False,
    drain_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for a disruption budget.")
    ] = "2m",
    renew_certificates: Annotated[
        bool,
        typer.Option(
            "--renew-certificates", help="Renew the control planes' certificates before they are due."
        ),
    ] = False,
    no_rollback: Annotated[
        bool,
        typer.Option(
            "--no-rollback", help="Go ahead although no source has the installed packages any more."
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Roll out the changes that `cluster` held back, one drain per node. A node that fails is rolled back.

    Example: bootstrap upgrade inventory/prod.ini --only driver --max-unavailable 10% --wait-for-jobs 2h
    """
    from bootstrap.cli.terminal import Terminal
    from bootstrap.operations.upgrade import upgrade
    from bootstrap.plan.types import Share
    from bootstrap.plan.upgrade_plan import UpgradeOptions
    from bootstrap.rollout.drain import DrainPolicy

    options = UpgradeOptions(
        tuple(part.strip().lower() for given in only or () for part in given.split(",")),
        Share.parse(max_unavailable, "--max-unavailable"),
        Share.parse(max_absent, "--max-absent"),
        max_failures,
        renew_certificates,
        rollback=not no_rollback,
    )
    policy = DrainPolicy(
        seconds(wait_for_jobs, "--wait-for-jobs"),
        evict_jobs,
        force,
        seconds(drain_timeout, "--drain-timeout"),
    )
    terminal = Terminal("upgrade", path, flags, as_json)
    with terminal.run() as run:
        outcome = upgrade(run, options, policy, lambda plan: terminal.confirm(plan, yes, destructive=True))
    terminal.finish(outcome, outcome.exit_code)
