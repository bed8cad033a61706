"""Joining reinstalled hosts as `cluster` would, but without letting them take work."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bootstrap.cluster import packages
from bootstrap.cluster.phases import apply_plan
from bootstrap.cluster.plan.types import HostPlan, Plan, PlanOptions
from bootstrap.cluster.planning import plan_for
from bootstrap.errors import Problem, Refused
from bootstrap.model import Host
from bootstrap.observation import Observation
from bootstrap.run import Run
from bootstrap.state.requests import probe_request
from bootstrap.state.rollout_record import REIMAGE
from bootstrap.state.survey import Survey

# The rollout has its own count of the absent.
_OPTIONS = PlanOptions(max_absent=None, for_rollout=REIMAGE, admit=False)


@dataclass
class Rejoined:
    survey: Survey
    joined: dict[str, HostPlan] = field(default_factory=dict)
    # Nothing was done to these. A clock or a network that has just come up may still settle.
    unfit: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def rejoin(run: Run, earlier: Survey, hosts: Sequence[Host], accept_hardware: tuple[str, ...]) -> Rejoined:
    result = Rejoined(_look_again(run, earlier, hosts))
    names = {host.name for host in hosts}
    while going := frozenset(names - result.unfit.keys()):
        survey = Survey(replace(run.inventory, selected=going), result.survey.observation)
        try:
            plan = _plan(run, survey, replace(_OPTIONS, accept_hardware=accept_hardware))
        except Refused as refusal:
            result.unfit |= _by_host(refusal.problems, going)
            continue
        outcome = apply_plan(run, survey, plan)
        for name, its in plan.hosts.items():
            if error := outcome.hosts[name].error or outcome.error:
                result.failed[name] = error
            else:
                result.joined[name] = its
        result.warnings = outcome.warnings
        break
    return result


def _look_again(run: Run, earlier: Survey, hosts: Sequence[Host]) -> Survey:
    """Only at these and the control planes: a look at the whole fleet for each node would grow with its square."""
    joining = {host.name for host in hosts}
    looked_at = {host.name: host for host in (*hosts, *earlier.control_planes)}
    seen = run.fleet.observe(looked_at.values(), lambda host: probe_request(host, host.name in joining))
    old = earlier.observation
    probes = {name: probe for name, probe in old.probes.items() if name not in looked_at}
    absent = {name: absence for name, absence in old.absent.items() if name not in looked_at}
    return Survey(
        run.inventory,
        Observation({**probes, **seen.probes}, {**absent, **seen.absent}, seen.clock_offsets, seen.time),
    )


def _plan(run: Run, survey: Survey, options: PlanOptions) -> Plan:
    plan = plan_for(run, survey, options)
    if obstacles := plan.api_down or [its.set_aside for its in plan.hosts.values() if its.set_aside]:
        raise Refused(*obstacles)
    packages.require_available(run, plan)
    return plan


def _by_host(problems: Sequence[Problem], going: frozenset[str]) -> dict[str, str]:
    """A problem that is none of theirs holds up all."""
    found: dict[str, list[str]] = {}
    for problem in problems:
        own = going.intersection(problem.hosts)
        for name in own or going:
            found.setdefault(name, []).append(problem.detail if own else str(problem))
    return {name: " ".join(details) for name, details in found.items()}
