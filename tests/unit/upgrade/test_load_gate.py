"""`upgrade --gate load`: the real plan, driver, change and judging, on hosts whose tools' output is scripted."""

import json
import threading
from dataclasses import asdict
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from bootstrap.errors import Problem, Refused
from bootstrap.host import rollback_point
from bootstrap.host.api import cluster_view, node_records, rollout_records, workloads
from bootstrap.host.load import load_tools
from bootstrap.load import runner
from bootstrap.load.checks import judge
from bootstrap.load.checks import record as names
from bootstrap.load.checks.record import Record
from bootstrap.maintenance.core import engine
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.rollout_rules import Budgets
from bootstrap.maintenance.gate import Gate
from bootstrap.observation import Observation
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.upgrade import command, upgrade_load
from bootstrap.upgrade.plan.options import UpgradeOptions
from tests.unit.load import outputs
from tests.unit.upgrade.test_upgrade_plan import NEW, WORKERS, built, leave, upgrade_plan


class Killed(Exception):
    pass


def all_reduce(rate):
    return [Record(names.NCCL, output=outputs.nccl(rate, model="NVIDIA L4"))]


def diagnosis(status):
    test = {"name": "memory", "results": [{"entity_id": 3, "status": status}]}
    return [Record(names.DCGM, output=outputs.dcgm(test))]


NO_ALL_REDUCE = [Record(names.NCCL, code=1, output="error while loading shared libraries: libcuda.so.1")]


class Scene:
    def __init__(self, monkeypatch):
        self.site = built()
        self.site.set(*WORKERS, nvidia_driver_version=NEW)
        # Maps each host name to the tools' output for each run. The last output repeats in later runs.
        self.runs = {name: [all_reduce(100)] for name in WORKERS}
        self.faults_after_load = []
        self.recorded = {}
        self.run = MagicMock(command="upgrade", id="run", events=[], inventory=self.site.survey().inventory)
        self.run.stop, self.run.winding_down = threading.Event(), threading.Event()
        self.run.fleet.forks = 2
        self.run.fleet.each = lambda hosts, work: list(map(work, hosts))
        self.run.fleet.observe = lambda *_: Observation(self.site.probes, {}, {})
        self.run.ansible.play = self._play
        monkeypatch.setattr(engine, "_SHORTEST_PAUSE", 0)
        monkeypatch.setattr(Gate, "take_baseline", lambda *_: None)
        monkeypatch.setattr(runner, "measure_drained", self._measure)
        monkeypatch.setattr(
            Gate, "check", lambda _, candidate, step: (None, self.site.probes[candidate.node.name])
        )
        monkeypatch.setattr(
            Gate,
            "check_host",
            lambda *_: (None, self.faults_after_load[:1] and [self.faults_after_load.pop()]),
        )

    def _play(self, playbook, work):
        for host, variables in work:
            self.run.events.append(
                (host.name, "apply" if variables["nvidia_driver_version"] == NEW else "roll back")
            )
        return {}

    def _measure(self, run, host, probe):
        script = self.runs[host.name]
        records = script.pop(0) if len(script) > 1 else script[0]
        if records is Killed:
            raise Killed
        run.events.append((host.name, "measure"))
        verdicts, figures = judge({host.name: outputs.files(*records)}, {host.name: host.settings}, {})
        return verdicts, list(map(asdict, figures))

    def _call(self, function, *arguments):
        view = self.site.view
        if function in (rollout_records.save, rollout_records.claim):
            view["rollout"][arguments[0]] = json.loads(json.dumps(arguments[1]))
        elif function is rollout_records.load:
            return json.loads(json.dumps(view["rollout"]))
        elif function is rollout_records.remove:
            del view["rollout"][arguments[0]]
        elif function is node_records.load:
            return self.recorded
        elif function is node_records.save:
            self.recorded[arguments[1]] = json.loads(json.dumps(arguments[2]))
        elif function is workloads.pods:
            return {name: [] for name in arguments[0]}
        elif function is cluster_view.node:
            return view["nodes"][arguments[0]]
        return view["nodes"] if function is cluster_view.nodes else None

    def upgrade(self, gate="load", max_failures=0, also=None):
        plan = upgrade_plan(self.site, gate=gate)
        for node in plan.nodes.values():
            node.parts.update(also or {})
        self.run.fleet.call = lambda host, _, function, *arguments: {
            rollback_point.load: self.site.probes[host.name]["receipts"],
            load_tools.describe: {"programs": []},
        }.get(function, [])
        api = SimpleNamespace(call=self._call)
        options = UpgradeOptions(budgets=Budgets(max_failures=max_failures))
        outcome = Outcome({name: HostOutcome() for name in plan.nodes})
        command._roll_out(
            self.run, self.site.survey(), api, MagicMock(), plan, options, DrainPolicy(), outcome
        )
        return outcome

    def events(self, host):
        return [what for name, what in self.run.events if name == host]


@pytest.fixture
def scene(monkeypatch):
    return Scene(monkeypatch)


def test_a_node_is_measured_before_and_after_and_only_when_asked(scene):
    assert scene.upgrade(gate="quick").exit_code == 0
    assert scene.events("w1") == ["apply"]
    scene.run.events.clear()
    scene.runs["w1"] = [all_reduce(100), all_reduce(96)]

    assert scene.upgrade().exit_code == 0
    assert [scene.events(name) for name in WORKERS] == [["measure", "apply", "measure"]] * 3


