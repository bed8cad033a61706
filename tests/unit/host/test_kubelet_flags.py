"""How long an adopted node keeps its KUBELET_EXTRA_ARGS. The host's files are in a temporary folder."""

import pytest

from bootstrap.host import files, receipts
from bootstrap.host.api import kube
from bootstrap.host.health import health_install
from bootstrap.host.kubernetes import kubeadm, membership, own_settings, restoration, teardown

FLAGS = "--node-labels=own=flag"


@pytest.fixture
def node(tmp_path, monkeypatch):
    """A node that another installer joined. Everything that would run a program is replaced."""
    for module in (membership, kube, receipts, own_settings):
        for name, path in list(vars(module).items()):
            if isinstance(path, type(tmp_path)):
                monkeypatch.setattr(module, name, tmp_path / path.relative_to("/"))
    monkeypatch.setattr(teardown, "Path", lambda path: tmp_path / path.lstrip("/"))
    monkeypatch.setattr(teardown, "erase_cluster_state", lambda _: membership.KUBELET_CONF.unlink(True))
    monkeypatch.setattr(teardown, "_disable", lambda _: None)
    monkeypatch.setattr(teardown, "_remove_pod_network", lambda: None)
    monkeypatch.setattr(health_install, "remove", lambda: None)
    monkeypatch.setattr(membership, "ca_fingerprint", lambda: "a" * 64)
    monkeypatch.setattr(membership, "read", lambda _: {"leftovers": []})
    files.write(membership.KUBELET_CONF, "")
    files.write(own_settings._KUBELET_ENVIRONMENT, f'KUBELET_EXTRA_ARGS="--node-ip=192.0.2.1 {FLAGS}"')
    return {"etcd_data_dir": str(tmp_path / "etcd")}


def join(node):
    kubeadm._begin("join", node, True, "digest")
    files.write(membership.KUBELET_CONF, "")
    membership.UNFINISHED.rename(membership.MEMBER)


@pytest.mark.parametrize("taken_over", [True, False])
def test_the_flags_are_kept_during_and_after_each_restore(node, taken_over):
    if taken_over:
        membership.adopt(node, True)
    for _ in range(2):
        restoration.clear(node)
        assert own_settings.kubelet_flags() == FLAGS
        join(node)
        assert own_settings.kubelet_flags() == FLAGS


def test_the_flags_are_kept_when_a_node_that_lost_its_credentials_joins_again(node):
    membership.adopt(node, True)
    membership.KUBELET_CONF.unlink()
    assert own_settings.kubelet_flags() == FLAGS
    join(node)
    assert own_settings.kubelet_flags() == FLAGS


def test_a_reset_drops_the_flags_and_a_later_restore_does_not_bring_them_back(node):
    membership.adopt(node, True)
    restoration.clear(node)
    teardown.reset(node)
    assert own_settings.kubelet_flags() == ""
    join(node)
    restoration.clear(node)
    assert own_settings.kubelet_flags() == ""
