"""The records of unfinished installs, as files, and which SSH errors count as silence."""

import json

import pytest

from bootstrap.adapters.ssh import explain
from bootstrap.errors import Failed, Refused
from bootstrap.install import records
from bootstrap.state.rollout_record import Install
from tests.unit.builders import Site

BEGUN = records.Record(Install("ssh-ed25519 issued", "", True), ["ssh-ed25519 old"])


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    site = Site(1, 1)
    records.save(site.hosts["w1"], BEGUN)
    return site


def edit_record(folder, **fields):
    (path,) = folder.rglob("*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_a_record_belongs_to_one_host_with_one_bmc(site):
    assert records.load(site.hosts["w1"]) == BEGUN
    assert records.load(site.hosts["cp1"]) is None
    site.set("w1", bmc_address="192.0.2.9")
    assert records.load(site.hosts["w1"]) is None


def test_an_old_record_is_ignored_and_a_newer_format_is_refused(site, tmp_path):
    edit_record(tmp_path, time=0)
    assert records.load(site.hosts["w1"]) is None
    edit_record(tmp_path, format=2)
    with pytest.raises(Refused, match="newer bootstrap"):
        records.load(site.hosts["w1"])


def test_two_runs_cannot_install_one_host(site):
    cp1, w1 = site.hosts.values()
    with records.claimed(w1), records.claimed(cp1), pytest.raises(Failed, match="Another"):
        records.claimed(w1).__enter__()


@pytest.mark.parametrize(
    ("code", "said", "is_silent"),
    [
        (255, "ssh: connect to host 192.0.2.1 port 22: No route to host", True),
        (255, "ssh: connect to host 192.0.2.1 port 22: Connection timed out", True),
        (255, "Unable to negotiate with 192.0.2.1 port 22: no matching host key type found.", False),
        (255, "ops@192.0.2.1: Permission denied (publickey).", False),
        (255, "Connection closed by remote host\nConnection closed by UNKNOWN port 65535", True),
        (255, "Connection closed by 192.0.2.1 port 22", False),
        (255, "Connection to 192.0.2.1 closed by remote host.", False),
        (255, "Timeout, server 192.0.2.1 not responding.", False),
        (127, "sh: 1: python3: not found", False),
        (None, "", False),
    ],
)
def test_a_host_is_silent_only_if_no_ssh_server_showed_itself(site, code, said, is_silent):
    assert explain(site.hosts["w1"], code, said).is_silent is is_silent
