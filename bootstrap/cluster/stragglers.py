"""Leaving behind the hosts that take far longer than their peers, so that they hold up no other."""

import contextlib
import threading
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from bootstrap.adapters.ansible import Work
from bootstrap.adapters.ansible_events import Effects
from bootstrap.errors import name_hosts
from bootstrap.observation import RoleEffect
from bootstrap.run import Run

# A host that hangs cannot be told from one that compiles a driver, so neither is ever cut short.
PATIENCE_SECONDS = 45
# Workers' joins end within seconds of each other, and going on without one costs only a second plan.
JOIN_PATIENCE_SECONDS = 10


class Stragglers:
    """Only the `expendable` are left behind. Their plays go on in the background."""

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
        """The effects on the hosts that have finished. `joins` says that the play joins workers."""
        if not work:
            return {}
        waiting = {host.name for host, _ in work}
        patience = JOIN_PATIENCE_SECONDS if joins else PATIENCE_SECONDS
        self._patience.update(dict.fromkeys(waiting, patience))
        self._pool.submit(self._run.ansible.play, playbook, work, on_done=self._note).add_done_callback(
            self._end
        )
        effects = self._collect(waiting)
        if waiting:
            with self._news:
                self.names |= waiting
            slow = name_hosts(sorted(waiting))
            self._run.phase(f"Going on without {slow}, still at work {patience} s after the others")
        return effects

    def note_ready_worker(self) -> None:
        """A worker now waits only to be verified. Plays in which no host has finished must not hold it up."""
        with self._news:
            self._has_ready_worker = True
            self._news.notify_all()

    def catch_up(self) -> Effects:
        """Waits for the next of them to finish."""
        self._run.phase(f"Waiting for {name_hosts(sorted(self.names))}")
        self._has_ready_worker = False
        return self._collect(self.names)

    def _note(self, name: str, effects: Mapping[str, RoleEffect]) -> None:
        with self._news:
            self._finished[name] = dict(effects)
            self._news.notify_all()

    def _end(self, play: Future[Effects]) -> None:
        with self._news:
            self._crash = self._crash or play.exception()
            self._news.notify_all()

    def _collect(self, waiting: set[str]) -> Effects:
        """Takes each host out of `waiting` as it finishes."""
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
        """False once the hosts in `waiting` have held up others for too long."""

        def has_news() -> bool:
            return bool(self._crash) or not waiting.isdisjoint(self._finished)

        def holds_up_others() -> bool:
            has_caught_up = not self.names.isdisjoint(self._finished)
            return (one_succeeded or self._has_ready_worker or has_caught_up) and waiting <= self.expendable

        self._news.wait_for(lambda: has_news() or holds_up_others())
        return self._news.wait_for(has_news, max(self._patience.get(name, 0) for name in waiting))


@contextlib.contextmanager
def open_stragglers(run: Run, expendable: Collection[str] = ()) -> Iterator[Stragglers]:
    """No play outlives this, and so none outlives the lock."""
    with ThreadPoolExecutor(len(expendable) + 4) as pool:
        try:
            yield Stragglers(run, expendable, pool)
        except BaseException:
            run.stop.set()
            raise
