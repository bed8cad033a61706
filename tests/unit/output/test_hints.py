"""The command that `lab up` ends with works as printed."""

import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from bootstrap.cli import lab as cli
from bootstrap.lab import lifecycle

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
