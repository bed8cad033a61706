"""The flags of every command that drains nodes."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from bootstrap.errors import Refused

if TYPE_CHECKING:
    from bootstrap.maintenance.core.drain import DrainPolicy
    from bootstrap.maintenance.core.rollout_rules import Budgets

MaxUnavailable = Annotated[
    str, typer.Option(metavar="N|N%", help="How many nodes this rollout may have out of service.")
]
MaxAbsent = Annotated[
    str, typer.Option(metavar="N|N%", help="How many workers may be down or cordoned already.")
]
MaxFailures = Annotated[int, typer.Option(min=0, help="How many nodes may fail before the rollout stops.")]
WaitForJobs = Annotated[
    str, typer.Option(metavar="DURATION", help="How long a cordoned node's GPU jobs get to finish.")
]
EvictJobs = Annotated[bool, typer.Option("--evict-jobs", help="Evict GPU pods that are still running.")]
Force = Annotated[
    bool, typer.Option("--force", help="Also evict pods that have no controller to recreate them.")
]
EraseLocalVolumes = Annotated[
    bool,
    typer.Option("--erase-local-volumes", help="Go ahead although persistent data on the node will be lost."),
]
DrainTimeout = Annotated[
    str, typer.Option(metavar="DURATION", help="How long a PodDisruptionBudget may block a drain.")
]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(text: str, flag: str) -> float:
    duration = text.replace(" ", "").lower()
    if duration != "0" and not re.fullmatch(r"(\d+(\.\d+)?[smhd])+", duration):
        raise Refused(f"{flag} is {text!r}; it needs a duration with a unit, such as 90s, 30m, 1h30m or 7d.")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([\d.]+)([smhd])", duration))


def budgets(max_unavailable: str, max_absent: str, max_failures: int) -> "Budgets":
    from bootstrap.maintenance.core.rollout_rules import Budgets
    from bootstrap.state.share import Share

    return Budgets(
        Share.parse(max_unavailable, "--max-unavailable"),
        Share.parse(max_absent, "--max-absent"),
        max_failures,
    )


def drain_policy(wait_for_jobs: str, evict_jobs: bool, force: bool, drain_timeout: str) -> "DrainPolicy":
    from bootstrap.maintenance.core.drain import DrainPolicy

    return DrainPolicy(
        seconds(wait_for_jobs, "--wait-for-jobs"),
        evict_jobs,
        force,
        seconds(drain_timeout, "--drain-timeout"),
    )
