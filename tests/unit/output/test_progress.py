"""Without a terminal, every wait is named with its hosts at least every 15 s."""

import itertools
import re
import threading

import pytest

from bootstrap.cli.output import progress as progress_module
from bootstrap.cli.output.progress import LiveProgress
from bootstrap.waits import waiting


class Display(LiveProgress):
    def __init__(self):
        self.now = 0
        super().__init__(lambda: self.now)

    def pass_time(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.tick()


@pytest.fixture
def display():
    return Display()


def longest_silence(capsys, pattern, start, end):
    printed = capsys.readouterr()
    assert printed.out == ""
    times = [int(at) for at in re.findall(rf"^\[ *(\d+)s\] {pattern}$", printed.err, re.MULTILINE)]
    return max(later - earlier for earlier, later in itertools.pairwise([start, *times, end]))


@pytest.mark.parametrize("start", range(11))
def test_a_wait_is_named_whenever_it_begins(display, capsys, start):
    display.pass_time(start)
    with waiting("an SSH login", ["w1"]):
        display.pass_time(60)

    assert longest_silence(capsys, r"Still waiting on w1 \(\d+ s\): an SSH login", start, start + 60) <= 15


def test_a_hung_task_is_named_while_other_hosts_make_progress(display, capsys):
    display.step("w1", "node_join", "Join the cluster")
    for number in range(60):
        display.step("w2", f"role {number}")
        display.pass_time(1)

    assert longest_silence(capsys, r"Still waiting on w1 .*: node_join: Join the cluster", 0, 60) <= 15


def test_a_step_says_what_it_is_blocked_in(display, capsys):
    display.step("w1", "power cycle")
    with waiting("the BMC", ["w1"]):
        display.pass_time(10)

    assert capsys.readouterr().err.endswith("Still waiting on w1 (10 s): power cycle: the BMC\n")


def test_a_wait_that_nothing_describes_is_named_by_its_phase(display, capsys):
    display.phase("Saving etcd")
    display.pass_time(60)

    assert longest_silence(capsys, "Still waiting: Saving etcd", 0, 60) <= 15


def test_a_fleet_shares_a_line_and_hosts_that_are_done_drop_out(display, capsys):
    hosts = {f"w{number}" for number in range(1000)}
    with waiting("a reboot", hosts):
        display.pass_time(10)
        assert len(capsys.readouterr().err.splitlines()) == 1
        hosts.intersection_update({"w7"})
        display.pass_time(10)

    assert capsys.readouterr().err == "[  20s] Still waiting on w7 (19 s): a reboot\n"


def test_what_a_host_says_is_one_line_without_secrets(display, capsys):
    display.scrub = lambda text: text.replace("hunter2", "[secret]")
    display.step("w1", "gate", "bad\x1b[2J\nhunter2")
    display.pass_time(10)

    assert capsys.readouterr().err.endswith("(10 s): gate: bad [2J [secret]\n")


def test_nothing_interrupts_a_question(display, capsys):
    with display.paused():
        display.pass_time(60)

    assert capsys.readouterr().err == ""


def test_reports_come_while_the_command_is_blocked(monkeypatch):
    for name in ("_TICK", "_REPORT_EVERY", "_SHORTEST_REPORTED_WAIT"):
        monkeypatch.setattr(progress_module, name, 0.01)
    progress, reported = LiveProgress(), threading.Event()
    progress.say = lambda line: "on cp1: etcd" in line and reported.set()

    with progress.showing(), waiting("etcd", ["cp1"]):
        assert reported.wait(60)
