"""Real processes, started as bootstrap starts its programs."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from bootstrap.host import files
from bootstrap.host.os import activity
from bootstrap.host.packages import dpkg
from bootstrap.host.shell import TIMEOUT_FACTOR, wait_until


@pytest.fixture(autouse=True)
def lock(tmp_path, monkeypatch):
    monkeypatch.setattr(dpkg, "_LOCKS", [tmp_path / "lock"])
    return tmp_path / "lock"


@contextlib.contextmanager
def program(script, is_ours=True):
    """Yields the shell, and the pid of the script's first output line."""
    env = {"PATH": os.defpath} | ({TIMEOUT_FACTOR: "1"} if is_ours else {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], env=env, start_new_session=True, bufsize=0, **pipes) as shell:
        try:
            yield shell, int(shell.stdout.readline())
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


def seen(pid):
    """Other tests may run programs meanwhile, so only this process's line is compared."""
    return [line for line in activity.snapshot().splitlines() if line.startswith(f"{pid} ")]


def seen_asleep(pid):
    assert wait_until(lambda: "State:\tS" in files.read(f"/proc/{pid}/status"), 60, 0.01)
    return seen(pid)


def test_a_program_that_waits_shows_progress_only_when_data_arrives():
    with program('echo $$; while read line; do echo "$line"; done') as (shell, pid):
        before = seen_asleep(pid)
        assert before and seen(pid) == before
        shell.stdin.write(b"data\n")
        shell.stdout.readline()
        assert seen_asleep(pid) != before


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_child_that_only_computes_shows_progress_if_bootstrap_started_its_parent(is_ours):
    with program("env -i nice -n 19 sh -c 'echo $$; while :; do :; done'; true", is_ours) as (_, pid):
        assert (seen(pid) != seen(pid)) == is_ours


def test_another_program_shows_progress_while_it_has_the_package_managers_lock(lock):
    work = f"import fcntl, os; f = open('{lock}', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); print(os.getpid())\nwhile 1: 0"
    with program(f'{sys.executable} -uc "{work}"; true', is_ours=False) as (_, pid):
        assert seen(pid) != seen(pid)
