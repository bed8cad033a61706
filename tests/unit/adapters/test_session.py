"""Sessions through a mock ssh, which runs the command on this machine as a login that needs a mock sudo."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import time

import pytest

from bootstrap.adapters import session as session_module
from bootstrap.adapters.session import HostFailed, Session, Unreachable
from bootstrap.adapters.ssh import Ssh
from bootstrap.errors import Stopped
from bootstrap.host import files, probe, shell
from bootstrap.host.packages import dpkg
from bootstrap.model import Connection
from bootstrap.observation import UnreachableReason
from tests.unit.builders import make_host

# As `sudo -S -p PROMPT COMMAND…`: prompts on stderr, and asks again after a wrong password.
STAND_IN_SUDO = """
prompt=$3; shift 3
while [ -n "$STAND_IN_PASSWORD" ]; do
  printf %s "$prompt" >&2
  IFS= read -r given || exit 1
  echo try >>"$0.tries"
  [ "$given" = "$STAND_IN_PASSWORD" ] && break
  echo "Sorry, try again." >&2
done
SUDO_USER=operator exec "$@"
"""
PASSWORD = "it's $ecret \\n"
ASKS = "export STAND_IN_PASSWORD=$WANTED"


@pytest.fixture
def connect(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("WANTED", PASSWORD)
    monkeypatch.delenv("SUDO_USER", raising=False)

    def open_session(login="", uid=1000, python=sys.executable, timeout_factor=1, **given):
        ssh = '[ "$1" != -G ] || exec echo "stricthostkeychecking ${STRICT:-ask}"\n'
        ssh += f'echo "$@" >"$0.argv"\nfor command; do :; done\n{login}\nexec sh -c "exec $command"'
        for name, script in {"stand-in-ssh": ssh, "sudo": STAND_IN_SUDO, "id": f"echo {uid}"}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        connection = Connection("w1.test", ssh_executable=f"{tmp_path}/stand-in-ssh", python=python, **given)
        host = make_host("w1", timeout_factor=timeout_factor)
        session = Session(Ssh(tmp_path), dataclasses.replace(host, connection=connection))
        return sessions.enter_context(contextlib.closing(session))

    with contextlib.ExitStack() as sessions:
        yield open_session


@pytest.mark.parametrize("uid", [0, 1000])
def test_calls_get_through_a_noisy_login(connect, uid):
    session = connect(r"echo Welcome; echo '{broken'; printf '\377no newline'; echo warning >&2", uid)
    assert session.uses_sudo is bool(uid)
    assert session.call(10, probe.clock) == pytest.approx(time.time(), abs=10)
    assert session.call(10, dpkg.upstream, version="1:1.7.24~ds1") == "1.7.24"


def test_large_text_travels_unchanged(connect):
    text = "é'\"$(x)" * 100_000
    assert connect().call(10, dpkg.upstream, text) == text


def test_answers_share_their_keys():
    first, second = (session_module.decode_answer('{"gpu": [{"bus id": 1}]}') for _ in range(2))
    assert first == {"gpu": [{"bus id": 1}]}
    assert next(iter(first["gpu"][0])) is next(iter(second["gpu"][0]))


def test_the_password_goes_to_sudo_and_not_into_argv(connect, tmp_path):
    assert connect(ASKS, sudo_password=PASSWORD).call(10, dpkg.upstream, "1-2") == "1"
    assert "ecret" not in (tmp_path / "stand-in-ssh.argv").read_text()


def test_a_password_that_sudo_does_not_ask_for_is_not_sent(connect):
    assert connect(sudo_password=PASSWORD).call(10, dpkg.upstream, "1-2") == "1"


def test_a_wrong_password_is_tried_once(connect, tmp_path):
    with pytest.raises(Unreachable, match=r"w1: sudo rejects the password\. Pass -K"):
        connect(ASKS, sudo_password="wrong")
    assert (tmp_path / "sudo.tries").read_text() == "try\n"


@pytest.mark.parametrize(
    ("login", "kind", "words"),
    [
        (ASKS, UnreachableReason.UNUSABLE, "sudo asks for a password"),
        (
            "echo 'u@w1: Permission denied (publickey).' >&2; exit 255",
            UnreachableReason.UNUSABLE,
            "refuses the login",
        ),
        ("echo 'port 22: No route to host' >&2; exit 255", UnreachableReason.DOWN, "No route to host"),
        (
            "echo '@ WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED! @' >&2; exit 255",
            UnreachableReason.KEY_CHANGED,
            "--accept-host-key w1",
        ),
        ("exec yes", UnreachableReason.DOWN, "floods"),
    ],
)
def test_failures_are_told_apart(connect, monkeypatch, login, kind, words):
    monkeypatch.setattr(session_module, "_MOST_OUTPUT", 1 << 18)
    with pytest.raises(Unreachable, match=words) as raised:
        connect(login)
    assert raised.value.absence.kind is kind


def test_a_missing_python_is_named(connect):
    with pytest.raises(Unreachable, match="Cannot run /no/python as root"):
        connect(python="/no/python")


def test_a_hang_ends_at_the_deadline(connect):
    session = connect("echo 'bootstrap-ready '; exec sleep 30")
    with pytest.raises(Unreachable, match="no answer within"):
        session.call(0.1, probe.clock)
    assert not session.is_open
    with pytest.raises(Unreachable):
        session.call(0.1, probe.clock)


def test_an_error_on_the_host_is_a_sentence_and_the_session_goes_on(connect):
    session = connect()
    with pytest.raises(HostFailed, match="w1: `false` exited with 1"):
        session.call(10, shell.run, ["false"])
    with pytest.raises(HostFailed, match=r"^w1: files\.read failed: TypeError[^\n]*$"):
        session.call(10, files.read, None)
    assert session.call(10, probe.clock) > 0


def test_a_slow_sites_timeout_factor_reaches_ssh_and_the_host(connect, tmp_path):
    session = connect(timeout_factor=10)

    assert session.call(10, shell.scaled, 30) == 300
    assert {"ConnectTimeout=100", "ServerAliveCountMax=60"} <= set(
        (tmp_path / "stand-in-ssh.argv").read_text().split()
    )


@pytest.mark.parametrize("moment", ["before", "while"])
def test_a_login_that_starts_as_the_process_ends_is_killed_too(connect, monkeypatch, moment):
    logins, start = [], subprocess.Popen

    def start_and_end(command, **options):
        process = start(command, **options)
        if "-G" not in command:
            logins.append(process)
            if moment == "while":
                session_module.end_all()
        return process

    monkeypatch.setattr(subprocess, "Popen", start_and_end)
    if moment == "before":
        session_module.end_all()
    with pytest.raises(Stopped):
        connect()
    assert [login.returncode for login in logins] == [-signal.SIGKILL]
