"""A reboot that the run planned does not forfeit its lock."""

import threading

import pytest

from bootstrap.adapters import run_lock
from bootstrap.host import files, lock
from tests.unit.adapters.test_run_lock import HOSTS, StandInFleet

LONE = HOSTS[:1]
VALID_SECONDS = 0.3


@pytest.fixture
def held(tmp_path, monkeypatch):
    monkeypatch.setattr(run_lock, "RENEW_EVERY", 0.02)
    monkeypatch.setattr(run_lock, "MARGIN", run_lock.LIFETIME - VALID_SECONDS)
    fleet, lost = StandInFleet(tmp_path), threading.Event()
    held_lock = run_lock.RunLock(fleet, LONE, 1, "upgrade", lost.set)
    held_lock.acquire()
    yield held_lock, fleet, lost
    held_lock.release()


def test_a_silent_host_counts_only_while_it_is_excused(held):
    held_lock, fleet, lost = held
    with held_lock.excusing(LONE):
        fleet.down = {"cp1"}
        assert not lost.wait(2 * VALID_SECONDS)
    assert lost.wait(10)


def test_an_excused_host_that_names_another_holder_does_not_count(held):
    held_lock, fleet, lost = held
    with held_lock.excusing(LONE):
        fleet.on(
            "cp1", lambda: files.save_record(lock._RECORD, {**lock.read(), "owner": "x", "lifetime": 60})
        )
        assert lost.wait(10)
    assert fleet.on("cp1", lock.read)["owner"] == "x"
