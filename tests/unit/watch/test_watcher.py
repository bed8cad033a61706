"""The watcher's loop, with its real Lease, feed and dispatcher on a mock API.

A test gives a script, which is a generator. The script goes on by one `yield` whenever the watcher waits or ticks.
"""

import contextlib
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from bootstrap.adapters.journal import Journal
from bootstrap.errors import Failed, Refused, Stopped
from bootstrap.maintenance.store import ClusterStore
from bootstrap.observation import Observation, UnreachableReason
from bootstrap.repair.events import Event, Kind
from bootstrap.run import Run
from bootstrap.state.rollout_record import Record
from bootstrap.watch import command, dispatcher, reporter
from bootstrap.watch.command import LEASE, Watcher
from bootstrap.watch.metrics import Metrics
from tests.unit.builders import Site
from tests.unit.watch.mock_api import NOW, MockApi, MockRepairs

SECRET = "hunter2-hunter2"


class ScriptEnded(BaseException):
    """Carries a failed assertion past the watcher, which handles every Exception."""


class Rig:
    def __init__(self, monkeypatch, journal):
        self.site, self.journal = Site(1, 4, watch_webhook_url="http://127.0.0.1/hook").built(), journal
        self.now, self.runs, self.log, self.posted, self.pauses = 0.0, [], [], [], []
        inventory = replace(self.site.survey().inventory, secrets=frozenset([SECRET]))
        self.source = SimpleNamespace(inventory=inventory, error="", reread=self._reread)
        self.next_inventory = None
        self.api = MockApi(inventory.hosts)
        self.api.observe = self._observe
        self.repairs, self.upkeep, self.metrics = MockRepairs(self.api), Mock(is_busy=False), Metrics()
        self.upkeep.certificates_expire = None
        self.repairs.driver.tick = self._tick
        self.webhooks = Mock(side_effect=lambda url, *_: Mock(post=self.posted.append if url else Mock()))
        self.end_all = Mock()
        monkeypatch.setattr(dispatcher, "Repairs", self._new_repairs)
        monkeypatch.setattr(reporter, "Webhook", self.webhooks)
        monkeypatch.setattr(command, "Upkeep", lambda *_: self.upkeep)
        monkeypatch.setattr(command, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(command, "session", SimpleNamespace(end_all=self.end_all))

    def watch(self, script, dry_run=False):
        self.reporter = reporter.Reporter(
            self.source.inventory, self.journal, self.metrics, self.log.append, dry_run
        )
        self.watcher, self._script = Watcher(self.source, self._open_run, self.reporter, dry_run), script
        self.watcher._stopping.wait = self._wait
        self.watcher.watch()
        assert next(script, "ended") == "ended"
        assert not self.api.sessions or self.api.all_closed.wait(60)

    def metric(self, name):
        return next(each.samples[0].value for each in self.metrics.collect() if each.name.endswith(name))

    def says(self, words):
        return any(words in line for line in self.log)

    def until(self, condition):
        for _ in range(100):
            if condition():
                return
            yield
        pytest.fail(f"The condition never held: {self.log}")

    @contextlib.contextmanager
    def _open_run(self, name, inventory):
        self.runs.append(run := Run(name, inventory, self.api, self.journal, Mock()))
        try:
            yield run
        finally:
            run.stop.set()

    def _observe(self, hosts, _):
        probes = {host.name: self.site.probes[host.name] for host in hosts if host.name in self.site.probes}
        return Observation(probes, self.site.absent, {})

    def _reread(self):
        new, self.next_inventory = self.next_inventory, None
        self.source.inventory = new or self.source.inventory
        return bool(new)

    def _new_repairs(self, run, survey, api, *_):
        self.repairs_api = api
        return self.repairs

    def _go_on(self, seconds):
        """Returns the value that the script yields."""
        self.now += seconds
        try:
            return next(self._script)
        except StopIteration:
            return self.watcher.stop()
        except AssertionError as failure:
            raise ScriptEnded from failure

    def _wait(self, seconds):
        self.pauses.append(seconds)
        self._go_on(seconds)
        return self.watcher._stopping.is_set()

    def _tick(self):
        if error := self._go_on(1):
            raise error
        self.runs[-1].check_running()
        return True


@pytest.fixture
def rig(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with contextlib.closing(Journal("watch", ())) as journal:
        yield Rig(monkeypatch, journal)


def outage(rig, seconds):
    """The cluster stops answering for this long."""
    site, rig.site = rig.site, Site(1, 4).built()
    rig.site.lose("cp1")
    ends = rig.now + seconds
    yield Failed("The API gave no answer.")
    yield from rig.until(lambda: rig.now >= ends)
    rig.site = site
    yield
    yield


def test_the_leader_repairs_and_gives_its_lease_up_when_it_is_stopped(rig):
    rig.api.set("w1", NOW)

    def script():
        yield
        assert rig.api.leases == {LEASE: rig.runs[0].id} and rig.metric("leader") == 1

    rig.watch(script())
    assert rig.repairs.started == [("w1", True)] and rig.repairs.closed == 1 and rig.api.leases == {}
    assert rig.upkeep.close.called and not rig.end_all.called


def test_a_leader_that_stops_leading_at_once_keeps_its_sessions_to_release_the_lease(rig):
    def script():
        yield
        # `stop` runs in a thread of its own, which the leader's thread may overtake.
        rig.upkeep.wind_down.side_effect = lambda: setattr(rig.watcher, "_leading", None)

    rig.watch(script())
    assert rig.api.leases == {} and not rig.end_all.called


def test_a_standby_does_nothing_until_it_takes_over_the_leaders_repair(rig):
    rig.api.leases[LEASE], rig.api.records["w1"] = "twin", Record("repair", holder="twin")

    def script():
        yield
        assert rig.log == ["Standing by. The leader is twin."] and rig.metric("leader") == 0
        assert not rig.upkeep.tick.called
        rig.api.leases.clear()
        yield from rig.until(lambda: rig.repairs.started)

    rig.watch(script())
    assert rig.says("Leading") and len(rig.runs) == 1


def test_a_standby_that_is_stopped_waits_for_no_host(rig):
    rig.api.leases[LEASE] = "twin"
    rig.watch(iter([]))
    assert rig.end_all.called and rig.api.leases == {LEASE: "twin"}


def test_a_leader_that_loses_its_lease_writes_no_more_and_stands_by(rig):
    def script():
        rig.api.leases[LEASE] = "twin"
        rig.runs[0].stop.set()
        with pytest.raises(Stopped):
            ClusterStore(rig.repairs_api).remove("w1")
        yield from rig.until(lambda: rig.says("Standing by"))
        assert rig.says("lost its Lease") and rig.upkeep.wind_down.called and rig.repairs.closed == 1

    rig.watch(script())
    assert rig.api.leases == {LEASE: "twin"}


def test_a_leader_that_is_stopped_at_once_lets_its_lease_expire(rig):
    def script():
        rig.watcher.stop_now()
        yield KeyboardInterrupt()

    with pytest.raises(KeyboardInterrupt):
        rig.watch(script())
    assert LEASE in rig.api.leases and rig.upkeep.stop_now.called


def test_a_changed_inventory_is_used_and_a_broken_one_is_reported_once(rig):
    new = replace(rig.source.inventory, warnings=("It is new.",))

    def script():
        rig.source.error = "Line 3 is wrong: password=unknown"
        yield
        yield
        assert rig.upkeep.tick.call_args.kwargs == {"may_act": False} and rig.metric("inventory_valid") == 0
        rig.source.error, rig.next_inventory = "", new
        yield from rig.until(lambda: rig.upkeep.tick.call_args.args[0] is new)

    rig.watch(script())
    (problem,) = rig.posted
    assert "last good one" in problem.text and "password" not in problem.text and rig.says("Line 3 is wrong")
    assert rig.runs[1].inventory is new and rig.says("It is new.")
    assert len([call for call in rig.webhooks.call_args_list if call.args[0]]) == 1


def test_a_dry_run_takes_no_lease_and_writes_and_posts_nothing(rig):
    for name in ("w1", "w2"):
        rig.api.set(name, NOW)
    rig.watch(outage(rig, 1000), dry_run=True)
    assert rig.says("would trip") and rig.api.writes == [] and rig.posted == []


@pytest.mark.parametrize(("seconds", "told"), [(100, []), (1000, [Kind.PROBLEM, Kind.BREAKER])])
def test_a_long_blindness_is_reported_and_trips_the_breaker(rig, seconds, told):
    rig.watch(outage(rig, seconds))
    assert [event.kind for event in rig.posted] == told and bool(rig.api.breaker.reason) == bool(told)
    assert rig.upkeep.tick.call_args_list[-2].kwargs == {"may_act": not told}


@pytest.mark.parametrize("twin_still_leads", [True, False])
def test_a_blind_standby_trips_the_breaker_only_if_no_twin_has_kept_watch(rig, twin_still_leads):
    rig.api.leases[LEASE] = "twin"

    def script():
        site, rig.site = rig.site, Site(1, 4).built()
        rig.site.lose("cp1")
        rig.next_inventory = replace(rig.source.inventory)
        yield from rig.until(lambda: rig.now > 1000)
        rig.site = site
        if twin_still_leads:
            yield
        rig.api.leases.clear()
        yield from rig.until(lambda: rig.says("Leading"))

    rig.watch(script())
    assert bool(rig.api.breaker.reason) != twin_still_leads


@pytest.mark.parametrize("error", [Failed(f"It failed.\n{SECRET}"), KeyError(SECRET)])
def test_a_failure_that_keeps_coming_back_is_retried_ever_more_slowly_and_reported_once(rig, error):
    def script():
        for _ in range(12):
            yield error
            yield

    rig.watch(script())
    assert rig.pauses[:7] == [3, 6, 12, 24, 48, 60, 60] and not rig.api.breaker.reason
    assert [event.kind for event in rig.posted] == [Kind.PROBLEM] and not rig.says(SECRET)


@pytest.mark.parametrize("mistake", ["no cluster", UnreachableReason.UNUSABLE, UnreachableReason.KEY_CHANGED])
def test_a_mistake_of_the_operator_ends_the_command_at_its_start(rig, mistake):
    if mistake == "no cluster":
        rig.site = Site(1, 4)
    else:
        rig.site.lose("cp1", mistake)
    with pytest.raises(Refused, match="bootstrap cluster"):
        rig.watch(iter([]))


@pytest.mark.parametrize("fail", [lambda site: site.lose("cp1"), Site.stop_api])
def test_a_cluster_that_is_down_at_the_start_is_waited_for(rig, fail):
    fail(rig.site)

    def script():
        yield from rig.until(lambda: rig.now > 1000)
        rig.site = Site(1, 4).built()
        yield from rig.until(lambda: rig.says("Leading"))

    rig.watch(script())
    assert [event.kind for event in rig.posted] == [Kind.PROBLEM] and not rig.api.breaker.reason


def test_a_secret_reaches_neither_the_log_nor_the_webhook(rig):
    rig.watch(iter([]))
    rig.reporter.notify(Event(Kind.PROBLEM, f"The BMC refuses {SECRET}.", "w1"))
    assert rig.log[-1] == "problem: w1: The BMC refuses ********."
    assert rig.posted == [Event(Kind.PROBLEM, "The BMC refuses ********.", "w1")]
