"""The commands that `lab up` and `cluster` end with work as printed."""

import dataclasses
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from bootstrap.adapters.ssh import Ssh
from bootstrap.cli import hints
from bootstrap.cli import lab as cli
from bootstrap.lab import lifecycle
from bootstrap.model import Connection
from tests.unit.builders import make_host

SCRIPTS = Path(sysconfig.get_path("scripts"))


@pytest.mark.parametrize(
    ("started_as", "path", "printed"),
    [
        ("bin/bootstrap", "/nowhere", "bin/bootstrap"),
        (str(SCRIPTS / "bootstrap"), str(SCRIPTS), "bootstrap"),
        ("bootstrap/__main__.py", "/nowhere", sys.executable),
    ],
)
def test_it_names_the_program_as_the_user_can_start_it(
    started_as, path, printed, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(lifecycle, "up", lambda *arguments: None)
    monkeypatch.setattr(sys, "argv", [started_as])
    monkeypatch.setenv("PATH", path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").symlink_to(SCRIPTS)

    cli.up(Path("my lab"))

    command = shlex.split(capsys.readouterr().err.partition("Next: ")[2])
    assert (command[0], command[-2:]) == (printed, ["cluster", "my lab/inventory.ini"])
    assert "Usage" in subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("has_kubectl", [True, False])
def test_cluster_suggests_only_programs_that_exist(has_kubectl, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(SCRIPTS / "bootstrap")])
    monkeypatch.setenv("PATH", str(tmp_path))
    if has_kubectl:
        (tmp_path / "kubectl").touch(0o755)

    lines = hints.reaching_the_cluster(Path("demo/inventory.ini"), is_proxied=False).splitlines()

    programs = [shlex.split(line)[0] for line in lines if line.startswith("  ")]
    assert programs == [sys.argv[0], *(["kubectl"] if has_kubectl else [])]


@pytest.mark.parametrize(
    ("option", "needs_tunnel"),
    [("Port=22", False), ("ProxyCommand=false", True), ("ProxyJump=127.0.0.1", True)],
)
def test_a_cluster_behind_a_proxy_is_reached_by_a_tunnel(option, needs_tunnel, tmp_path):
    """`ssh -G` only reads its options."""
    connection = Connection("127.0.0.2", ssh_args=("-F", "/dev/null", "-o", option))
    is_proxied = Ssh(tmp_path).is_proxied(dataclasses.replace(make_host("cp1"), connection=connection))

    fetch = hints.reaching_the_cluster(Path("inventory.ini"), is_proxied).splitlines()[1]

    assert fetch.endswith("-o admin.conf --tunnel") is needs_tunnel
