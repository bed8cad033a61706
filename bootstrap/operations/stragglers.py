"""Leaving behind the hosts that take far longer than their peers, so that they hold up no other."""

import contextlib
import threading
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from bootstrap.adapters.ansible import Work
from bootstrap.adapters.ansible_events import Effects
from bootstrap.errors import name_hosts
from bootstrap.observation import RoleEffect
from bootstrap.operations.run import Run

# A host that hangs cannot be told from one that compiles a driver, so neither is ever cut short.
PATIENCE_SECONDS = 45


class Stragglers:
    """Only the `expendable` are left behind. Their plays go on in the background."""

    def __init__(self, run: Run, expendable: Collection[str], pool: ThreadPoolExecutor) -> None:
        self.expendable = frozenset(expendable)
        self.names: set[str] = set()
        self._run = run
        self._pool = pool
        self._finished: Effects = {}
        self._crash: BaseException | None = None
        self._news = threading.Condition()

    def play(self, playbook: str, work: Work) -> Effects:
        """The effects on the hosts that have finished."""
        if not work:
            return {}
        self._pool.submit(self._run.ansible.play, playbook, work, on_done=self._note).add_done_callback(
            self._end
        )
        waiting = {host.name for host, _ in work}
        effects = self._collect(waiting)
        if waiting:
            self.names |= waiting
            slow = name_hosts(sorted(waiting))
            self._run.phase(f"Going on without {slow}, still at work {PATIENCE_SECONDS} s after the others")
        return effects

    def catch_up(self) -> Effects:
        """Waits for the next of them to finish."""
        self._run.phase(f"Waiting for {name_hosts(sorted(self.names))}")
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
            while len(waiting) > 0 and self._news.wait_for(
                lambda: bool(self._crash) or not waiting.isdisjoint(self._finished),
                PATIENCE_SECONDS if one_succeeded and waiting <= self.expendable else None,
            ):
                if self._crash:
                    raise self._crash
                for name in waiting.intersection(self._finished):
                    waiting.remove(name)
                    effects[name] = self._finished.pop(name)
                    one_succeeded |= not any(effect.error for effect in effects[name].values())
        return effects


@contextlib.contextmanager
def open_stragglers(run: Run, expendable: Collection[str] = ()) -> Iterator[Stragglers]:
    """No play outlives this, and so none outlives the lock."""
    with ThreadPoolExecutor(max(4, len(expendable) + 4)) as pool:
        try:
            yield Stragglers(run, expendable, pool)
        except BaseException:
            run.stop.set()
            raise
