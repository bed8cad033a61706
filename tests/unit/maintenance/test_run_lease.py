"""Leases: the functions on the control plane, and the run that holds one through three control planes."""

import copy
import itertools
import threading
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from bootstrap.adapters import hedged_calls
from bootstrap.adapters.session import HostFailed
from bootstrap.errors import Failed, Refused, Stopped
from bootstrap.host.api import kube, run_leases
from bootstrap.maintenance import run_lease
from bootstrap.maintenance.run_lease import RunLease
from tests.unit.builders import make_host


class MockLeaseApi:
    """Stores Leases, and rejects a write that names an old resourceVersion, as the API server does."""

    def __init__(self):
        self.leases, self.now, self.before_write = {}, 1_800_000_000.0, []
        self._versions, self._lock = itertools.count(1), threading.RLock()

    def request(self, method, path, body=None, *_):
        with self._lock:
            if method != "GET" and self.before_write:
                self.before_write.pop()()
            return copy.deepcopy(self._answer(method, path, body))

    def _answer(self, method, path, body):
        if "?" in path:
            label = path.partition("labelSelector=")[2]
            return 200, {
                "items": [each for each in self.leases.values() if label in each["metadata"]["labels"]]
            }
        name = body["metadata"]["name"] if method == "POST" else path.rpartition("/")[2]
        stored = self.leases.get(name)
        if not stored and method in ("GET", "DELETE"):
            return 404, {}
        if method == "GET":
            return 200, stored
        expected = body["preconditions" if method == "DELETE" else "metadata"].get("resourceVersion")
        if expected != (stored and stored["metadata"]["resourceVersion"]):
            return 409, {}
        if method == "DELETE":
            return 200, self.leases.pop(name)
        metadata = body["metadata"] | {"uid": name, "resourceVersion": str(next(self._versions))}
        self.leases[name] = body | {"metadata": metadata}
        return 200, self.leases[name]


@pytest.fixture(autouse=True)
def api(monkeypatch):
    api = MockLeaseApi()
    monkeypatch.setattr(kube, "request", api.request)
    monkeypatch.setattr(kube, "is_ready", lambda: False)
    monkeypatch.setattr(run_leases, "time", SimpleNamespace(time=lambda: api.now))
    return api


def take(holder, name="watch"):
    return run_leases.take(name, holder, f"run {holder}", 20)


def test_a_lease_has_one_holder_until_it_expires(api):
    assert [take("a"), take("a"), take("b")] == ["", "", "run a"]
    api.now += 19
    assert run_leases.renew("watch", "a") and not run_leases.renew("watch", "b")
    api.now += 19
    assert take("b") == "run a" and run_leases.alive() == ["a"]
    api.now += 2
    assert run_leases.alive() == [] and not run_leases.renew("watch", "a")
    assert take("b") == "" and run_leases.alive() == ["b"]


@pytest.mark.parametrize("has_expired_lease", [False, True])
def test_only_one_of_two_simultaneous_runs_gets_the_lease(api, has_expired_lease):
    if has_expired_lease:
        take("killed")
        api.now += 21
    api.before_write.append(lambda: take("b"))
    assert take("a") == "run b"


def test_only_the_holder_releases_and_a_released_lease_is_not_renewed(api):
    take("a")
    run_leases.release("watch", "b")
    assert run_leases.alive() == ["a"]
    api.before_write.append(lambda: run_leases.release("watch", "a"))
    assert not run_leases.renew("watch", "a")
    run_leases.release("watch", "a")
    assert api.leases == {}


def test_taking_a_lease_deletes_our_expired_ones_unless_they_were_just_taken_again(api):
    for name in ("revived", "killed", "kube-scheduler"):
        take(name, name)
    api.leases["kube-scheduler"]["metadata"]["labels"] = {}
    api.now += 21
    api.before_write.append(lambda: take("new", "revived"))
    take("a")
    assert set(api.leases) == {"revived", "kube-scheduler", "watch"}


class MockFleet:
    """Runs host functions in this process. A host can hang or fail."""

    def __init__(self):
        self.hung, self.failing, self.open = set(), set(), set()
        self.renewals, self.unhang = threading.Semaphore(0), threading.Event()

    def connect(self, host):
        def call(_, function, *args):
            if host.name in self.hung:
                self.unhang.wait()
            if host.name in self.failing | self.hung:
                raise HostFailed("Its API server does not answer.")
            answer = function(*args)
            if function is run_leases.renew:
                self.renewals.release()
            return answer

        self.open.add(host.name)
        return SimpleNamespace(call=call, is_open=True, close=lambda: self.open.discard(host.name))


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(run_lease, "LIFETIME", 2)
    monkeypatch.setattr(hedged_calls, "HEAD_START_SECONDS", 0.05)
    run = SimpleNamespace(command="watch", fleet=MockFleet(), stop=threading.Event())
    yield run
    run.fleet.unhang.set()


@pytest.fixture
def never_expires(monkeypatch):
    """Stops the clock by which the holder judges its Lease, so that a slow machine cannot make it give up."""
    for module in ("bootstrap.adapters.renewal", "bootstrap.adapters.hedged_calls"):
        monkeypatch.setattr(f"{module}.time", SimpleNamespace(monotonic=lambda: 0, sleep=time.sleep))


def lease(run, holder="a"):
    return RunLease(run, [make_host(f"cp{number}") for number in (1, 2, 3)], "watch", holder)


def test_a_second_run_is_told_who_holds_the_lease(api, run, never_expires):
    with lease(run).held():
        assert lease(run, "b").try_take().startswith("`bootstrap watch` by ")
        with pytest.raises(Refused, match="Another run"), lease(run, "b").held():
            pass
    assert api.leases == {} and not run.stop.is_set()


def test_the_lease_can_be_left_to_expire_and_taken_again(run, never_expires):
    ours = lease(run)
    with ours.held(release=lambda: False):
        pass
    assert run_leases.alive() == ["a"] and ours.try_take() == ""


@pytest.mark.parametrize("trouble", ["hung", "failing"])
def test_renewals_go_on_when_the_control_plane_in_use_is_lost(api, run, never_expires, trouble):
    with lease(run).held():
        getattr(run.fleet, trouble).add("cp1")
        assert all(run.fleet.renewals.acquire(timeout=30) for _ in range(3))
    assert api.leases == {} and not run.stop.is_set()


def test_a_process_that_is_exiting_does_not_keep_asking_for_the_lease(run):
    run.fleet.connect = Mock(side_effect=Stopped("bootstrap is exiting."))
    with pytest.raises(Stopped):
        lease(run).try_take()
    assert run.fleet.connect.call_count <= 3


def test_the_run_stops_when_its_lease_is_gone(api, run, never_expires):
    with lease(run).held():
        api.leases.clear()
        take("b")
        assert run.stop.wait(30)
    assert run_leases.alive() == ["b"]


def test_the_run_stops_when_every_control_plane_hangs(run):
    with lease(run).held():
        run.fleet.hung.update(["cp1", "cp2", "cp3"])
        assert run.stop.wait(30)


def test_taking_fails_with_the_hosts_error_when_no_control_plane_answers(run):
    run.fleet.failing.update(["cp1", "cp2", "cp3"])
    with pytest.raises(Failed, match="does not answer"):
        lease(run).try_take()
