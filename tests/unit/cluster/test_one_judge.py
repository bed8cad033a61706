"""`validate`, `status`, the gate and the admission of `cluster` agree on the same evidence."""

import dataclasses
from unittest.mock import MagicMock, Mock, patch

import pytest

from bootstrap.cluster import verify
from bootstrap.cluster.phases import apply_plan
from bootstrap.cluster.plan.types import HostPlan
from bootstrap.health import pod_check
from bootstrap.host import evidence
from bootstrap.host.api import node_edits
from bootstrap.maintenance.core import gate_rules
from bootstrap.state import parts
from bootstrap.state.breaker import Breaker
from bootstrap.state.survey import UNVERIFIED
from bootstrap.status import command, repairs
from tests.unit.builders import Site
from tests.unit.gpu.hardware import board, state
from tests.unit.validate.server import DOWN, DRIVER, Server, report

XID = "[9.0] NVRM: Xid (PCI:0000:1b:00): 79, pid=1, GPU has fallen off the bus.\n"
FAULTS = {
    "gpu.ecc": lambda server: server.set(2, dram_uncorrectable=3),
    "gpu.remapped_rows": lambda server: server.set(0, remapped_row_failure="Yes"),
    "gpu.xid": lambda server: setattr(server, "log", XID),
    "gpu.driver": lambda server: server.driver.update(library="595.91.07"),
    "gpu.persistence": lambda server: server.set(0, persistence_mode="Disabled"),
    "gpu.fabric": lambda server: server.driver.update(fabric_manager_runs=False),
    "gpu.nvlink": lambda server: server.links[1].__setitem__(4, "<inactive>"),
    "host.judged fails for NVLinks": lambda server: (
        server.extra.update({evidence.NVLINK: None}),
        server.host["errors"].update({evidence.NVLINK: "nvidia-smi did not finish within 25 s"}),
    ),
    "host.judged": lambda server: server.extra.update({evidence.SMI: server.files()[evidence.SMI][:900]}),
}


class Scene:
    """One GPU worker that has joined. Whatever asks its host for evidence gets the server's."""

    def __init__(self, **settings):
        self.site = Site(1, 1, nvidia_driver_version=DRIVER, **settings)
        self.probe = self.site.probes["w1"]
        self.probe["gpu"] = state(board(), DRIVER)
        self.site.built()
        self.host, self.node = self.site.hosts["w1"], self.site.view["nodes"]["w1"]
        self.server = Server(nvidia_driver_version=DRIVER)
        self.run = MagicMock(**{"journal.scrub": str, "look": self.site.survey})
        self.run.fleet.each = self.run.fleet.each_passing_slow = lambda hosts, work: list(map(work, hosts))
        self.run.fleet.call = lambda *_: self.server.files()
        self.run.fleet.observe = lambda hosts, _: dataclasses.replace(
            self.site.survey().observation, probes={host.name: self.site.probes[host.name] for host in hosts}
        )
        self.run.wait_until = lambda condition, *_, **__: condition()

    def status(self):
        with patch.object(repairs, "read", return_value=repairs.Records({}, Breaker(), [])):
            return " ".join(command.status(self.run).hosts["w1"].faults)

    def admit(self, monkeypatch):
        """The host's error, and whether the node lost its taint."""
        self.node["taints"].append(UNVERIFIED)

        def check_pods(_run, _api, hosts, _seconds, on_pass):
            for host in hosts:
                on_pass(host)
            return {}

        monkeypatch.setattr(pod_check, "check", check_pods)
        monkeypatch.setattr(verify, "wait_for_nodes", lambda *_: {})
        monkeypatch.setattr(verify, "wait_for_services", lambda *_: None)
        api = self.run.open_api.return_value = Mock()
        error = apply_plan(self.run, self.site.survey(), self.site.plan()).hosts["w1"].error
        edits = [call.args for call in api.call.call_args_list]
        return error, (node_edits.edit, "w1", {"remove_taints": [UNVERIFIED]}) in edits


def test_all_pass_a_healthy_node(monkeypatch):
    scene = Scene()
    assert report(scene.server).exit_code == 0
    assert scene.status() == ""
    assert scene.admit(monkeypatch) == (None, True)


@pytest.mark.parametrize("check", FAULTS)
def test_all_name_the_same_fault(monkeypatch, check):
    scene = Scene()
    before = gate_rules.baseline(scene.host, scene.probe, scene.node, scene.server.files())
    FAULTS[check](scene.server)

    assert check.split()[0] in {
        each.check for each in report(scene.server).verdicts if each.status in ("fail", "error")
    }
    assert check in scene.status()
    assert check in " ".join(
        gate_rules.host_faults(scene.host, before, scene.probe, scene.server.files(), [])
    )
    error, is_admitted = scene.admit(monkeypatch)
    assert check in error and not is_admitted


def test_a_lone_new_node_is_compared_with_its_peers_in_service():
    scene = Scene()
    for name in ("w2", "w3"):
        scene.site.add(name)
        scene.site.probes[name] = scene.probe
    scene.server.ports[3].update(DOWN)
    scene.run.fleet.call = lambda host, *_: (scene.server if host.name == "w1" else Server()).files()
    plans = [HostPlan(scene.host, admit=True)]

    faults = verify.wait_for_hardware(scene.run, scene.site.survey(), plans)["w1"].faults

    assert [fault.check for fault in faults] == ["fabric.state"]


def test_a_pending_driver_is_no_fault():
    scene = Scene()
    scene.site.set("w1", nvidia_driver_version="595.91.07")
    assert scene.status() == ""


def test_a_node_is_admitted_before_the_gpu_operator_has_given_it_a_driver(monkeypatch):
    scene = Scene(gpu_plugin="operator", gpu_operator_drivers=True, containerd_version="2.3.4")
    scene.probe["gpu"] = state(board())
    scene.server.driver.update(loaded="", installed="", library="")
    scene.server.extra = {evidence.SMI: None, evidence.NVLINK: None}
    assert scene.admit(monkeypatch) == (None, True)


def test_status_misses_no_gpu_that_has_left_the_bus():
    scene = Scene()
    scene.server.lose_gpu()
    assert "host.parts fails for the host: it has 7 GPUs, and had 8." in scene.status()


@pytest.mark.parametrize(
    ("lose", "part"),
    [
        (lambda server: server.lose_gpu(), "GPU at 0000:63:00.0"),
        (lambda server: server.links[2].clear(), "GPU 2"),
        (lambda server: server.ports[1].update(DOWN), "port 0000:32:00.0/1"),
    ],
)
def test_validate_holds_a_lone_host_to_what_its_node_remembers(lose, part):
    server = Server(gpus=4, ports=2, model="NVIDIA Model Of No Known Links")
    admitted = {
        "gpus": list(server.host["gpus"]),
        "nvlinks": dict.fromkeys("0123", 18),
        "ports": {parts.port_key(address, "", 1): 400 for address in server.host["adapters"]},
    }
    server.subject = dataclasses.replace(server.subject, admitted=admitted)
    assert report(server).exit_code == 0

    lose(server)

    assert [(v.check, v.part) for v in report(server).verdicts if v.status == "fail"] == [
        ("host.parts", part)
    ]
