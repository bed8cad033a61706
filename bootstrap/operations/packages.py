"""Making sure of every host's packages before the first one is changed."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from bootstrap.errors import Problem, Refused
from bootstrap.model import Host
from bootstrap.operations.run import Run
from bootstrap.plan.preflight import grouped
from bootstrap.plan.types import Plan

_TITLES = {"available": "Checking that the packages can be installed", "staged": "Downloading the packages"}


def require(
    run: Run, state: Literal["available", "staged"], hosts: Sequence[tuple[Host, Mapping[str, Any]]]
) -> None:
    """Each host's variables name the roles in `bootstrap_package_roles`."""
    if not hosts:
        return
    run.phase(_TITLES[state])
    step = {"bootstrap_roles": ["packages"], "bootstrap_package_state": state}
    effects = run.ansible.play(
        "require_packages.yml", [(host, {**variables, **step}) for host, variables in hosts]
    )
    run.check_running()
    problems = [
        Problem(effect.error.partition("failed: ")[2] or effect.error, hosts=(name,))
        for name, roles in effects.items()
        for effect in roles.values()
        if effect.error
    ]
    if problems:
        raise Refused(*grouped(problems))


def require_available(run: Run, plan: Plan) -> None:
    needs = [its for its in plan.hosts.values() if its.needs_packages]
    work = [(its.host, {**its.variables, "bootstrap_package_roles": its.needs_packages}) for its in needs]
    require(run, "available", work)
