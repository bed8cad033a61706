"""Host keys behind a site's own ProxyJump, with the real ssh. One sshd plays every host, each under its own alias."""

import subprocess

import pytest

from bootstrap.adapters import tunnel
from bootstrap.adapters.ssh import Ssh, explain
from bootstrap.errors import Failed
from bootstrap.inventory.load import load
from bootstrap.model import InventoryOptions
from bootstrap.os_install.media.install_keys import new_host_key
from tests.tools import sshd

CARELESS = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null"


class Site:
    def __init__(self, folder, port, key):
        self.folder, self.port, self.key = folder, port, key
        self.config, self.known = folder / "cönfig", folder / "known"
        self.our_known = folder / "my 100% state/bootstrap/known_hosts"

    def configure(self, config, arguments="", inventory=""):
        aliases = "".join(f"Host {name}\nHostKeyAlias {name}\n" for name in ("outer", "gate", "cp1"))
        self.config.write_text(
            f"{config}\nHost *\nHostName 127.0.0.1\nPort {self.port}\nIdentityFile {self.folder}/key\n"
            f"IdentityAgent none\nUserKnownHostsFile {self.known}\nGlobalKnownHostsFile /dev/null\n{aliases}"
        )
        path = self.folder / "hosts.ini"
        path.write_text(
            f"[control_plane]\ncp1\n[all:vars]\nansible_ssh_common_args=-F {self.config} {arguments}\n{inventory}"
        )
        self.host, self.ssh = load(path, InventoryOptions()).hosts["cp1"], Ssh(self.folder)

    def log_in(self):
        command = [*self.ssh.command(self.host), "true"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, start_new_session=True)
        self.ssh.disconnect(self.host)
        return done


def names_in(known_hosts):
    return {line.split()[0] for line in known_hosts.read_text().splitlines()}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "my 100% state"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    key = new_host_key()
    with sshd.serving(tmp_path, key) as port:
        yield Site(tmp_path, port, key)


@pytest.mark.parametrize(
    ("config", "arguments", "inventory", "jump_hosts"),
    [
        ("Host cp1\nProxyJump gate", "", "", ["gate"]),
        ("", "-4J root@gate", "", ["gate"]),
        ("", "-o ProxyJump=ssh://root@gate", "", ["gate"]),
        ("Host cp1\nProxyJump %r@gate\nProxyUseFdpass yes", "", "", ["gate"]),
        ("Host cp1\nProxyJump outer,gate", "", "", ["outer", "gate"]),
        ("Host cp1\nProxyJump gate\nHost gate\nProxyJump outer", "", "", ["outer", "gate"]),
        ("Host gate\nProxyJump outer", "", "[bastion]\ngate\n", ["outer", "gate"]),
    ],
)
def test_every_hop_is_recorded_and_a_changed_key_is_refused(site, config, arguments, inventory, jump_hosts):
    site.configure(f"{CARELESS}\n{config}", arguments, inventory)
    assert site.log_in().returncode == 0
    assert names_in(site.our_known) == {"cp1", *jump_hosts}

    changed = f"{jump_hosts[0]} {new_host_key().public}\n"
    site.our_known.write_text(changed)
    done = site.log_in()

    assert (done.returncode, site.our_known.read_text()) == (255, changed)
    assert str(site.our_known) in explain(site.host, done.returncode, done.stderr).problem.next_step


def test_a_new_jump_host_is_recorded_in_the_sites_own_file(site):
    site.configure("Host cp1\nProxyJump gate", "-q")
    assert (site.log_in().returncode, names_in(site.known)) == (0, {"gate", "cp1"})


def test_an_open_connection_to_a_jump_host_is_still_used(site):
    shared = f"ControlMaster auto\nControlPersist 60\nControlPath {site.folder}/%n"
    site.configure(f"{CARELESS}\nHost cp1\nProxyJump gate\nHost gate\nProxyJump outer\n{shared}")
    gate = ["ssh", "-F", site.config, "gate"]
    subprocess.run(
        [*gate, "true"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=60, check=True
    )
    try:
        # A new connection to a jump host would have recorded its key.
        assert (site.log_in().returncode, names_in(site.our_known)) == (0, {"cp1"})
    finally:
        subprocess.run([*gate, "-O", "exit"], capture_output=True, timeout=60, check=True)


def test_a_strict_jump_host_stays_strict(site):
    site.configure("Host cp1\nProxyJump gate\nHost gate\nStrictHostKeyChecking yes")
    assert site.log_in().returncode == 255
    site.known.write_text(f"gate {site.key.public}\n")
    assert site.log_in().returncode == 0


def test_the_tunnel_checks_every_hop(site):
    site.configure(f"{CARELESS}\nHost cp1\nProxyJump outer,gate")
    assert site.log_in().returncode == 0
    with tunnel.connect(site.ssh, site.host) as connection:
        assert connection.is_connected

    site.our_known.write_text(f"outer {new_host_key().public}\ncp1 {site.key.public}\n")
    with pytest.raises(Failed, match="Cannot open a tunnel"):
        tunnel.connect(site.ssh, site.host)


def test_the_flags_of_a_wrapper_around_ssh_do_not_reach_the_jump_host(site):
    wrapper = site.folder / "wrapper"
    wrapper.write_text('#!/bin/sh\nexec ssh -o HostKeyAlias=wrapped "$@"\n')
    wrapper.chmod(0o755)
    site.configure("Host cp1\nProxyJump gate", inventory=f"ansible_ssh_executable={wrapper}\n")
    assert (site.log_in().returncode, names_in(site.known)) == (0, {"gate", "wrapped"})


def test_a_jump_host_named_by_a_shell_variable_is_left_to_ssh(site, monkeypatch):
    monkeypatch.setenv("JUMP_USER", "root")
    site.configure(f"{CARELESS}\nHost cp1\nProxyJump $JUMP_USER@gate")
    assert (site.log_in().returncode, names_in(site.our_known)) == (0, {"cp1"})


def test_jump_hosts_that_lead_to_each_other_cause_no_endless_recursion(site):
    site.configure("Host cp1 outer\nProxyJump gate\nHost gate\nProxyJump outer")
    assert site.ssh.is_proxied(site.host)
