"""Lets a run continue without the hosts that take far longer than their peers, or that hang."""

import contextlib
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from bootstrap.adapters.ansible import Work
from bootstrap.adapters.ansible_events import Effects
from bootstrap.errors import Failed, name_hosts
from bootstrap.host.os import activity
from bootstrap.model import Host
from bootstrap.observation import RoleEffect
from bootstrap.run import Run

# How long to wait for a slow host before continuing without it, counted from when another host last finished. The slow
# host's play goes on, because the host may only be compiling a driver.
PATIENCE_SECONDS = 45
# The same wait, for a play that joins workers. It is shorter because workers finish joining within seconds of each
# other, and a late worker loses little: this run plans again and finishes that worker afterwards.
JOIN_PATIENCE_SECONDS = 10
# Hosts count as hung once this many looks in a row, PATIENCE_SECONDS apart, have shown no progress. That is longer than
# the two minutes for which apt waits for a silent mirror.
_QUIET_LOOKS = 3
_LOOK_SECONDS = 30


class Stragglers:
    """Runs Ansible plays, and waits only a limited time for slow hosts, whose plays continue in the background.

    A host that the run goes on without is "left behind". Only the hosts in `expendable` may be left behind, and `names`
    holds those that are now.
    """

    def __init__(self, run: Run, expendable: Collection[str], pool: ThreadPoolExecutor) -> None:
        self.expendable = frozenset(expendable)
        self.names: set[str] = set()
        self._run = run
        self._pool = pool
        self._finished: Effects = {}
        self._patience: dict[str, float] = {}
        self._has_ready_worker = False
        self._crash: BaseException | None = None
        self._news = threading.Condition()

    def play(self, playbook: str, work: Work, joins: bool = False) -> Effects:
        """Runs a play, and returns the roles' results for the hosts that finished in time.

        The other hosts are added to `names`. Set `joins` for a play that joins workers, which waits less for slow
        hosts.
        """
        if not work:
            return {}
        waiting = {host.name for host, _ in work}
        patience = JOIN_PATIENCE_SECONDS if joins else PATIENCE_SECONDS
        self._patience.update(dict.fromkeys(waiting, patience))
        self._pool.submit(
            self._run.ansible.play, playbook, work, on_done=self._on_host_done
        ).add_done_callback(self._on_play_done)
        effects = self._collect(waiting)
        if waiting:
            with self._news:
                self.names |= waiting
            slow = name_hosts(sorted(waiting))
            self._run.phase(f"Going on without {slow}, still at work {patience} s after the others")
        return effects

    def play_unless_hung(self, playbook: str, work: Work) -> Effects:
        """Runs a play, and waits for its slow hosts for as long as any of them makes progress. Then ends the play.

        The hosts that hang are missing from the result. Every host must be expendable, and the play must be safe to
        cut short.
        """
        hosts = {host.name: host for host, _ in work}
        waiting, cancel, ansible_moved = set(hosts), threading.Event(), threading.Event()
        self._patience.update(dict.fromkeys(waiting, PATIENCE_SECONDS))
        # Each host is judged by its own progress, so no peer has to succeed first.
        self.note_ready_worker()
        self._pool.submit(
            self._run.ansible.play,
            playbook,
            work,
            on_done=self._on_host_done,
            is_cancelled=cancel.is_set,
            on_news=ansible_moved.set,
        ).add_done_callback(self._on_play_done)
        effects = self._collect(waiting)
        seen: dict[str, str] = {}
        quiet_looks = 0
        # No host is given up while another still works, because a quiet host may only be waiting for a fork.
        while waiting and quiet_looks < _QUIET_LOOKS * self._run.inventory.timeout_factor:
            ansible_moved.clear()
            earlier, seen = seen, seen | self._look_at([hosts[name] for name in waiting])
            effects |= self._collect(waiting)
            # On a large fleet, Ansible needs minutes for the first tasks, which leave nothing to see on the hosts.
            quiet_looks = 0 if ansible_moved.is_set() or seen != earlier else quiet_looks + 1
        if waiting:
            cancel.set()
            self._run.phase(f"Going on without {name_hosts(sorted(waiting))}, where nothing makes progress")
        return effects

    def _look_at(self, hosts: Sequence[Host]) -> dict[str, str]:
        """Returns a snapshot of the activity on each host that answers."""
        snapshots = {}

        def look(host: Host) -> None:
            with contextlib.suppress(Failed):
                snapshots[host.name] = self._run.fleet.call(host, _LOOK_SECONDS, activity.snapshot)

        self._run.fleet.each_passing_slow(hosts, look)
        return snapshots

    def postpone(self, names: Collection[str]) -> None:
        """Leaves behind hosts whose roles have finished, but whose nodes are not Ready yet."""
        with self._news:
            self.names.update(names)
            self._finished.update({name: {} for name in names})
        self._run.phase(
            f"Going on without {name_hosts(sorted(names))}, not Ready {PATIENCE_SECONDS} s after the others"
        )

    def note_ready_worker(self) -> None:
        """Records that some worker has finished its roles, and now waits to be verified.

        Normally the run goes on without a play's slow hosts only after another host of that play has succeeded. After
        this call it may do so even if none has, so that the finished worker is not delayed.
        """
        with self._news:
            self._has_ready_worker = True
            self._news.notify_all()

    def catch_up(self) -> Effects:
        """Waits for the slow hosts that the run went on without, and returns the roles' results for those that finish.

        Once one of these hosts has succeeded, the others get only a limited time. Those that do not finish stay in
        `names`.
        """
        self._run.phase(f"Waiting for {name_hosts(sorted(self.names))}")
        self._has_ready_worker = False
        return self._collect(self.names)

    def _on_host_done(self, name: str, effects: Mapping[str, RoleEffect]) -> None:
        with self._news:
            self._finished[name] = dict(effects)
            self._news.notify_all()

    def _on_play_done(self, play: Future[Effects]) -> None:
        with self._news:
            self._crash = self._crash or play.exception()
            self._news.notify_all()

    def _collect(self, waiting: set[str]) -> Effects:
        """Returns the effects on the hosts that finish in time, and removes those hosts from `waiting`."""
        effects: Effects = {}
        one_succeeded = False
        with self._news:
            while len(waiting) > 0 and self._wait_for_news(waiting, one_succeeded):
                if self._crash:
                    raise self._crash
                for name in waiting.intersection(self._finished):
                    effects[name] = self._finished.pop(name)
                    one_succeeded |= not any(effect.error for effect in effects[name].values())
                waiting.difference_update(effects)
        return effects

    def _wait_for_news(self, waiting: set[str], one_succeeded: bool) -> bool:
        """Waits for a host in `waiting` to finish, and returns True when one has.

        Also returns True if a play has crashed. Returns False if other hosts are ready to go on, every host in
        `waiting` may be left behind, and the time allowed for slow hosts has run out.
        """

        def has_news() -> bool:
            return bool(self._crash) or not waiting.isdisjoint(self._finished)

        def holds_up_others() -> bool:
            has_caught_up = not self.names.isdisjoint(self._finished)
            return (one_succeeded or self._has_ready_worker or has_caught_up) and waiting <= self.expendable

        self._news.wait_for(lambda: has_news() or holds_up_others())
        return self._news.wait_for(has_news, max(self._patience.get(name, 0) for name in waiting))


@contextlib.contextmanager
def open_stragglers(run: Run, expendable: Collection[str] = ()) -> Iterator[Stragglers]:
    """Yields a `Stragglers`. On exit, waits for its background plays, so that none outlasts the run's lock."""
    with ThreadPoolExecutor(len(expendable) + 4) as pool:
        try:
            yield Stragglers(run, expendable, pool)
        except BaseException:
            run.stop.set()
            raise
