"""`install`: puts the first OS on blank servers, many at once. It needs no cluster.

1. Probe all hosts. plan/install_plan.py picks the hosts that are silent on SSH and are no nodes.
2. guards.py checks their settings, their BMCs and the installer images.
3. The operator confirms the plan.
4. one_host.py installs each host with the code that `reimage` uses, and trusts its new SSH host key.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from bootstrap.errors import Failed, Problem, name_hosts
from bootstrap.host.os import host_key
from bootstrap.install import records
from bootstrap.install.guards import Guards, LeftAlone
from bootstrap.install.one_host import install_host
from bootstrap.install.plan.install_plan import InstallOptions, InstallPlan, is_in_use, make_install_plan
from bootstrap.install.records import Record
from bootstrap.model import Host
from bootstrap.offline.check import checked_bundle
from bootstrap.os_install.attempt import Order
from bootstrap.os_install.media.install_media import InstallMedia
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.run import Run, refuse_blockers
from bootstrap.state.rollout_record import Install
from bootstrap.state.survey import Survey

_FINISH = "finish its install, and trust its SSH host key"


def install(run: Run, options: InstallOptions, confirm: Callable[[Outcome], None]) -> Outcome:
    refuse_blockers(run)
    survey = run.look()
    selected = [host for host in run.inventory.hosts.values() if host.name in run.inventory.selected]
    earlier = run.fleet.each(selected, partial(_unfinished_install, run, survey))
    unfinished = {host.name: found for host, found in zip(selected, earlier, strict=True) if found}
    plan = make_install_plan(survey, unfinished)
    with InstallMedia(run.inventory, run.fleet.ssh, checked_bundle(run.inventory, survey)) as media:
        guards = Guards(run, survey, media, options, unfinished)
        guards.prepare(plan.blank)
        outcome = Outcome({host.name: HostOutcome() for host in selected})
        for name, problem in (plan.set_aside | guards.set_aside).items():
            outcome.hosts[name] = HostOutcome(error=run.journal.scrub(problem.detail), set_aside=True)
        if due := _due(plan, guards, options):
            confirm(Outcome(outcome.hosts | due))
            _install_all(run, media, guards, unfinished, due, outcome)
    return outcome


def _unfinished_install(run: Run, survey: Survey, host: Host) -> Record | None:
    """Returns how far an earlier run got with the host, or None if no install is under way."""
    recorded = records.load(host)
    if is_in_use(survey, host):
        if recorded:
            records.forget(host)
        return None
    if host.name not in survey.probes or host.settings["reimage_method"] != "image":
        return recorded
    # A host that still has the key from its image shows that by itself, also to a run that has no record.
    with contextlib.suppress(Failed):
        key = run.fleet.call(host, 60, host_key.from_image)
        if key and not (recorded and key in (recorded.install.issued_key, recorded.install.own_key)):
            return Record(Install(issued_key=key, started=True), [])
    return recorded


def _due(plan: InstallPlan, guards: Guards, options: InstallOptions) -> dict[str, HostOutcome]:
    """Returns the plan as the operator sees it, for the hosts that this run works on."""
    due = {host.name: HostOutcome([_FINISH]) for host in plan.to_finish}
    for order in (guards.orders[host.name] for host in plan.blank if host.name in guards.orders):
        lines = ["It is switched on, and its power is cut."] if order.host.name in guards.switched_on else []
        if not order.installation:
            lines.append("The site's installer decides which disks are erased.")
        else:
            disks = " and ".join(order.installation.erasure.disk_ids)
            data = "Any data there is erased." if options.erase_disks else "It stops if it finds data there."
            lines.append(f"The installer writes to the disk {disks}. {data}")
        change = f"install its OS, by {order.host.settings['reimage_method']}"
        due[order.host.name] = HostOutcome([change], disturbs=lines)
    return due


def _install_all(
    run: Run,
    media: InstallMedia,
    guards: Guards,
    unfinished: Mapping[str, Record],
    due: Mapping[str, HostOutcome],
    outcome: Outcome,
) -> None:
    by_image = [order.host for order in guards.orders.values() if order.installation]
    room = threading.Semaphore(max(1, media.room(by_image)) if by_image else 0)

    def work(host: Host) -> None:
        order = guards.orders.get(host.name)
        # A host without an order answers on SSH, so it must never be booted into an installer.
        before_start = partial(guards.recheck, host) if order else _refuse_restart
        try:
            with (
                records.claimed(host),
                _holding(run, room, host) if order and order.installation else contextlib.nullcontext(),
            ):
                record = unfinished.get(host.name) or Record(Install(), run.fleet.ssh.known_keys(host))
                if order and host.settings["reimage_method"] == "pxe" and host.name not in guards.switched_on:
                    # A host that is off is not being installed, so there is nothing to wait for.
                    record.install.started = False
                install_host(
                    run, order or Order(host, None, ""), media, record, before_start, outcome.warnings
                )
            outcome.hosts[host.name].changes = due[host.name].changes
        except Failed as error:
            run.journal.write(host.name, error.detail)
            outcome.hosts[host.name].error = run.journal.scrub(error.detail_for(host.name))
        run.progress.idle(host.name)

    run.phase(f"Installing {name_hosts(list(due))}")
    try:
        run.fleet.each([run.inventory.hosts[name] for name in due], work)
    except KeyboardInterrupt:
        # Stop the other threads at once, so that none of them boots a host while the run tidies up.
        run.stop.set()
        raise


def _refuse_restart() -> None:
    found = "It answers on SSH, but not as the OS that an earlier run began to install, so it is left alone."
    raise LeftAlone(
        Problem(found, "If that run's installer is what answers, switch it off and run this again.")
    )


@contextlib.contextmanager
def _holding(run: Run, room: threading.Semaphore, host: Host) -> Iterator[None]:
    what = "room for its installer image on this machine's disk"
    run.wait_until(lambda: room.acquire(blocking=False), math.inf, what=what, hosts=[host.name])
    try:
        yield
    finally:
        room.release()
