"""Real Ansible and Mitogen, on mock hosts whose harmless tasks run on this machine."""

import contextlib
import itertools
import json
import os
import select
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from bootstrap.adapters.ansible import Ansible
from bootstrap.adapters.fleet import open_fleet
from bootstrap.adapters.journal import Journal
from bootstrap.host.shell import wait_until
from bootstrap.observation import RoleEffect

RUN_HERE = 'exec sh -c "$*"'
WORKED = {"role": RoleEffect(("Work",))}
# Only a test that fails waits this long.
GIVE_UP_SECONDS = 300


@pytest.fixture(params=["1", "0"], ids=["mitogen", "pipelining"])
def either_strategy(request, monkeypatch):
    monkeypatch.setenv("BOOTSTRAP_MITOGEN", request.param)


def happens(condition):
    return wait_until(condition, GIVE_UP_SECONDS, 0.05)


@contextlib.contextmanager
def playing(mock_hosts, hosts, script, asked_forks=None):
    """Starts a play that runs the shell script on each host. `done` gets each host's effects as it ends."""
    tasks = [{"name": "Work", "shell": script}, {"set_fact": {"bootstrap_done": True}}]
    playbook = mock_hosts.folder / "play.yml"
    playbook.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    stop, cancel, news, done = threading.Event(), threading.Event(), threading.Event(), {}
    with (
        contextlib.closing(Journal("cluster", [])) as journal,
        open_fleet([], asked_forks) as fleet,
        ThreadPoolExecutor() as pool,
    ):
        fleet.uses_sudo = {host.name: False for host in hosts}
        work = [(host, {"bootstrap_roles": ["role"]}) for host in hosts]
        ansible = Ansible(fleet, journal, lambda *step: None, stop)
        play = pool.submit(
            ansible.play,
            str(playbook),
            work,
            on_done=done.__setitem__,
            is_cancelled=cancel.is_set,
            on_news=news.set,
        )
        try:
            yield SimpleNamespace(
                done=done,
                stop=stop.set,
                cancel=cancel.set,
                news=news,
                is_stopped=stop.is_set,
                result=lambda: play.result(GIVE_UP_SECONDS),
            )
        finally:
            stop.set()


def worked(hosts):
    return {host.name: WORKED for host in hosts}


def hang_the_stuck(mock_hosts):
    return f"case {{{{ inventory_hostname }}}} in stuck*) {mock_hosts.hang};; esac"


def test_hosts_finish_while_more_hang_in_a_task_than_there_are_forks(mock_hosts, either_strategy):
    mock_hosts.size_controller(cores=1)
    stuck, sound = mock_hosts.make("stuck", 20, RUN_HERE), mock_hosts.make("sound", 20, RUN_HERE)

    with playing(mock_hosts, stuck + sound, hang_the_stuck(mock_hosts)) as play:
        assert happens(lambda: len(play.done) >= len(sound))
        assert play.done == worked(sound)
        mock_hosts.release()
        assert play.result() == worked(stuck + sound)


def test_a_cancelled_play_ends_without_its_hung_host_and_the_run_goes_on(mock_hosts, either_strategy):
    stuck, sound = mock_hosts.make("stuck", 1, RUN_HERE), mock_hosts.make("sound", 1, RUN_HERE)

    with playing(mock_hosts, stuck + sound, hang_the_stuck(mock_hosts)) as play:
        assert happens(lambda: play.done == worked(sound))
        play.cancel()
        effects = play.result()
        assert effects[sound[0].name] == WORKED and "stopped early" in effects[stuck[0].name]["role"].error
        assert not play.is_stopped()


def test_a_play_has_news_before_any_host_is_done_and_none_while_its_task_hangs(mock_hosts, either_strategy):
    def falls_silent():
        play.news.clear()
        return not play.news.wait(2)

    with playing(mock_hosts, mock_hosts.make("stuck", 1, RUN_HERE), hang_the_stuck(mock_hosts)) as play:
        assert happens(play.news.is_set) and happens(falls_silent) and not play.done


def test_hosts_finish_while_more_hang_at_the_login_than_mitogen_has_threads_by_default(mock_hosts):
    mock_hosts.size_controller(cores=1)
    stuck, sound = mock_hosts.make("stuck", 36, mock_hosts.hang), mock_hosts.make("sound", 2, RUN_HERE)

    with playing(mock_hosts, stuck + sound, "true") as play:
        assert happens(lambda: len(play.done) >= len(sound))
        assert play.done == worked(sound)
        mock_hosts.release()
        effects = play.result()

    assert all(effects[host.name]["role"].lost_connection for host in stuck)


def test_an_ansible_process_may_use_the_part_of_the_flag_that_another_does_not(mock_hosts):
    # Two processes get 13 hosts and 8 forks each. The first has all the hosts that hang.
    mock_hosts.size_controller(cores=2)
    stuck, sound = mock_hosts.make("stuck", 12, RUN_HERE), mock_hosts.make("sound", 14, RUN_HERE)

    with playing(mock_hosts, stuck + sound, hang_the_stuck(mock_hosts), asked_forks=16) as play:
        assert happens(lambda: len(play.done) >= len(sound))
        assert play.done == worked(sound)
        mock_hosts.release()
        assert play.result() == worked(stuck + sound)


@pytest.mark.parametrize(
    ("hosts", "asked_forks", "gib", "most"),
    [(3, 1, 64, 1), (26, None, 0.625, 16)],
    ids=["the flag", "the memory, for two processes together"],
)
def test_waiting_hosts_count_towards(mock_hosts, hosts, asked_forks, gib, most):
    mock_hosts.size_controller(cores=2, gib=gib)
    stuck = mock_hosts.make("stuck", hosts, RUN_HERE)
    (steps := mock_hosts.folder / "steps").touch()
    script = f"echo 1 >>{steps}; {mock_hosts.hang}; echo -1 >>{steps}"

    with playing(mock_hosts, stuck, script, asked_forks) as play:
        assert happens(lambda: len(steps.read_text().split()) >= most)
        mock_hosts.release()
        assert play.result() == worked(stuck)

    assert max(itertools.accumulate(map(int, steps.read_text().split()))) == most


def children(pid):
    lists = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [int(child) for listed in lists for child in listed.split()]


def test_no_worker_outlives_a_stopped_play(mock_hosts, either_strategy):
    stuck = mock_hosts.make("stuck", 3, RUN_HERE)
    (began := mock_hosts.folder / "began").touch()
    others = set(children(os.getpid()))

    with playing(mock_hosts, stuck, f"echo x >>{began}; {mock_hosts.hang}") as play:
        assert happens(lambda: len(began.read_text().split()) == len(stuck))
        (ansible,) = set(children(os.getpid())) - others
        workers = [os.pidfd_open(pid) for pid in children(ansible)]
        play.stop()
        effects = play.result()

    assert len(workers) >= len(stuck)
    for worker in workers:
        assert select.select([worker], [], [], GIVE_UP_SECONDS)[0]
        os.close(worker)
    assert all("Ansible stopped early" in each["role"].error for each in effects.values())
