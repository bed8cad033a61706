"""timeout_factor lengthens the built-in time limits, and leaves alone those that the operator chose."""

import itertools
import json
from pathlib import Path
from unittest.mock import Mock

import pytest

from bootstrap.host import shell
from bootstrap.host.addons import helm
from bootstrap.host.kubernetes import kubeadm, slow_probes
from bootstrap.host.packages import dpkg
from bootstrap.run import Run
from tests.unit.builders import Site


@pytest.fixture
def slow_host(monkeypatch, tmp_path):
    monkeypatch.setattr(slow_probes, "FOLDER", tmp_path)
    monkeypatch.setenv(shell.TIMEOUT_FACTOR, "10")


@pytest.fixture
def clock(monkeypatch):
    """Each reading is a second later than the last."""
    seconds = itertools.count()
    time = Mock(monotonic=lambda: next(seconds))
    monkeypatch.setattr("bootstrap.host.shell.time", time)
    monkeypatch.setattr("bootstrap.run.time", time)
    return seconds


def true_after(tries):
    return iter([False] * tries + [True]).__next__


def test_a_program_on_a_slow_host_gets_longer(slow_host):
    assert "within 1 s" in shell.attempt(["sleep", "60"], 0.1).err
    assert "within 0 s" in shell.attempt(["sleep", "60"], 0.1, exact=True).err


def test_so_does_helm(slow_host, tmp_path, monkeypatch):
    monkeypatch.setattr(helm, "WORK", tmp_path)
    monkeypatch.setattr(helm.kube, "local_api", lambda: "127.0.0.1:1")
    with (tmp_path / "lock").open("w") as lock, pytest.raises(shell.HostError, match="within 1 s"):
        helm._Helm(lock).run(["sleep", "60"], 0.1)


def test_so_does_a_wait_there(slow_host, clock):
    assert shell.wait_until(true_after(40), 5)
    assert not shell.wait_until(true_after(60), 5)


def test_the_operators_own_limit_is_kept(slow_host, clock, monkeypatch):
    monkeypatch.setattr(dpkg, "lock_holder", lambda: "apt holds the lock")
    with pytest.raises(shell.HostError, match="After 5 s"):
        dpkg.wait_for_locks(5)
    assert next(clock) < 10


def test_the_controller_waits_longer_too(clock):
    run = Run("cluster", Site(1, 0, timeout_factor=10).survey().inventory, Mock(), Mock(), Mock())
    assert run.wait_until(true_after(40), 5, 0)
    assert not run.wait_until(true_after(40), 5, 0, exact=True)


DOCUMENTS = [{"kind": "JoinConfiguration", "timeouts": {"discovery": "7m"}}, {"kind": "ClusterConfiguration"}]


def test_kubeadm_gets_longer_timeouts_where_the_inventory_states_none(slow_host):
    join, cluster = map(json.loads, kubeadm.configuration(DOCUMENTS).split("\n---\n"))
    assert (join["timeouts"]["discovery"], join["timeouts"]["tlsBootstrap"]) == ("7m", "3000s")
    assert cluster == DOCUMENTS[1]
    patch = json.loads(Path(join["patches"]["directory"], "kube-apiserver+strategic.json").read_text())
    assert patch["spec"]["containers"][0]["livenessProbe"] == {"timeoutSeconds": 150, "failureThreshold": 80}


def test_kubeadm_keeps_its_own_defaults_at_other_sites():
    assert list(map(json.loads, kubeadm.configuration(DOCUMENTS).split("\n---\n"))) == DOCUMENTS


def test_changing_the_factor_changes_no_host():
    def receipts(factor):
        hosts = Site(1, 1, timeout_factor=factor).plan().hosts
        return {name: its.variables["bootstrap_receipts"] for name, its in hosts.items()}

    assert receipts(10) == receipts(1)
