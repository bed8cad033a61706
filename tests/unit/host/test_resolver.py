import pytest

from bootstrap.host.os import resolver

STUB, REAL = "nameserver 127.0.0.53\n", "search dc.test\nnameserver 192.0.2.53\n"


class Host:
    """The resolver's files, moved to a scratch folder."""

    def __init__(self, folder, monkeypatch):
        self.plain, self.resolved = folder / "resolv.conf", folder / "resolved.conf"
        self.kubeadm, self.drop_in = folder / "config.yaml", folder / "50-bootstrap.conf"
        self.resolved_state = "inactive"
        self.plain.write_text(REAL)
        monkeypatch.setattr(resolver, "PLAIN", str(self.plain))
        monkeypatch.setattr(resolver, "RESOLVED", str(self.resolved))
        monkeypatch.setattr(resolver, "_KUBEADM_CONFIG", self.kubeadm)
        monkeypatch.setattr(resolver, "_OUR_CONFIG", self.drop_in)
        monkeypatch.setattr(resolver.units, "show", lambda unit: {unit: {"ActiveState": self.resolved_state}})

    def start_resolved(self):
        self.plain.write_text(STUB)
        self.resolved.write_text(REAL)
        self.resolved_state = "active"

    def join(self, inherited=None):
        self.kubeadm.write_text(
            "kind: KubeletConfiguration\n" + (f"resolvConf: {inherited}\n" if inherited else "")
        )


@pytest.fixture
def host(tmp_path, monkeypatch):
    return Host(tmp_path, monkeypatch)


def is_outdated(recorded):
    return not recorded.items() <= resolver.facts().items()


@pytest.mark.parametrize(
    ("plain", "resolved", "state", "chosen"),
    [
        (REAL, "", "inactive", "plain"),
        (STUB, REAL, "active", "resolved"),
        (REAL, REAL, "active", "resolved"),
        pytest.param(STUB, REAL, "activating", "resolved", id="resolved is restarting"),
        pytest.param(STUB, "", "active", "resolved", id="resolved waits for DHCP"),
        pytest.param(REAL, "# No DNS servers known.\n", "active", "plain", id="resolved knows no server"),
        pytest.param(REAL, REAL, "inactive", "plain", id="a stopped resolved left its file"),
    ],
)
def test_a_new_host_gets_its_own_file(host, plain, resolved, state, chosen):
    host.plain.write_text(plain)
    host.resolved.write_text(resolved)
    host.resolved_state = state
    assert resolver.kubelet_setting()[0] == {"resolvConf": str(getattr(host, chosen))}


def test_what_kubeadm_writes_later_changes_nothing(host):
    setting = resolver.kubelet_setting()
    host.drop_in.write_text(f"# Managed by bootstrap.\nresolvConf: {host.plain}\n")
    for inherited in (None, host.resolved):
        host.join(inherited)
        assert resolver.kubelet_setting() == setting
        assert not is_outdated(setting[1])


def test_starting_resolved_later_outdates_the_receipt(host):
    _, recorded = resolver.kubelet_setting()
    host.start_resolved()
    assert is_outdated(recorded)


@pytest.mark.parametrize("event", ["upgrade", "reset"])
def test_a_member_that_inherited_the_right_file_is_left_alone_until_that_changes(host, event):
    host.join()
    fields, recorded = resolver.kubelet_setting()
    assert fields == {} and not is_outdated(recorded)
    if event == "upgrade":
        host.join(host.resolved)
    else:
        host.kubeadm.unlink()
    assert is_outdated(recorded)
    assert resolver.kubelet_setting()[0] == {"resolvConf": str(host.plain)}


def test_an_adopted_node_keeps_the_sites_own_file(host, tmp_path):
    (tmp_path / "pods.conf").write_text(REAL)
    host.join(tmp_path / "pods.conf")
    assert resolver.kubelet_setting()[0] == {}
