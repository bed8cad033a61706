"""`bootstrap upgrade`."""

from typing import Annotated

import typer

from bootstrap.cli.options import AnsibleFlags, InventoryPath, Json, Yes, ansible_flags
from bootstrap.cli.rollout_flags import (
    DrainTimeout,
    EvictJobs,
    Force,
    MaxAbsent,
    MaxFailures,
    MaxUnavailable,
    WaitForJobs,
    budgets,
    drain_policy,
    seconds,
)
from bootstrap.errors import Refused

__all__ = ["seconds", "upgrade"]

_DEADLINE = "14d"


@ansible_flags
def upgrade(
    path: InventoryPath,
    flags: AnsibleFlags,
    yes: Yes = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PART",
            help="Roll out only driver, network, rdma, runtime, os, kubernetes, certificates or charts. Repeatable.",
        ),
    ] = None,
    max_unavailable: MaxUnavailable = "1",
    max_absent: MaxAbsent = "10%",
    max_failures: MaxFailures = 0,
    when_idle: Annotated[
        bool,
        typer.Option(
            "--when-idle", help="Take each node when its GPU jobs end, and keep its GPUs at work until then."
        ),
    ] = False,
    deadline: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help=f"How long --when-idle lasts, {_DEADLINE} unless given. Then --wait-for-jobs and --evict-jobs apply.",
        ),
    ] = None,
    wait_for_jobs: WaitForJobs = "0",
    evict_jobs: EvictJobs = False,
    force: Force = False,
    drain_timeout: DrainTimeout = "2m",
    gate: Annotated[
        str,
        typer.Option(
            metavar="quick|load",
            help="The checks before a node returns to service. With load, the node must also pass the load "
            "checks and be no slower than before.",
        ),
    ] = "quick",
    renew_certificates: Annotated[
        bool,
        typer.Option(
            "--renew-certificates", help="Renew the control planes' certificates before they are due."
        ),
    ] = False,
    no_rollback: Annotated[
        bool,
        typer.Option(
            "--no-rollback",
            help="Go ahead without rollback, as when no repository has the installed versions.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Roll out the changes that `cluster` held back. Each node is drained once, and rolled back if it fails.

    \b
    Example: bootstrap upgrade inventory/prod.ini --only driver --max-unavailable 10% --wait-for-jobs 2h
    """
    from bootstrap.cli.terminal import Terminal
    from bootstrap.maintenance.core.idle_order import WhenIdle
    from bootstrap.upgrade.command import upgrade
    from bootstrap.upgrade.plan.options import UpgradeOptions

    if deadline is not None and not when_idle:
        raise Refused("--deadline says how long --when-idle lasts. Add --when-idle, or drop --deadline.")
    idle_seconds = seconds(_DEADLINE if deadline is None else deadline, "--deadline")
    options = UpgradeOptions(
        tuple(part.strip().lower() for given in only or () for part in given.split(",")),
        budgets(max_unavailable, max_absent, max_failures),
        renew_certificates,
        rollback=not no_rollback,
        gate=gate.strip().lower(),
        when_idle=WhenIdle(idle_seconds) if when_idle else None,
    )
    policy = drain_policy(wait_for_jobs, evict_jobs, force, drain_timeout)
    terminal = Terminal("upgrade", path, flags, as_json)
    with terminal.run() as run:
        outcome = upgrade(run, options, policy, lambda plan: terminal.confirm(plan, yes, destructive=True))
    terminal.finish(outcome, outcome.exit_code)
