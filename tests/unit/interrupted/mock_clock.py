"""A clock that moves only when the code waits, and threads that take turns, so that every run is repeatable."""

import threading
import time
from concurrent.futures import Future


class MockClock:
    """Takes the place of the `time` module. The cluster holds the time, so that a copy of it has its own."""

    def __init__(self, cluster):
        self._cluster = cluster
        # Each background step that is in `take`, with the time at which it goes on.
        self._busy = []
        self._turn_over = threading.Semaphore(0)
        # The time of a Ctrl-C that stops the command at once.
        self.interrupt_at = float("inf")

    def __getattr__(self, name):
        return getattr(time, name)

    def time(self):
        return self._cluster.now

    monotonic = time

    def sleep(self, seconds):
        self._cluster.now += seconds

    def take(self, seconds):
        """Makes the calling background step last this long, while the driver and the other steps go on."""
        resume = threading.Event()
        self._busy.append((self.time() + seconds, resume))
        self._turn_over.release()
        resume.wait()

    def run_step(self, work):
        """Runs `work` in a thread, and returns once that has ended or has called `take`."""
        future = Future()

        def attempt():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
            self._turn_over.release()

        threading.Thread(target=attempt, daemon=True).start()
        self._wait_for_turn()
        return future

    def let_steps_run(self, seconds):
        self.sleep(seconds)
        if self.time() >= self.interrupt_at:
            self.interrupt_at = float("inf")
            raise KeyboardInterrupt
        for entry in [entry for entry in self._busy if entry[0] <= self.time()]:
            self._busy.remove(entry)
            entry[1].set()
            self._wait_for_turn()

    def wait_for_steps(self, futures, seconds):
        """Takes the place of `concurrent.futures.wait`."""
        began = self.time()
        while not all(each.done() for each in futures) and (seconds is None or self.time() < began + seconds):
            self.let_steps_run(1)

    def finish_steps(self):
        """Python waits at its exit for the threads that a command has left behind."""
        while self._busy:
            self.let_steps_run(1)

    def _wait_for_turn(self):
        assert self._turn_over.acquire(timeout=60), "a background step is deadlocked"


class MockEvent(threading.Event):
    """Waiting for it calls `pass_time` instead of blocking."""

    def __init__(self, pass_time):
        super().__init__()
        self._pass_time = pass_time

    def wait(self, timeout):
        if not self.is_set():
            self._pass_time(timeout)
        return self.is_set()


class MockThreadPool:
    def __init__(self, clock):
        self.submit = clock.run_step

    def shutdown(self, wait, cancel_futures):
        """No step is ever queued, so there is none to cancel."""
