import threading
from types import SimpleNamespace

import pytest

from bootstrap.cluster import stragglers as module
from bootstrap.cluster.stragglers import open_stragglers
from bootstrap.observation import RoleEffect


class StandInRun:
    """Its plays finish each host at once, except the slow ones, which wait for their release."""

    def __init__(self, slow=(), failing=()):
        self.ansible = self
        self.stop = threading.Event()
        self.release = {name: threading.Event() for name in slow}
        self.failing = failing
        self.phases = []
        self.phase = self.phases.append

    def play(self, playbook, work, on_done):
        for name in sorted((host.name for host, _ in work), key=self.release.__contains__):
            while name in self.release and not self.release[name].wait(0.01) and not self.stop.is_set():
                pass
            on_done(name, {"role": RoleEffect(error="broken" * (name in self.failing))})


def work(*names):
    return [(SimpleNamespace(name=name), {}) for name in names]


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.1)


def test_slow_hosts_are_named_and_left_behind_and_catch_up_one_by_one():
    run = StandInRun(slow=["w2", "w3"])
    with open_stragglers(run, ["w1", "w2", "w3"]) as stragglers:
        assert list(stragglers.play("play", work("w1", "w2", "w3"))) == ["w1"]
        assert "without w2, w3" in run.phases[0]

        run.release["w2"].set()
        assert list(stragglers.catch_up()) == ["w2"]
        assert stragglers.names == {"w3"}

        run.release["w3"].set()
        assert list(stragglers.catch_up()) == ["w3"]
    assert not run.stop.is_set()


@pytest.mark.parametrize(
    ("expendable", "failing"),
    [
        pytest.param(["w1"], [], id="the_others_need_it"),
        pytest.param(["w1", "w2"], ["w1"], id="no_peer_succeeded"),
    ],
)
def test_a_slow_host_is_waited_for(expendable, failing):
    run = StandInRun(slow=["w2"], failing=failing)
    threading.Timer(0.3, run.release["w2"].set).start()
    with open_stragglers(run, expendable) as stragglers:
        assert sorted(stragglers.play("play", work("w1", "w2"))) == ["w1", "w2"]
        assert not stragglers.names


def test_an_interrupted_run_ends_the_plays_in_the_background():
    run = StandInRun(slow=["w2"])
    with pytest.raises(KeyboardInterrupt), open_stragglers(run, ["w2"]) as stragglers:
        stragglers.play("play", work("w1", "w2"))
        raise KeyboardInterrupt
    assert run.stop.is_set()


def test_a_play_that_crashes_is_not_waited_for():
    run = StandInRun()
    run.play = lambda *arguments, **options: open("/no/such/playbook")  # noqa: SIM115, PTH123
    with pytest.raises(FileNotFoundError), open_stragglers(run) as stragglers:
        stragglers.play("play", work("w1"))


def test_a_host_that_has_caught_up_does_not_wait_for_a_later_play():
    run = StandInRun(slow=["w2", "w3"])
    with open_stragglers(run, ["w1", "w2", "w3"]) as stragglers:
        stragglers.play("play", work("w1", "w2"))
        run.release["w2"].set()

        assert stragglers.play("play", work("w3")) == {}
        assert list(stragglers.catch_up()) == ["w2"]
        run.release["w3"].set()
