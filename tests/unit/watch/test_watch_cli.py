"""`bootstrap watch` through the command line. A mock stands in for ssh, so no host is contacted."""

import os
import shlex
import signal
import subprocess
import sys

import pytest
import typer

from bootstrap.cli.main import main
from tests.unit.inventory.conftest import HOSTS, VERSIONS


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "hosts.ini").write_text(f"{HOSTS}{VERSIONS}\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(typer, "prompt", lambda *_, **__: "")
    return tmp_path


@pytest.fixture
def cli(folder, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["bootstrap", "watch", "hosts.ini", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def mock_ssh(folder, script):
    """Returns the flags that make the watcher run this script in place of each ssh login."""
    ssh = folder / "ssh"
    ssh.write_text(f'#!/bin/sh\n[ "$1" = -G ] && exit 0\n{script}\n')
    ssh.chmod(0o700)
    return ["--metrics", "off", "-e", f"ansible_ssh_executable={ssh}"]


def test_the_units_command_is_this_command_and_ignores_modules_in_its_folder(cli, folder):
    (folder / "bootstrap.py").write_text("raise SystemExit('This is not the real bootstrap.')")
    (folder / "more.yml").write_text("repair_grace_period: 5")
    code, unit, _ = cli("--unit", "-e", "@more.yml", "--dry-run")
    settings = dict(line.split("=", 1) for line in unit.splitlines() if "=" in line)
    command = shlex.split(settings["ExecStart"])
    assert code == 0 and settings["WorkingDirectory"] == str(folder)
    assert command[-5:] == ["watch", "hosts.ini", "-e", "@more.yml", "--dry-run"]
    assert subprocess.run([*command, "--unit"], capture_output=True, text=True, check=True).stdout == unit


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-k"], "cannot answer -k"),
        (["-K"], "cannot answer -k"),
        (["-J"], "--vault-password-file"),
        (["-e", "repair_grace_period=5"], "-e @FILE"),
        (["--metrics", "9477"], "HOST:PORT"),
    ],
)
def test_a_unit_that_could_not_work_or_would_show_values_is_refused(cli, arguments, words):
    code, unit, error = cli("--unit", *arguments)
    assert (code, unit) == (2, "") and words in error


def test_a_refused_login_ends_the_command(cli, folder):
    code, _, error = cli(*mock_ssh(folder, "echo 'Permission denied (publickey).' >&2; exit 255"))
    assert code == 2 and "SSH refuses the login" in error


@pytest.mark.parametrize(
    "hang", ["exec cat 3>&1 >/dev/null", "cat 3>&1 >/dev/null; exit"], ids=["ssh", "a wrapper of ssh"]
)
def test_retries_share_one_log_and_sigterm_ends_a_login_that_hangs(folder, hang):
    os.mkfifo(folder / "hanging")
    script = f"[ -e {folder}/hang ] || exit 255; echo >{folder}/hanging; {hang}"
    command = [sys.executable, "-m", "bootstrap", "watch", "hosts.ini", *mock_ssh(folder, script)]
    # A login is given more time than this test, so only the signal can end the login.
    with subprocess.Popen(
        [*command, "-e", "ansible_timeout=3000"], stderr=subprocess.PIPE, text=True
    ) as watcher:
        try:
            assert any("trying again" in line for line in watcher.stderr)
            (folder / "hang").touch()
            with (folder / "hanging").open() as logins:
                logins.readline()
                watcher.send_signal(signal.SIGTERM)
                assert watcher.wait(300) == 0 and "Stopped." in watcher.stderr.read()
        finally:
            watcher.kill()
    assert len(list((folder / "state/bootstrap/logs").iterdir())) == 1
