"""Making sure of every host's packages before the first one is changed."""

from dataclasses import replace
from typing import Literal

from bootstrap.adapters.ansible import Ansible, Work
from bootstrap.adapters.ansible_events import Effects
from bootstrap.cluster.plan.types import Plan
from bootstrap.cluster.stragglers import Stragglers
from bootstrap.errors import Problem, Refused, grouped
from bootstrap.host.packages.manager import FULL_DISK
from bootstrap.observation import RoleEffect
from bootstrap.run import Run

State = Literal["available", "staged"]
_TITLES = {"available": "Checking that the packages can be installed", "staged": "Downloading the packages"}


def require(run: Run, state: State, hosts: Work) -> None:
    """Each host's variables name the roles in `bootstrap_package_roles`."""
    _refuse_errors(_check(run, state, hosts, run.ansible))


def require_available(run: Run, plan: Plan, stragglers: Stragglers | None = None, most_lost: int = 0) -> Plan:
    """Returns the plan without the hosts that dropped SSH or filled a disk meanwhile, up to `most_lost` of them."""
    needs = [its for its in plan.hosts.values() if its.needs_packages]
    work = [(its.host, {**its.variables, "bootstrap_package_roles": its.needs_packages}) for its in needs]
    effects = _check(run, "available", work, stragglers or run.ansible)
    expendable = stragglers.expendable.intersection(effects) if stragglers else ()
    lost = {name: step for name in expendable if (step := _remedy_for_host(effects[name]["packages"]))}
    skipped = [
        replace(plan.hosts[name], set_aside=Problem(effects.pop(name)["packages"].error, step, (name,)))
        for name, step in (lost.items() if len(lost) <= most_lost else ())
    ]
    _refuse_errors(effects)
    return plan.with_hosts(skipped)


def _remedy_for_host(effect: RoleEffect) -> str | None:
    """None unless the fault is the host's own, and so says nothing of the packages."""
    if effect.lost_connection:
        return "Run this again once it answers."
    return "Free some space, and run this again." if FULL_DISK in effect.error else None


def _check(run: Run, state: State, hosts: Work, player: Ansible | Stragglers) -> Effects:
    if not hosts:
        return {}
    run.phase(_TITLES[state])
    step = {"bootstrap_roles": ["packages"], "bootstrap_package_state": state}
    effects = player.play(
        "require_packages.yml", [(host, {**variables, **step}) for host, variables in hosts]
    )
    run.check_running()
    return effects


def _refuse_errors(effects: Effects) -> None:
    problems = [
        Problem(effect.message or effect.error, hosts=(name,))
        for name, roles in effects.items()
        for effect in roles.values()
        if effect.error
    ]
    if problems:
        raise Refused(*grouped(problems))
