"""Checks that every host can get its packages, before any host is changed."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from bootstrap.adapters.ansible import Work
from bootstrap.adapters.ansible_events import Effects
from bootstrap.cluster.plan.types import HostPlan, Plan
from bootstrap.cluster.stragglers import Stragglers, open_stragglers
from bootstrap.errors import Failed, Problem, Refused, grouped
from bootstrap.host.packages.manager import FULL_DISK_SIGNS, STILL_LOCKED
from bootstrap.observation import RoleEffect
from bootstrap.offline import delivery
from bootstrap.run import Run

State = Literal["available", "staged"]
_TITLES = {"available": "Checking that the packages can be installed", "staged": "Downloading the packages"}


def require(run: Run, state: State, hosts: Work) -> None:
    """Raises `Refused` unless every host's packages are installable ("available") or get downloaded ("staged").

    `state` says which of the two. The packages are those of the roles in the host's variable `bootstrap_package_roles`.
    """
    _refuse_errors(run, _check(run, state, hosts, run.ansible.play))


def stage_unless_hung(run: Run, hosts: Work) -> dict[str, Problem]:
    """Like `require` with "staged", but goes on without some hosts, and returns the problem of each.

    Those are the hosts that hang, and those for which `fault_of_host` finds a problem.
    """
    names = [host.name for host, _ in hosts]
    with open_stragglers(run, names) as stragglers:
        effects = _check(run, "staged", hosts, stragglers.play_unless_hung)
    left_out = {}
    for name in names:
        if name not in effects:
            found = "It made no progress with its packages for minutes, so it was left unchanged."
            step = "Check its disks, end any apt or dkms process that hangs, and run this again."
            left_out[name] = Problem(found, step, (name,))
        elif problem := fault_of_host(name, effects[name]["packages"]):
            left_out[name] = problem
            del effects[name]
    _refuse_errors(run, effects)
    return left_out


def require_available(run: Run, plan: Plan, stragglers: Stragglers | None = None, most_lost: int = 0) -> Plan:
    """Refuses unless every host's packages can be installed, and returns the plan to go on with.

    There is one exception, if `stragglers` is given. Workers and joining control planes for which `fault_of_host`
    finds a problem are set aside in the returned plan, if there are at most `most_lost` of them.

    The plan's offline bundle is delivered first, since the packages come from there. Workers on which that fails count
    towards `most_lost` too.
    """
    # Without `stragglers`, the caller is in the middle of a rollout, and tries again after a refusal. A failure would
    # end the rollout for every node.
    try:
        failed = delivery.deliver(run, plan.bundle, most_lost)
    except Failed as error:
        if stragglers:
            raise
        run.check_running()
        raise Refused(*error.problems) from None
    for problem in failed:
        # A worker outside --limit has no plan of its own.
        host = plan.bundle.hosts[problem.hosts[0]].host
        host_plan = plan.hosts.get(host.name, HostPlan(host))
        plan = plan.with_hosts([replace(host_plan, set_aside=host_plan.set_aside or problem)])
    with delivery.after_delivery(plan.bundle) if stragglers else contextlib.nullcontext():
        return _with_available(
            run, plan, stragglers, most_lost - len(failed), {each.hosts[0] for each in failed}
        )


def _with_available(
    run: Run, plan: Plan, stragglers: Stragglers | None, most_lost: int, left_out: set[str]
) -> Plan:
    needs = [each for name, each in plan.hosts.items() if each.needs_packages and name not in left_out]
    work = [
        (host_plan.host, {**host_plan.variables, "bootstrap_package_roles": host_plan.needs_packages})
        for host_plan in needs
    ]
    effects = _check(run, "available", work, (stragglers or run.ansible).play)
    expendable = stragglers.expendable.intersection(effects) if stragglers else ()
    faults = {name: fault for name in expendable if (fault := fault_of_host(name, effects[name]["packages"]))}
    lost = faults if len(faults) <= most_lost else {}
    _refuse_errors(run, {name: roles for name, roles in effects.items() if name not in lost})
    return plan.with_hosts(replace(plan.hosts[name], set_aside=problem) for name, problem in lost.items())


def fault_of_host(name: str, effect: RoleEffect) -> Problem | None:
    """Returns the problem if the host lost its SSH connection, has a full disk, or its package manager stays locked.

    Such a failure says nothing about the packages, so a run may go on with the other hosts.
    """
    if effect.lost_connection:
        return Problem(effect.error, "Run this again once it answers.", (name,))
    if any(sign in effect.error for sign in FULL_DISK_SIGNS):
        return Problem(effect.error, "Free some space, and run this again.", (name,))
    # An apt that hung in an earlier run may still hold its lock, and must not block every later run.
    if STILL_LOCKED in effect.error:
        return Problem(effect.message or effect.error, hosts=(name,))
    return None


def _check(run: Run, state: State, hosts: Work, play: Callable[[str, Work], Effects]) -> Effects:
    if not hosts:
        return {}
    if run.inventory.settings["offline_bundle"]:
        # A bundle's indexes also list the packages that the bundle lacks, so only a download proves anything.
        state = "staged"
    run.phase(_TITLES[state])
    step = {"bootstrap_roles": ["packages"], "bootstrap_package_state": state}
    effects = play("require_packages.yml", [(host, {**variables, **step}) for host, variables in hosts])
    run.check_running()
    return effects


def _refuse_errors(run: Run, effects: Effects) -> None:
    problems = [
        Problem(effect.message or effect.error, hosts=(name,))
        for name, roles in effects.items()
        for effect in roles.values()
        if effect.error
    ]
    if problems and run.inventory.settings["offline_bundle"]:
        step = "If the bundle lacks a package, name it in bundle_packages, or its kernel in bundle_kernels."
        problems.append(Problem(f"{step} Then run `bootstrap bundle` again."))
    if problems:
        raise Refused(*grouped(problems))