@pytest.mark.parametrize(
    ("after", "said"),
    [
        ([all_reduce(90) + diagnosis("Pass")] * 2, "90 GB/s, which is 10% slower; expected 100 GB/s"),
        ([all_reduce(100) + diagnosis("Fail")], "load.dcgm fails: GPU 3: memory"),
        ([NO_ALL_REDUCE + diagnosis("Pass")], "load.nccl ran before the change, and cannot now"),
        ([[Record(names.NODE, skipped="It is busy with train")]], "No load check could run"),
    ],
)
def test_a_node_that_got_worse_is_rolled_back_and_the_rollout_stops(scene, after, said):
    well = all_reduce(100) + diagnosis("Pass")
    scene.runs["w1"] = [well, *after, well]

    outcome = scene.upgrade()

    assert said in outcome.hosts["w1"].error and "It was rolled back" in outcome.hosts["w1"].error
    assert scene.events("w1")[-2:] == ["roll back", "measure"]
    assert (outcome.exit_code, scene.events("w2")) == (1, [])


def test_figures_are_recorded_only_from_a_run_that_passed_the_whole_gate(scene):
    scene.runs["w1"] = [all_reduce(100), all_reduce(130), all_reduce(101)]
    scene.runs["w2"] = [all_reduce(100), all_reduce(120)]
    scene.faults_after_load = ["gpu.xid fails for GPU 3: Xid 79."]

    scene.upgrade(max_failures=1)

    rates = {
        name: [each["figure"]["value"] for each in kept["entries"]] for name, kept in scene.recorded.items()
    }
    assert rates == {"w1": [101], "w2": [120], "w3": [100]}


def test_one_slow_run_is_forgiven(scene):
    scene.runs["w1"] = [all_reduce(100), all_reduce(80), all_reduce(99)]

    assert scene.upgrade().exit_code == 0


def test_a_new_mig_layout_may_end_the_all_reduce(scene):
    scene.runs["w1"] = [all_reduce(100), [Record(names.NCCL, skipped="MIG is on"), *diagnosis("Pass")]]

    assert scene.upgrade(also={"nvidia_mig": ["repartition"]}).exit_code == 0


def test_a_fault_that_the_load_brought_out_fails_the_node(scene):
    scene.faults_after_load = ["gpu.xid fails for GPU 3: Xid 79."]

    assert "Xid 79" in scene.upgrade().hosts["w1"].error
    assert "roll back" in scene.events("w1")


def test_a_node_that_is_still_slow_after_its_rollback_is_stuck(scene):
    scene.runs["w1"] = [all_reduce(100), all_reduce(50)]

    assert "It stays cordoned" in scene.upgrade().hosts["w1"].error
    assert scene.site.view["rollout"]["w1"]["step"] == "stuck"


@pytest.mark.parametrize("before", [diagnosis("Fail"), NO_ALL_REDUCE])
def test_a_node_that_cannot_pass_is_not_changed_and_the_fleet_is_not_drained_for_nothing(scene, before):
    scene.runs["w1"] = [before]

    outcome = scene.upgrade()

    assert (outcome.exit_code, outcome.hosts["w1"].result) == (1, "set_aside")
    assert "w1 did not pass the load checks before any change" in outcome.error
    assert (scene.run.events, scene.site.view["rollout"]) == ([("w1", "measure")], {})
    assert [each.result for each in scene.upgrade(max_failures=1).hosts.values()] == [
        "set_aside",
        "changed",
        "changed",
    ]


def test_a_resumed_node_is_compared_with_its_figure_from_before_the_change(scene):
    scene.runs["w1"] = [all_reduce(100), Killed, all_reduce(80), all_reduce(80), all_reduce(100)]
    with pytest.raises(Killed):
        scene.upgrade()
    scene.run.events.clear()

    assert "20% slower" in scene.upgrade().hosts["w1"].error
    assert scene.events("w1") == ["apply", "measure", "measure", "roll back", "measure"]


def test_a_change_begun_without_the_load_gate_is_held_to_thresholds_only(scene):
    scene.site.view["rollout"]["w1"] = {
        "command": "upgrade",
        "step": "apply",
        "touched": True,
        "parts": ["nvidia_driver"],
        "failure": "",
        "reason": "",
        "foreign_cordon": False,
    }
    scene.runs["w1"] = [all_reduce(10)]

    assert scene.upgrade().exit_code == 0
    assert scene.events("w1") == ["apply", "measure"]


def test_it_refuses_unless_each_node_to_measure_can_be(scene, monkeypatch):
    def require():
        upgrade_load.prepare(
            scene.run, scene.site.survey(), list(upgrade_plan(scene.site, gate="load").nodes.values())
        )

    monkeypatch.setattr(
        runner,
        "gate_problem",
        lambda _, host, probe: Problem("No tool.", hosts=(host.name,)) if host.name != "w1" else None,
    )
    with pytest.raises(Refused, match="w2, w3: No tool"):
        require()
    leave(scene.site, "w2", "apply")
    with pytest.raises(Refused, match=r"^w3: No tool"):
        require()


def test_only_workers_with_gpus_or_a_storage_path_are_measured(scene):
    site = built()
    site.probes["w2"]["gpu"] = site.probes["w3"]["gpu"] = None
    site.set("cp1", "w3", load_storage_path="/mnt")
    for name in site.hosts:
        leave(site, name, "apply")
    nodes = upgrade_plan(site, gate="load").nodes

    assert [name for name, node in nodes.items() if node.is_load_gated] == ["w1", "w3"]
    with pytest.raises(Refused, match="No load check can run"):
        upgrade_load.require_node_to_measure([nodes["cp1"], nodes["w2"]])
    with pytest.raises(Refused, match="it takes quick or load"):
        UpgradeOptions(gate="heavy")
