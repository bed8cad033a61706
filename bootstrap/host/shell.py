"""Running programs, and the error that carries their last words."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, NamedTuple

# Of a program that prints more, only the end is read: the whole could exhaust the host's memory.
MOST_OUTPUT = 32 << 20
# The controller passes the setting timeout_factor in this variable, to sessions and to Ansible's modules.
TIMEOUT_FACTOR = "BOOTSTRAP_TIMEOUT_FACTOR"


class HostError(Exception):
    """Its text is shown to the operator as it is."""


class Output(NamedTuple):
    code: int
    out: str
    err: str


def scaled(seconds: float) -> float:
    """A built-in time limit, as long as this site needs it."""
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
    """Runs a program to its end, even if the SSH session dies: dpkg and kubeadm must not be cut short.

    As in a shell, the code is 127 for a missing program and 124 for one that ran out of time.
    The timeout is `scaled` unless it is `exact`, as one that the operator chose is.
    """
    timeout = timeout if exact else scaled(timeout)
    # kubeadm would copy proxy variables into the control plane's pods.
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env={**inherited, "LC_ALL": "C.UTF-8", "PATH": path, **(env or {})},
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except FileNotFoundError:
            return Output(127, "", f"{argv[0]} is not installed")
        try:
            code, note = process.wait(timeout), ""
        except subprocess.TimeoutExpired:
            # Not waited for: a process stuck in a driver outlives even SIGKILL.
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
    """The timeout is `scaled` unless it is `exact`."""
    deadline = time.monotonic() + (timeout if exact else scaled(timeout))
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(every)
    return True
