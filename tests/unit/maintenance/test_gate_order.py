"""When the gate runs its test pod."""

from types import SimpleNamespace

import pytest

from bootstrap.health import pod_check
from bootstrap.maintenance.core.results import Failure, Waiting
from bootstrap.maintenance.gate import Candidate, Gate
from bootstrap.maintenance.store import RolloutNode
from bootstrap.state.rollout_record import UPGRADE, Record
from bootstrap.state.rollout_steps import Step
from tests.unit.maintenance.test_gate import Gated


class Scene(Gated):
    """A changed node whose kubelet advertises no GPU yet."""

    def __init__(self):
        super().__init__()
        self.node["gpus"] = 0
        self.test_pods, self.pod_fault = 0, None
        self.in_rollout = RolloutNode(self.host, Record(UPGRADE), None)
        self.in_rollout.record.baseline = self.before

    def run_test_pod(self, *_):
        self.test_pods += 1
        return self.pod_fault

    def check(self):
        seen = SimpleNamespace(absent={}, probes={"w1": self.probe})
        fleet = SimpleNamespace(observe=lambda *_: seen, call=lambda *_: self.server.files())
        gate = Gate(SimpleNamespace(fleet=fleet), SimpleNamespace(call=lambda *_: self.node))
        return gate.check(Candidate(self.in_rollout, "", []), Step.GATE)[0]


@pytest.fixture
def scene(monkeypatch):
    made = Scene()
    monkeypatch.setattr(pod_check, "drained_node_fault", made.run_test_pod)
    return made


def test_one_test_pod_runs_while_the_gate_waits_for_the_gpus(scene):
    assert scene.check() == scene.check() == Waiting("It advertises 0 GPUs, and advertised 2.")
    assert scene.test_pods == 1
    scene.node["gpus"] = 2
    assert scene.check() is None
    assert scene.test_pods == 1


def test_a_test_pod_that_fails_during_the_wait_fails_the_gate(scene):
    scene.pod_fault = "A test pod does not start on it."
    assert scene.check() == Failure(scene.pod_fault)


def test_no_test_pod_runs_on_a_node_with_another_fault(scene):
    scene.port["state"] = "DOWN"
    assert isinstance(scene.check(), Waiting)
    assert scene.test_pods == 0


def reboot(scene):
    scene.probe["machine"]["boot_id"] = "next"
    scene.check()
    scene.node["boot_id"] = "next"


def pass_the_gate(scene):
    scene.node["gpus"] = 2
    scene.check()


@pytest.mark.parametrize("event", [reboot, pass_the_gate, lambda scene: scene.in_rollout.start_afresh()])
def test_an_earlier_test_pod_does_not_count_after_another_fault_or_in_another_gate(scene, event):
    scene.check()
    event(scene)
    scene.node["gpus"], scene.pod_fault = 2, "A test pod does not start on it."
    assert scene.check() == Failure(scene.pod_fault)
