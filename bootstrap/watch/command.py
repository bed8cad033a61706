"""`watch`: repairs nodes, scales pools, renews certificates and rolls out pending changes, until it is stopped.

The watcher repeats these steps. It starts again from the first whenever it loses the cluster or its Lease, and when the
inventory has changed.

1. Probe the control planes, and wait to become the leader.
2. node_feed.py follows the Nodes through the API's watch.
3. dispatcher.py starts a repair for each suspect node, with the code of `repair`.
4. upkeep.py renews certificates and rolls changes out, with the code of `upgrade`.
5. scaling.py parks and wakes nodes, with the code of `power park` and `power unpark`.
"""

import contextlib
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager

from bootstrap.adapters import session
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import BootstrapError, Failed, Refused, Stopped
from bootstrap.maintenance.core import rollout_rules
from bootstrap.maintenance.run_lease import RunLease
from bootstrap.model import Host, Inventory
from bootstrap.repair import cluster_state
from bootstrap.repair.command import usable
from bootstrap.repair.events import Event, Kind
from bootstrap.run import Run
from bootstrap.state import parked
from bootstrap.state.survey import Survey
from bootstrap.watch.dispatcher import Dispatcher, Knowledge
from bootstrap.watch.inventory_source import InventorySource
from bootstrap.watch.metrics import WatchState
from bootstrap.watch.node_feed import NodeFeed
from bootstrap.watch.plan import setbacks
from bootstrap.watch.plan.setbacks import Setbacks
from bootstrap.watch.reporter import Reporter
from bootstrap.watch.scaling import Scaling
from bootstrap.watch.upkeep import Upkeep

OpenRun = Callable[[str, Inventory], AbstractContextManager[Run]]
LEASE = "bootstrap-watch"
# The pause before a standby asks for the Lease again.
_STANDBY_SECONDS = 3
# How often the leading watcher checks the inventory's files for edits, starts any certificate renewal or scheduled
# upgrade that is due, and updates its metrics.
_CHORES_SECONDS = 1


