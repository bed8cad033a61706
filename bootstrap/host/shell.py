"""Running programs, and the error that quotes the last lines of their output."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, NamedTuple

# If a program prints more bytes than this, only the end is read. The whole output could exhaust the host's memory.
MOST_OUTPUT = 32 << 20
# `bootstrap` passes the setting timeout_factor in this variable, to SSH sessions and to Ansible modules.
TIMEOUT_FACTOR = "BOOTSTRAP_TIMEOUT_FACTOR"
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class HostError(Exception):
    """An error whose text is shown to the operator unchanged."""


class Output(NamedTuple):
    code: int
    out: str
    err: str


def scaled(seconds: float) -> float:
    """Returns a built-in time limit multiplied by the site's timeout_factor."""
    return seconds * int(os.environ.get(TIMEOUT_FACTOR, "1"))


def last_lines(text: str, count: int = 8) -> str:
    lines = [line.rstrip()[:400] for line in text.rstrip()[-100_000:].splitlines() if line.strip()]
    return "".join(f"\n    {line}" for line in lines[-count:])


def attempt(
    argv: Sequence[str],
    timeout: float = 30,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
    exact: bool = False,
) -> Output:
    """Runs a program, and returns its exit code and output. The program is killed if it exceeds the timeout.

    The program keeps running if the SSH session dies, because dpkg and kubeadm must not be interrupted. As in a shell,
    the exit code is 127 for a missing program and 124 for a timeout. The timeout is multiplied by timeout_factor unless
    `exact` is set, which is meant for timeouts that the operator chose.
    """
    timeout = timeout if exact else scaled(timeout)
    # No program inherits this process's proxy variables, because kubeadm would copy them into the control plane's pods.
    # A caller that needs a proxy passes it in `env`.
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env={**inherited, "LC_ALL": "C.UTF-8", "PATH": SEARCH_PATH, **(env or {})},
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except FileNotFoundError:
            return Output(127, "", f"{argv[0]} is not installed")
        try:
            code, note = process.wait(timeout), ""
        except subprocess.TimeoutExpired:
            # The killed process is not waited for, because a process stuck in a driver survives even SIGKILL.
            os.killpg(process.pid, 9)
            code, note = 124, f"\n{argv[0]} did not finish within {timeout:.0f} s"
        return Output(code, _end_of(out), _end_of(err) + note)


def _end_of(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - MOST_OUTPUT))
    return file.read(MOST_OUTPUT).decode(errors="replace")


def run(argv: Sequence[str], timeout: float = 30, env: Mapping[str, str] | None = None) -> str:
    code, out, err = attempt(argv, timeout, env)
    if code:
        raise HostError(f"`{' '.join(argv[:4])}` exited with {code}:{last_lines(out + err)}")
    return out


def wait_until(
    condition: Callable[[], object], timeout: float, every: float = 0.5, exact: bool = False
) -> bool:
    """Returns whether the condition came true in time. timeout_factor multiplies the timeout unless `exact` is set."""
    deadline = time.monotonic() + (timeout if exact else scaled(timeout))
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(every)
    return True
