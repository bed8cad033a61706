"""`power`: read and switch hosts' power through their BMCs."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from bootstrap.adapters.bmc import Power, open_bmc
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.host.api import workloads
from bootstrap.maintenance.bmc_guard import check_bmcs
from bootstrap.maintenance.core.drain import Occupants
from bootstrap.model import Host
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.power.power_checks import objections
from bootstrap.run import Run, refuse_blockers
from bootstrap.state.survey import Survey

Action = Literal["status", "on", "off", "cycle"]


@dataclass
class PowerOutcome(Outcome):
    # Maps each host name to its power state. A host whose BMC gave no state is left out.
    power: dict[str, Power] = field(default_factory=dict)


def power(run: Run, action: Action, force: bool, confirm: Callable[[Outcome], None]) -> PowerOutcome:
    if action in ("off", "cycle"):
        refuse_blockers(run)
    elif about_bmcs := [p for p in run.inventory.blockers if "bmc_" in p.detail]:
        raise Refused(*about_bmcs)
    hosts = [host for host in run.inventory.hosts.values() if host.name in run.inventory.selected]
    if not any(host.settings["bmc_address"] for host in hosts):
        step = "Set bmc_address, bmc_username and bmc_password for each."
        raise Refused(Problem("No BMC is set.", step, tuple(host.name for host in hosts)))
    outcome = _read(run, hosts)
    if action == "status":
        return outcome
    if action == "on":
        due: dict[str, Action] = {
            host.name: action for host in hosts if outcome.power.get(host.name, "on") != "on"
        }
        if due:
            confirm(_plan(outcome, due))
            _switch(run, outcome, due)
        return outcome
    if unread := [
        Problem(result.error, hosts=(name,)) for name, result in outcome.hosts.items() if result.error
    ]:
        raise Refused(*unread)
    _cut(run, hosts, action, force, confirm, outcome)
    return outcome


def _read(run: Run, hosts: Sequence[Host]) -> PowerOutcome:
    outcome = PowerOutcome({host.name: HostOutcome() for host in hosts})

    def read(host: Host) -> None:
        try:
            with open_bmc(host) as bmc:
                outcome.power[host.name] = bmc.power()
            run.journal.write(host.name, f"the power is {outcome.power[host.name]}")
        except Failed as error:
            outcome.hosts[host.name] = HostOutcome(error=_logged(run, host, error), set_aside=True)

    run.phase("Asking the BMCs")
    run.fleet.each(hosts, read)
    if not outcome.power:
        for result in outcome.hosts.values():
            result.set_aside = False
    return outcome


def _cut(
    run: Run,
    hosts: Sequence[Host],
    action: Action,
    force: bool,
    confirm: Callable[[Outcome], None],
    outcome: PowerOutcome,
) -> None:
    # With --force, this command neither waits for the cluster's run lock nor takes it. So a hung host can be
    # power-cycled while an `upgrade` or `reimage` holds the lock and waits for that host.
    survey = run.look() if force else run.look_when_free(preflight=False)
    live = [host for host in hosts if outcome.power[host.name] != "off" or host.name in survey.probes]
    run.phase("Checking that each BMC is its host's")
    problems = check_bmcs(run, survey, live) or [
        Problem("It answers, yet its BMC says that it is off.", "Correct bmc_address.", (host.name,))
        for host in live
        if outcome.power[host.name] == "off"
    ]
    harms = _harms(run, survey, live)
    if problems := problems + ([] if force else harms):
        raise Refused(*problems)

    due: dict[str, Action] = {host.name: "on" for host in hosts if action == "cycle"}
    due |= {host.name: action for host in live}
    if not due:
        return
    plan = _plan(outcome, due)
    for host in live:
        silent = [] if host.name in survey.probes else ["It does not answer on SSH."]
        plan.hosts[host.name].disturbs = silent + [harm.found for harm in harms if host.name in harm.hosts]
    confirm(plan)
    # The run's lock is stored on hosts. Take it only on hosts whose power this run does not switch, where it can still
    # be renewed and released.
    staying = {name: probe for name, probe in survey.probes.items() if name not in due}
    holders = Survey(run.inventory, replace(survey.observation, probes=staying))
    with contextlib.nullcontext() if force else run.locked(holders, majority=False):
        _switch(run, outcome, due)


def _harms(run: Run, survey: Survey, hosts: Sequence[Host]) -> list[Problem]:
    cordoned = [host for host in hosts if (node := survey.node(host)) and node["cordoned"]]
    to_evict = {}
    if cordoned:
        with contextlib.closing(run.open_api(survey.serving)) as api:
            pods = api.call(workloads.pods, [host.node_name for host in cordoned])
        to_evict = {host.name: Occupants(pods[host.node_name], []).evicted for host in cordoned}
    return objections(survey, hosts, to_evict)


def _plan(outcome: PowerOutcome, due: dict[str, Action]) -> Outcome:
    return Outcome(outcome.hosts | {name: HostOutcome([f"power {action}"]) for name, action in due.items()})


def _switch(run: Run, outcome: PowerOutcome, due: dict[str, Action]) -> None:
    def switch(host: Host) -> None:
        action, result = due[host.name], outcome.hosts[host.name]
        run.progress.step(host.name, f"power {action}")
        del outcome.power[host.name]
        try:
            with open_bmc(host) as bmc:
                {"on": bmc.power_on, "off": bmc.power_off, "cycle": bmc.power_cycle}[action]()
            outcome.power[host.name] = "off" if action == "off" else "on"
            result.changes.append(f"power {action}")
            run.journal.write(host.name, f"power {action}")
        except Failed as error:
            result.error = _logged(run, host, error)
        run.progress.idle(host.name)

    run.phase("Switching the power")
    run.fleet.each([run.inventory.hosts[name] for name in due], switch)


def _logged(run: Run, host: Host, error: Failed) -> str:
    run.journal.write(host.name, error.detail)
    return run.journal.scrub(error.detail)