class Watcher:
    def __init__(self, source: InventorySource, open_run: OpenRun, reporter: Reporter, dry_run: bool) -> None:
        self._source, self._open_run, self._reporter, self._dry_run = source, open_run, reporter, dry_run
        self._stopping = threading.Event()
        self._upkeep = Upkeep(open_run, reporter.notify, dry_run)
        self._known, self._setbacks = Knowledge(), Setbacks()
        self._inventory_error = ""
        # The current run while this watcher is the leader, or watches with --dry-run. Otherwise None.
        self._leading: Run | None = None
        # True from the start of each attempt to reach the cluster until the watcher knows which watcher leads.
        self._is_connecting = False
        # While True, a `Refused` error ends `watch`. It turns False, for good, once the cluster has been found usable
        # or an attempt has failed in a way that may pass. Refusals are then retried like other errors.
        self._may_refuse = True

    def watch(self) -> None:
        """Returns after `stop`. Raises `Refused` if the first look at the cluster shows a mistake of the operator's."""
        try:
            while not self._stopping.is_set():
                self._reread_inventory()
                try:
                    with self._open_run("watch", self._source.inventory) as run:
                        self._serve(run)
                except Exception as error:
                    if self._stopping.is_set():
                        return
                    if self._may_refuse and isinstance(error, Refused):
                        raise
                    self._pause(self._note_failure(error))
        finally:
            self._upkeep.close()

    def stop(self) -> None:
        """Asks `watch` to end once the repair and upgrade steps that have begun are over. Does not wait for that."""
        # `_leading` is read first, because the leader clears it as soon as `_stopping` is set. The leader then still
        # needs an SSH session to release its Lease.
        was_leading = self._leading is not None
        self._stopping.set()
        self._upkeep.wind_down()
        if was_leading or self._leading or self._upkeep.is_busy:
            self._reporter.say(
                "Stopping once the steps that have begun have ended. A second signal stops now."
            )
        else:
            # This watcher is changing nothing, so end its SSH sessions at once, in case one hangs.
            session.end_all()

    def stop_now(self) -> None:
        """Ends `watch` at once, in the middle of any repair steps. The next leader resumes those steps."""
        self._stopping.set()
        self._upkeep.stop_now()
        if run := self._leading:
            run.stop.set()

    def _serve(self, run: Run) -> None:
        self._is_connecting = True
        survey = run.look_at_control_planes()
        self._may_refuse &= setbacks.needs_a_person(survey)
        usable(survey)
        self._may_refuse = False
        hosts = [*survey.serving, *(host for host in survey.control_planes if host not in survey.serving)]
        if self._dry_run:
            self._lead(run, survey, hosts)
            return
        with contextlib.closing(RunLease(run, hosts, LEASE, run.id)) as lease:
            while not self._stopping.is_set():
                if not (leader := lease.try_take()):
                    # The Lease is released on the way out, except after a forced stop, when a step may still be running
                    # on a host. The Lease is then left to expire, which delays the next leader.
                    with lease.held(release=lambda: not run.stop.is_set()):
                        self._lead(run, survey, hosts)
                    return
                # Another watcher leads and has been watching. So forget how long this one could not reach the cluster,
                # or that time could trip the breaker when this one takes over.
                self._note_sight()
                self._reporter.set_status(f"Standing by. The leader is {leader}.")
                self._show_metrics(sees_cluster=True)
                if self._pause(_STANDBY_SECONDS):
                    return

    def _lead(self, run: Run, survey: Survey, hosts: list[Host]) -> None:
        self._leading = run
        try:
            # Once the Lease is lost, no write may be retried. The next leader may have taken the node over.
            with contextlib.closing(ControlPlanes(run.fleet, hosts, call_seconds=45, stop=run.stop)) as api:
                blind_for = self._setbacks.blind_for
                if blind_for >= run.inventory.settings["repair_dead_after"] and not self._dry_run:
                    reason = f"The watcher could not reach the cluster for {blind_for:.0f} s."
                    cluster_state.trip(api, reason, self._reporter.notify)
                self._note_sight()
                with contextlib.closing(NodeFeed(run, hosts)) as feed:
                    dispatcher = Dispatcher(
                        run, survey, api, self._known, self._reporter.notify, self._dry_run
                    )
                    scaling = Scaling(run, survey, hosts, self._reporter, self._dry_run)
                    try:
                        self._dispatch(run, feed, dispatcher, scaling)
                    finally:
                        # Wind down any certificate renewal or scheduled upgrade too, as nothing now checks the breaker
                        # or the maintenance window for it.
                        self._upkeep.wind_down()
                        scaling.may_start = False
                        with contextlib.closing(scaling):
                            dispatcher.close()
        except Stopped:
            raise Failed(
                "The watcher has lost its Lease, or an error in a reinstall has stopped it."
            ) from None
        finally:
            self._leading = None

    def _dispatch(self, run: Run, feed: NodeFeed, dispatcher: Dispatcher, scaling: Scaling) -> None:
        mode = "Reporting only" if self._dry_run else "Leading"
        self._reporter.set_status(f"{mode}: watching {len(feed.nodes)} nodes.")
        chores_at = 0.0
        while not self._stopping.is_set():
            feed.news.clear()
            is_busy = dispatcher.tick(feed.nodes)
            if time.monotonic() >= chores_at:
                chores_at = time.monotonic() + _CHORES_SECONDS
                if self._do_chores(run, dispatcher, scaling):
                    return
            if not is_busy:
                feed.news.wait(_CHORES_SECONDS)

    def _do_chores(self, run: Run, dispatcher: Dispatcher, scaling: Scaling) -> bool:
        """Rereads the inventory, starts or winds down a certificate renewal or upgrade, and updates the metrics.

        Returns True, after only the rereading, if the watcher must start again with a new inventory.
        """
        scaling.check()
        self._reread_inventory()
        is_outdated = self._source.inventory is not run.inventory
        # A new inventory waits while a repair reinstalls a host. Starting again would cut off the OS installer, which
        # may be fetching its image from this process. It also waits while a woken node catches up, because all repairs
        # would pause until that had ended.
        scaling.may_start = not is_outdated
        if is_outdated and not (dispatcher.is_installing or scaling.is_changing_hosts):
            return True
        is_halted = dispatcher.state.breaker.reason or self._source.error or self._stopping.is_set()
        self._upkeep.tick(run.inventory, may_act=not (is_halted or is_outdated))
        self._show_metrics(sees_cluster=True, dispatcher=dispatcher)
        return False

    def _pause(self, seconds: float) -> bool:
        """Sleeps for `seconds`, and then rereads the inventory. Returns True if the inventory has changed.

        Returns True at once if `watch` is asked to stop.
        """
        return self._stopping.wait(seconds) or self._reread_inventory()

    def _reread_inventory(self) -> bool:
        if is_new := self._source.reread():
            self._reporter.say("The inventory has changed, and is read again.")
            self._reporter.use(self._source.inventory)
        if self._source.error and self._source.error != self._inventory_error:
            text = (
                "The inventory is broken, so the last good one stays in use. `bootstrap inventory` shows why."
            )
            self._reporter.notify(Event(Kind.PROBLEM, f"{text}\n{self._source.error}"))
        self._inventory_error = self._source.error
        return is_new

    def _note_sight(self) -> None:
        self._is_connecting = False
        self._setbacks.note_sight(time.monotonic())

    def _note_failure(self, error: Exception) -> float:
        """Reports the error that ended an attempt. Returns the seconds to wait before the next attempt."""
        self._may_refuse = False
        text = str(error)
        if not isinstance(error, BootstrapError):
            # A full disk or a bug must not end the repairs without a word to anyone.
            text = f"An unexpected {type(error).__name__} occurred.\n{''.join(traceback.format_exception(error))}"
        self._reporter.set_status(f"Not acting, and trying again: {text}")
        self._show_metrics(sees_cluster=False)
        patience = self._source.inventory.settings["repair_dead_after"]
        if self._setbacks.note_failure(time.monotonic(), self._is_connecting, patience):
            self._reporter.notify(
                Event(Kind.PROBLEM, f"The watcher keeps failing, and repairs nothing. {text}")
            )
        self._is_connecting = False
        return self._setbacks.pause

    def _show_metrics(self, sees_cluster: bool, dispatcher: Dispatcher | None = None) -> None:
        state = dispatcher.state if dispatcher else None
        hosts = self._source.inventory.hosts.values()
        nodes = [(host, node) for host in hosts if state and (node := state.nodes.get(host.node_name))]
        self._reporter.metrics.show(
            WatchState(
                is_leader=dispatcher is not None and not self._dry_run,
                sees_cluster=sees_cluster,
                breaker_open=bool(state and state.breaker.reason),
                inventory_is_valid=not self._source.error,
                nodes=len(nodes),
                nodes_faulty=sum(
                    bool(node["faults"]) or not rollout_rules.is_ready(host, node)
                    for host, node in nodes
                    if not parked.is_parked(node)
                ),
                repairs=dispatcher.steps if dispatcher else {},
                given_up=sum(record.is_given_up for record in state.records.values()) if state else 0,
                gpu_hours_lost=dispatcher.gpu_hours_lost if dispatcher else 0,
                certificates_expire=self._upkeep.certificates_expire,
                nodes_parked=sum(parked.is_parked(node) for _, node in nodes),
            )
        )
