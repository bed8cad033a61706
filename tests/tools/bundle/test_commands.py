"""How `cluster` plans and delivers a real bundle. The hosts are mocks, and one folder stands for each one's copy."""

import json
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from bootstrap.cluster import packages
from bootstrap.cluster.plan.types import PlanOptions
from bootstrap.cluster.planning import as_outcome, plan_for
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.host import receipts
from bootstrap.host.bundle import bundle_copy, bundle_service, bundle_setup
from bootstrap.observation import Observation, RoleEffect
from bootstrap.offline.plan import deliveries
from bootstrap.state.survey import Survey
from tests.unit.builders import bare_probe


class MockFleet:
    def __init__(self):
        self.switched, self.broken = {}, set()

    def each(self, hosts, work):
        return list(map(work, hosts))

    def connect(self, host):
        return SimpleNamespace(call=lambda *arguments: self.call(host, *arguments), close=lambda: None)

    def call(self, host, timeout, function, *arguments):
        arguments = json.loads(json.dumps(arguments))
        if host.name in self.broken:
            raise Failed(Problem("It is down.", hosts=(host.name,)))
        if function is not bundle_setup.switch_on:
            return function(*arguments)
        assert not bundle_copy.lacking(list(arguments[1]["sizes"]))
        self.switched[host.name] = arguments[2]
        return None


@pytest.fixture
def run(site, monkeypatch):
    monkeypatch.setattr(bundle_service, "FOLDER", site.folder / "copy")
    monkeypatch.setattr(receipts, "FOLDER", site.folder / "receipts")
    inventory = site.inventory()
    hosts = {
        name: replace(host, connection=replace(host.connection, address=f"192.0.2.{number}"))
        for number, (name, host) in enumerate(inventory.hosts.items(), 11)
    }
    run = Mock(inventory=replace(inventory, hosts=hosts), fleet=MockFleet())
    run.probes = {name: bare_probe(host) for name, host in hosts.items()}
    run.ansible.play.return_value = {}
    return run


def plan(run):
    return plan_for(run, Survey(run.inventory, Observation(run.probes)), PlanOptions(addons=True))


def test_the_bundle_is_delivered_once_and_before_the_packages_are_downloaded(run):
    first = plan(run)
    assert as_outcome(first).hosts["cp1"].changes[0] == "offline_bundle: keep a copy, and download from it"

    packages.require_available(run, first)

    (_, variables), _ = run.ansible.play.call_args.args[1]
    assert variables["bootstrap_package_state"] == "staged"
    assert variables["kubernetes_apt_repository"].startswith(bundle_service.LOCAL_URL)
    for name, probe in run.probes.items():
        probe["receipts"]["offline_bundle"] = {"digest": run.fleet.switched[name], "drift": [], "stopped": []}
    assert not plan(run).bundle.hosts


def test_a_host_with_another_os_than_the_bundle_has_is_refused(run):
    run.probes["w1"]["machine"].update(os="ubuntu", os_version="24.04", codename="noble")

    with pytest.raises(Refused, match=r"lacks all packages for ubuntu24.04-amd64.*bundle_os"):
        plan(run)


def test_a_control_plane_without_room_is_refused_before_any_host_is_changed(run, monkeypatch):
    monkeypatch.setattr(bundle_copy, "free_bytes", lambda: 1 << 30)

    with pytest.raises(Refused, match=r"cp1: .* has 1024 MB free"):
        packages.require_available(run, plan(run))

    assert not run.fleet.switched
    assert not bundle_service.FOLDER.exists()


def test_the_copy_of_a_killed_run_is_removed_once_the_setting_is_gone(run, monkeypatch):
    monkeypatch.setattr(bundle_copy, "receive", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        packages.require_available(run, plan(run))

    run.probes["cp1"]["receipts"] = receipts.load()
    leaving = deliveries.without_bundle(Survey(run.inventory, Observation(run.probes)), run.probes)
    assert [each.host.name for each in leaving] == ["cp1"]


def test_a_worker_that_is_lost_meanwhile_is_set_aside_within_the_limit(run):
    run.fleet.broken.add("w1")
    with pytest.raises(Failed, match="w1: It is down"):
        packages.require_available(run, plan(run), Mock())
    # A reimage passes no stragglers, and tries the host again after a refusal.
    with pytest.raises(Refused, match="w1: It is down"):
        packages.require_available(run, plan(run))

    assert packages.require_available(run, plan(run), most_lost=1).hosts["w1"].set_aside


def test_a_missing_package_is_no_refusal_once_hosts_have_got_the_bundle(run):
    stragglers = Mock(expendable=set())
    stragglers.play.return_value = {"w1": {"packages": RoleEffect(error="404 Not Found")}}

    with pytest.raises(Failed, match=r"(?s)404.*bundle_packages.*nothing was changed"):
        packages.require_available(run, plan(run), stragglers)
