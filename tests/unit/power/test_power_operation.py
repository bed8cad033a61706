"""`power` on a cluster, with mocks of the BMCs and the API."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import pytest

from bootstrap.errors import Failed, Refused
from bootstrap.power import command as operation
from tests.unit.builders import Site


class Rack:
    def __init__(self):
        self.site = Site(bmc_address="bmc.invalid").built()
        self.states = dict.fromkeys(self.site.hosts, "on")
        self.pods = {name: [] for name in self.site.hosts}
        self.switched, self.lock_holders, self.jammed = [], None, set()

    def bmc(self, host):
        def switch(action):
            if host.name in self.jammed:
                raise Failed("The BMC is jammed.")
            self.switched.append((host.name, action))

        actions = {f"power_{name}": lambda name=name: switch(name) for name in ("on", "off", "cycle")}
        return contextlib.nullcontext(SimpleNamespace(power=lambda: self.states[host.name], **actions))

    def locked(self, survey, majority):
        self.lock_holders = {host.name for host in survey.control_planes if host.name in survey.probes}
        return contextlib.nullcontext()

    def power(self, action, *names, force=False):
        survey = self.site.survey(names)
        run = mock.Mock(inventory=survey.inventory, locked=self.locked)
        run.look.return_value = run.look_when_free.return_value = survey
        run.fleet.each = lambda hosts, work: list(map(work, hosts))
        run.journal.scrub = str
        run.open_api.return_value.call = lambda *_: self.pods
        return operation.power(run, action, force, lambda plan: setattr(self, "plan", plan))


@pytest.fixture
def rack(monkeypatch):
    rack = Rack()
    monkeypatch.setattr(operation, "open_bmc", rack.bmc)
    monkeypatch.setattr(operation, "check_bmcs", lambda *_: [])
    return rack


def test_a_node_in_service_is_cut_only_by_force_and_the_plan_says_so(rack):
    with pytest.raises(Refused, match="in service"):
        rack.power("off", "w1")
    assert rack.switched == []
    rack.power("off", "w1", force=True)
    assert (rack.switched, rack.plan.hosts["w1"].disturbs) == ([("w1", "off")], ["It is in service."])


def test_a_drained_control_plane_is_cycled_under_a_lock_on_the_others(rack):
    rack.site.view["nodes"]["cp1"]["cordoned"] = True
    pod = {"namespace": "shop", "name": "web", "uid": "1", "gpus": 0, "daemon_set": False, "stays": False}
    rack.pods["cp1"] = [pod]
    with pytest.raises(Refused, match="shop/web"):
        rack.power("cycle", "cp1")
    pod["stays"] = True
    rack.power("cycle", "cp1")
    assert (rack.switched, rack.lock_holders) == ([("cp1", "cycle")], {"cp2", "cp3"})


def test_a_bmc_that_calls_a_running_host_off_is_not_its_bmc(rack):
    rack.states["w1"] = "off"
    with pytest.raises(Refused, match="Correct bmc_address"):
        rack.power("cycle", "w1", force=True)
    assert rack.switched == []


def test_one_failing_bmc_does_not_stop_the_others(rack):
    rack.states.update(w1="off", w2="off")
    rack.jammed.add("w1")
    outcome = rack.power("on", "w1", "w2")
    assert (outcome.exit_code, outcome.hosts["w1"].result, outcome.power) == (1, "failed", {"w2": "on"})
