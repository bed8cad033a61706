"""Runs the site's own program for installing a host's OS."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from bootstrap.errors import Failed, Problem
from bootstrap.model import Host

_LINES_QUOTED = 5


def missing_program(host: Host, inventory_folder: Path) -> Problem | None:
    if host.settings["reimage_method"] != "command":
        return None
    program = host.settings["reimage_command"][0]
    if shutil.which(inventory_folder.absolute() / program if "/" in program else program):
        return None
    step = "Write a list: a program on PATH or relative to the inventory, then each argument."
    return Problem(f"reimage_command starts with {program!r}, which cannot be run.", step, (host.name,))


class SiteInstaller:
    """A running reimage_command.

    The program is started without a shell and in its own process session, so the first Ctrl-C does not reach it.
    """

    def __init__(self, argv: Sequence[str], values: Mapping[str, str], cwd: Path, output: Path) -> None:
        self._output = output
        try:
            with output.open("wb") as sink:
                self._process = subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env={**os.environ, **values},
                    stdin=subprocess.DEVNULL,
                    stdout=sink,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
        except OSError as error:
            raise Failed(Problem(f"reimage_command cannot start: {error}.")) from None

    @property
    def said(self) -> str:
        return self._output.read_text(errors="replace")

    def has_finished(self) -> bool:
        if code := self._process.poll():
            last = "".join(f"\n    {line[:300]}" for line in self.said.strip().splitlines()[-_LINES_QUOTED:])
            raise Failed(Problem(f"reimage_command ended with status {code}.{last}"))
        return code == 0

    def close(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGTERM)
