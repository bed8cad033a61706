"""Calls the functions of `bootstrap.host` on a host, as root, over one SSH session."""

import base64
import contextlib
import json
import os
import selectors
import shlex
import signal
import subprocess
import sys
import threading
import time
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast

from bootstrap.adapters.ssh import Ssh, explain
from bootstrap.content_paths import HOST_CODE
from bootstrap.errors import Failed, Problem, Stopped
from bootstrap.host.agent import ANSWER
from bootstrap.model import Host
from bootstrap.observation import Absence, UnreachableReason
from bootstrap.waits import waiting

P = ParamSpec("P")
R = TypeVar("R")

_READY = "bootstrap-ready "
_PROMPT = "bootstrap-sudo-prompt"
_MOST_OUTPUT = 64 << 20
# The Python program that starts each session on a host. It reads the code of bootstrap/host from stdin and imports that
# code from memory. The program is a single line, so that any login shell passes it to Python unchanged.
_LOADER = ";".join(
    (
        "import sys,os,json,zlib,base64,importlib.util as u",
        'sys.version_info<(3,9) and sys.exit("it is Python "+sys.version.split()[0])',
        f'print(os.linesep+"{_READY}"+os.environ.get("SUDO_USER",""),flush=True)',
        "code=json.loads(zlib.decompress(base64.b64decode(sys.stdin.readline())))",
        'finder=type("Finder",(),dict(create_module=lambda *a:None,'
        'exec_module=lambda s,m:exec(code.get(m.__name__,""),vars(m)),'
        "find_spec=lambda s,n,*a:u.spec_from_loader(n,s,is_package=n not in code)"
        ' if n in code or n+".__init__" in code else None))',
        "sys.meta_path.insert(0,finder())",
        '__import__("bootstrap_host.agent").agent.serve()',
    )
)

_running: "set[subprocess.Popen[bytes]]" = set()
_is_ending = False


def end_all() -> None:
    """Kills the ssh process of every `Session`, and makes every later `Session` raise `Stopped`.

    Call it only when this process is about to exit. Ctrl-C does not reach the ssh processes by itself.
    """
    global _is_ending
    _is_ending = True
    for process in _running.copy():
        # Kill the process group, because ansible_ssh_executable may be a script whose child holds the pipes open.
        with contextlib.suppress(ProcessLookupError):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


class HostFailed(Failed):
    """A function ran on the host and reported an error."""


class Unreachable(Failed):
    def __init__(self, absence: Absence) -> None:
        super().__init__(absence.problem)
        self.absence = absence


@cache
def _bundle() -> bytes:
    code = {
        ".".join(["bootstrap_host", *path.relative_to(HOST_CODE).with_suffix("").parts]): path.read_text()
        for path in HOST_CODE.rglob("*.py")
    }
    return base64.b64encode(zlib.compress(json.dumps(code).encode())) + b"\n"


def decode_answer(text: str) -> Any:
    """Parses a host's JSON answer.

    The keys are interned: all hosts answer with the same keys, and separate copies would take much of the memory on a
    large fleet.
    """
    return json.loads(text, object_pairs_hook=lambda pairs: {sys.intern(key): value for key, value in pairs})


def remote_command(python: str) -> str:
    # With -I, Python imports nothing from the login user's current folder or PYTHONPATH. That matters because the
    # program runs as root.
    program = f"{python} -I -c {shlex.quote(_LOADER)}"
    script = f'[ "$(id -u)" = 0 ] && exec "$@"; exec sudo -S -p {_PROMPT} "$@"'
    return f"sh -c {shlex.quote(script)} sh {program}"


