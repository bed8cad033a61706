"""Decides when `watch` renews certificates and rolls out pending changes, and runs one such job at a time."""

import contextlib
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date

from bootstrap.errors import BootstrapError, Failed, LockedOut, Problem, Refused, name_hosts
from bootstrap.inventory import window
from bootstrap.maintenance import idle_marks
from bootstrap.model import Inventory
from bootstrap.repair.events import Event, Kind
from bootstrap.run import Run
from bootstrap.state.rollout_record import UPGRADE
from bootstrap.state.survey import Survey
from bootstrap.upgrade.plan import certificates
from bootstrap.watch import upkeep_jobs
from bootstrap.watch.upkeep_jobs import JobResult
from bootstrap.watch.window_record import WindowRecord

CERTIFICATE_CHECK_SECONDS = 6 * 3600
# The pause between two rollouts in a maintenance window. A certificate job that was refused or cut short is repeated
# after this time too.
PAUSE_SECONDS = 15 * 60
_STOP_SECONDS = 10


@dataclass
class _Task:
    """The next due time of certificate renewal or of the scheduled upgrade, and the events already sent for it."""

    title: str
    due_at: float = float("-inf")
    reported: set[Event] = field(default_factory=set)


class Upkeep:
    def __init__(
        self,
        open_run: Callable[[str, Inventory], AbstractContextManager[Run]],
        notify: Callable[[Event], None],
        dry_run: bool,
    ) -> None:
        """`open_run` and `notify` are called from a background thread."""
        self._open_run, self._notify, self._dry_run = open_run, notify, dry_run
        # When the first control-plane certificate expires, in seconds since the epoch. None until the first probe.
        self.certificates_expire: float | None = None
        self._certificates, self._rollout = _Task("Certificate renewal"), _Task("The scheduled upgrade")
        self._task = self._certificates
        self._thread: threading.Thread | None = None
        self._run: Run | None = None
        self._must_wind_down = self._must_stop = False
        self._window = WindowRecord(date.min)
        # True if the last check of the certificates left nodes that an upgrade has tainted or reserved.
        self._saw_marks = False

    @property
    def is_busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def tick(self, inventory: Inventory, may_act: bool) -> None:
        """Starts the certificate renewal or scheduled upgrade that is due, or winds down the running one. Never blocks.

        A job is wound down without `may_act`, and an upgrade also when the maintenance window has closed. Without
        `may_act`, the certificates are still probed, but no new change begins.
        """
        setting = inventory.settings["maintenance_window"]
        opened = window.parse(setting).opened_on(time.time()) if setting else None
        if self.is_busy:
            if not may_act or (self._task is self._rollout and not opened):
                self.wind_down()
        elif time.monotonic() >= self._certificates.due_at:
            self._start(self._certificates, inventory, may_act)
        elif may_act and opened:
            if opened != self._window.opened:
                self._window = WindowRecord(opened)
            # After a failure, the job is started only to store a failure that could not be stored earlier.
            has_work = not self._window.has_failed or (self._window.is_unsaved and not self._dry_run)
            if has_work and time.monotonic() >= self._rollout.due_at:
                self._start(self._rollout, inventory, may_act)

    def wind_down(self) -> None:
        """Lets the running job finish the nodes that it has begun to change, and start no others. Never blocks.

        A later `tick` may start a new job.
        """
        self._must_wind_down = True
        if run := self._run:
            run.winding_down.set()

    def stop_now(self) -> None:
        """Stops the running job in the middle of its change. Never blocks."""
        self._must_stop = True
        self.wind_down()
        if run := self._run:
            run.stop.set()

    def close(self) -> None:
        """Winds the running job down, and waits for its end. After `stop_now`, waits only a moment."""
        self.wind_down()
        if not self._thread:
            return
        try:
            self._thread.join(_STOP_SECONDS if self._must_stop else None)
        except KeyboardInterrupt:
            self.stop_now()
            self._thread.join(_STOP_SECONDS)
            raise

    def _start(self, task: _Task, inventory: Inventory, may_act: bool) -> None:
        self._task, self._must_wind_down = task, not may_act
        self._thread = threading.Thread(target=self._work, args=(task, inventory), daemon=True)
        self._thread.start()

    def _work(self, task: _Task, inventory: Inventory) -> None:
        try:
            result = self._run_job(task, inventory)
        except BootstrapError as error:
            is_refusal = isinstance(error, Refused)
            problems = [] if isinstance(error, LockedOut) else [Problem(str(error))]
            result = JobResult(problems=problems, has_failed=not is_refusal, is_cut_short=is_refusal)
        except Exception as error:
            # A bug must not end upkeep silently. The error's text is left out, since it could quote a secret.
            found = f"It ended with an unexpected {type(error).__name__}."
            result = JobResult(
                problems=[Problem(found, "Run `bootstrap upgrade` to see more.")], has_failed=True
            )
        finally:
            self._run = None
        is_checked = task is self._certificates and not (result.is_cut_short or self._saw_marks)
        task.due_at = time.monotonic() + (CERTIFICATE_CHECK_SECONDS if is_checked else PAUSE_SECONDS)
        if task is self._rollout:
            self._window.note(result)
        self._report(task, result)

    def _run_job(self, task: _Task, inventory: Inventory) -> JobResult:
        with self._open_run(UPGRADE, inventory) as run:
            self._run = run
            if self._must_wind_down:
                run.winding_down.set()
            if task is self._certificates:
                survey = self._release_marked(run, self._note_expiry(run.look_at_control_planes()))
                result = upkeep_jobs.renew_certificates(run, survey, self._dry_run)
                self._saw_marks = bool(idle_marks.marked(survey))
            else:
                result = self._roll_out(run)
            if not self._dry_run and any(host.name in result.changes for host in inventory.control_planes):
                self._note_expiry(run.look_at_control_planes())
            scrub = run.journal.scrub
            result.problems = [Problem(scrub(each.detail), hosts=each.hosts) for each in result.problems]
            result.changes = {name: list(map(scrub, made)) for name, made in result.changes.items()}
            return result

    def _release_marked(self, run: Run, survey: Survey) -> Survey:
        """Gives back the unchanged nodes that a killed upgrade has left cordoned or tainted. Returns a current survey.

        This goes with the check of the certificates, because the next window may be a week away.
        """
        names = sorted(idle_marks.marked(survey))
        if not names or self._dry_run or run.winding_down.is_set():
            return survey
        try:
            idle_marks.release(run, survey)
        except LockedOut:
            return survey
        found = f"An upgrade that no longer runs had cordoned or tainted {name_hosts(names)}."
        self._notify(Event(Kind.UPKEEP, f"{found} That is undone, and their changes stay pending."))
        return run.look_at_control_planes()

    def _roll_out(self, run: Run) -> JobResult:
        """Runs the scheduled upgrade, unless any watcher has seen one fail in this window. Stores any failure."""
        # Only a probe of every node shows the GPU processes that Kubernetes does not know of.
        survey = run.look()
        upkeep_jobs.require_api(survey)
        with contextlib.closing(run.open_api(survey.serving)) as api:
            self._window.load(api)
            try:
                if self._window.has_failed:
                    return JobResult(is_cut_short=True)
                result = upkeep_jobs.roll_out(run, survey, self._window.set_aside, self._dry_run)
                self._window.note(result)
                return result
            except Exception as error:
                self._window.note(JobResult(has_failed=not isinstance(error, Refused)))
                if not isinstance(error, Refused):
                    # The error may have left nodes reserved, and no further rollout starts in this window.
                    self._certificates.due_at = time.monotonic() + PAUSE_SECONDS
                raise
            finally:
                # A forced stop is not stored as a failure, because the next leader must finish the drained nodes.
                if not (self._dry_run or self._must_stop):
                    # If the API is down, the job's result must still be reported. A later job saves the record.
                    with contextlib.suppress(Failed):
                        self._window.save(api)

    def _note_expiry(self, survey: Survey) -> Survey:
        expiries = certificates.expiries(survey).values()
        self.certificates_expire = min(expiries, default=self.certificates_expire)
        return survey

    def _report(self, task: _Task, result: JobResult) -> None:
        """Reports the job's changes. A problem, or a dry run's plan, is reported once for as long as it lasts."""
        lasting = [
            Event(Kind.PROBLEM, f"{task.title} has a problem. {each.detail}", "".join(each.hosts[:1]))
            for each in result.problems
        ]
        if result.changes:
            changes = upkeep_jobs.summary(result.changes)
            if self._dry_run:
                lasting.append(Event(Kind.UPKEEP, f"{task.title} would change {changes}. This is a dry run."))
            else:
                self._notify(Event(Kind.UPKEEP, f"{task.title} changed {changes}."))
        for event in lasting:
            if event not in task.reported:
                self._notify(event)
        # Forget the problems that are over, so that they are reported again if they return. A host's problem is over
        # once the host has been changed. A cluster-wide problem is over once a whole job ends without that problem.
        over = set(result.changes) if result.is_cut_short else {"", *result.changes}
        task.reported = {event for event in task.reported if event.host not in over}.union(lasting)