class Session:
    def __init__(self, ssh: Ssh, host: Host, decode: Callable[[str], Any] = decode_answer) -> None:
        self.host = host
        self._decode = decode
        self._process = subprocess.Popen(
            [*ssh.command(host), remote_command(host.connection.python)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=ssh.environment(host),
            bufsize=0,
            # Keep Ctrl-C from killing ssh. An interrupted run still needs this session to release its lock on the
            # hosts.
            start_new_session=True,
        )
        _running.add(self._process)
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._stdin, self._stdout, self._stderr = (
            self._process.stdin,
            self._process.stdout,
            self._process.stderr,
        )
        # Checked after the process is in `_running`. Otherwise an `end_all` in another thread could miss it.
        if _is_ending:
            self.close()
            raise Stopped("bootstrap is exiting, so it logs in to no more hosts.")
        os.set_blocking(self._stdin.fileno(), False)
        self._partial_line = bytearray()
        self._stderr_text = ""
        self._unsent = b""
        self._prompts = 0
        self._busy = threading.Lock()
        with waiting("an SSH login", [host.name]):
            self.uses_sudo = bool(self._exchange(_READY, host.connection.timeout + 30))
        self._unsent = _bundle()

    @property
    def is_open(self) -> bool:
        return self._process.poll() is None

    def call(self, timeout: float, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        module = function.__module__.removeprefix("bootstrap.host.")
        request = {"module": module, "function": function.__name__}
        subject = " ".join(dict.fromkeys([module.rpartition(".")[2], function.__name__])).replace("_", " ")
        with self._busy, waiting(f"its answer ({subject})", [self.host.name]):
            call = {**request, "args": args, "kwargs": kwargs, "timeout_factor": self.host.timeout_factor}
            self._unsent += json.dumps(call).encode() + b"\n"
            answer: dict[str, Any] = self._decode(self._exchange(ANSWER, timeout))
        if "error" in answer:
            raise HostFailed(Problem(answer["error"], hosts=(self.host.name,)))
        return cast(R, answer["result"])

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        _running.discard(self._process)
        for pipe in (self._stdin, self._stdout, self._stderr):
            pipe.close()

    def _give_up(self, kind: UnreachableReason, found: str, next_step: str) -> Unreachable:
        self.close()
        return Unreachable(Absence(kind, Problem(found, next_step, (self.host.name,))))

    def _exchange(self, marker: str, timeout: float) -> str:
        """Sends the queued input, and returns the rest of the next output line that starts with the marker."""
        timeout *= self.host.timeout_factor
        deadline = time.monotonic() + timeout
        received = 0
        if self._stdout.closed:
            raise Unreachable(explain(self.host, None, self._stderr_text))
        while True:
            with selectors.DefaultSelector() as selector:
                selector.register(self._stdout, selectors.EVENT_READ)
                selector.register(self._stderr, selectors.EVENT_READ)
                if self._unsent:
                    selector.register(self._stdin, selectors.EVENT_WRITE)
                ready = [key.fileobj for key, _ in selector.select(max(0, deadline - time.monotonic()))]
            if self._stdin in ready:
                with contextlib.suppress(BrokenPipeError):
                    self._unsent = self._unsent[self._stdin.write(self._unsent) or 0 :]
            if self._stderr in ready:
                self._read_stderr(marker)
            if self._stdout in ready:
                chunk = self._stdout.read(1 << 20)
                if not chunk:
                    raise self._ended()
                received += len(chunk)
                self._partial_line += chunk
                if b"\n" in chunk:
                    *lines, self._partial_line = self._partial_line.split(b"\n")
                    for line in lines:
                        if line.startswith(marker.encode()):
                            return line[len(marker) :].decode(errors="replace")
            if received > _MOST_OUTPUT:
                raise self._give_up(
                    UnreachableReason.DOWN, "It floods the SSH session.", "Check its login scripts."
                )
            if time.monotonic() >= deadline:
                raise self._give_up(
                    UnreachableReason.DOWN,
                    f"It gave no answer within {timeout:.0f} s.",
                    "Check whether it hangs.",
                )

    def _read_stderr(self, marker: str) -> None:
        self._stderr_text = (self._stderr_text + self._stderr.read(1 << 16).decode(errors="replace"))[-8000:]
        if marker != _READY or _PROMPT not in self._stderr_text:
            return
        self._stderr_text = self._stderr_text.replace(_PROMPT, "")
        self._prompts += 1
        password = self.host.connection.sudo_password
        # A second prompt means that sudo rejected the password. Do not send it again: that could lock the account.
        if not password or self._prompts > 1:
            found = "sudo rejects the password." if password else "sudo asks for a password."
            raise self._give_up(UnreachableReason.UNUSABLE, found, "Pass -K, or set ansible_become_password.")
        self._unsent = password.encode() + b"\n"

    def _ended(self) -> Unreachable:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.poll()
        os.set_blocking(self._stderr.fileno(), False)
        self._stderr_text += (self._stderr.read(1 << 16) or b"").decode(errors="replace")
        self.close()
        return Unreachable(explain(self.host, code, self._stderr_text))
