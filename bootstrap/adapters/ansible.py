"""Runs a playbook through ansible-runner. The hosts' variables, which hold secrets, are never written to disk."""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import shlex
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bootstrap.adapters import controller, forks
from bootstrap.adapters.ansible_events import Effects, EventReader, OnDone
from bootstrap.adapters.fleet import Fleet
from bootstrap.adapters.journal import Journal
from bootstrap.content_paths import PLAYBOOKS, ROLES
from bootstrap.model import Host
from bootstrap.observation import RoleEffect
from bootstrap.waits import waiting

# The hosts of a play, each with its Ansible variables.
Work = Sequence[tuple[Host, Mapping[str, Any]]]
_NEWEST_CORE_FOR_MITOGEN = (2, 21)
# Mitogen needs a thread for each host that it is connecting to, and these others to serve the rest of the hosts.
_SPARE_MITOGEN_THREADS = 8
# The only ANSIBLE_* environment variables that plays inherit from the user's shell. These three just say where Ansible
# may write. The others are dropped, since they could skip tasks or cause a prompt that nobody sees.
_INHERITED = ("ANSIBLE_HOME", "ANSIBLE_REMOTE_TMP", "ANSIBLE_REMOTE_TEMP")
_TASK_SECONDS = 2 * 3600


@dataclass(frozen=True)
class _Share:
    """One Ansible process's part of a play."""

    hosts: Work
    forks: int
    # All the processes of the play share the slots. A task holds one for as long as it runs.
    slots: int
    slot_folder: str

    @property
    def most_workers(self) -> int:
        return min(len(self.hosts), self.slots)


@dataclass(frozen=True)
class _Callbacks:
    on_done: OnDone
    on_news: Callable[[], None]
    is_cancelled: Callable[[], bool]


def _strategy() -> str:
    core = tuple(map(int, importlib.metadata.version("ansible-core").split(".")[:2]))
    mitogen = importlib.util.find_spec("ansible_mitogen")
    if os.environ.get("BOOTSTRAP_MITOGEN") == "0" or core > _NEWEST_CORE_FOR_MITOGEN or not mitogen:
        return "bootstrap_free"
    return "bootstrap_mitogen"


def _environment(folder: Path, share: _Share) -> dict[str, str]:
    # Plays use this generated ansible.cfg. The user's own ansible.cfg applies only to reading the inventory, because a
    # play needs none of its settings, and some of them would break the play.
    config = folder / "ansible.cfg"
    config.write_text("[defaults]\ninternal_poll_interval = 0.001\n")
    scripts = [
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme(key)) for key in ("prefix", "user")
    ]
    limits = {
        "forks": share.forks,
        "fork_seconds": forks.FORK_SECONDS,
        "slots": share.slots,
        "slot_folder": share.slot_folder,
    }
    return {
        "PATH": os.pathsep.join([*scripts, os.environ.get("PATH", os.defpath)]),
        "LC_ALL": "C.UTF-8",
        "PYTHONWARNINGS": "ignore",
        "ANSIBLE_CONFIG": str(config),
        "ANSIBLE_ROLES_PATH": str(ROLES),
        "ANSIBLE_LOCAL_TEMP": str(folder / "tmp"),
        "ANSIBLE_INVENTORY_PLUGINS": str(PLAYBOOKS / "inventory_plugins"),
        "ANSIBLE_INVENTORY_ENABLED": "bootstrap_pipe",
        "ANSIBLE_INVENTORY_UNPARSED_FAILED": "True",
        "ANSIBLE_HOST_KEY_CHECKING": "True",
        "ANSIBLE_PIPELINING": "True",
        "ANSIBLE_DEPRECATION_WARNINGS": "False",
        "ANSIBLE_NOCOLOR": "True",
        "ANSIBLE_TASK_TIMEOUT": str(_TASK_SECONDS * share.hosts[0][0].timeout_factor),
        "ANSIBLE_VERBOSITY": "0",
        "ANSIBLE_STRATEGY": _strategy(),
        "ANSIBLE_STRATEGY_PLUGINS": str(PLAYBOOKS / "strategy_plugins"),
        "BOOTSTRAP_FORK_LIMITS": json.dumps(limits),
        "MITOGEN_POOL_SIZE": str(share.most_workers + _SPARE_MITOGEN_THREADS),
    }


@contextlib.contextmanager
def _served_once(path: Path, content: str) -> Iterator[None]:
    os.mkfifo(path, 0o600)

    def serve() -> None:
        with contextlib.suppress(BrokenPipeError):
            path.write_text(content)

    writer = threading.Thread(target=serve, daemon=True)
    writer.start()
    try:
        yield
    finally:
        # If Ansible never opened the named pipe, the writer thread still waits for a reader. This releases it.
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


class Ansible:
    def __init__(
        self,
        fleet: Fleet,
        journal: Journal,
        on_step: Callable[[str, str, str], None],
        stop: threading.Event,
        on_idle: Callable[[str], None] = lambda name: None,
    ) -> None:
        self._fleet = fleet
        self._journal = journal
        self._on_step = on_step
        self._on_idle = on_idle
        self._stop = stop

    def _connection(self, host: Host) -> dict[str, Any]:
        connection = host.connection
        variables = {
            "ansible_connection": "ssh",
            "ansible_host": connection.address,
            "ansible_port": connection.port,
            "ansible_user": connection.user,
            "ansible_password": connection.password,
            "ansible_ssh_private_key_file": connection.private_key,
            "ansible_ssh_executable": connection.ssh_executable,
            "ansible_ssh_args": shlex.join(self._fleet.ssh.options(host)),
            "ansible_ssh_timeout": (connection.timeout + 30) * host.timeout_factor,
            "timeout_factor": host.timeout_factor,
            "ansible_become": self._fleet.uses_sudo.get(host.name, True),
            "ansible_become_password": connection.sudo_password,
            "ansible_python_interpreter": connection.python,
        }
        return {name: value for name, value in variables.items() if value is not None}

    def play(
        self,
        playbook: str,
        hosts: Work,
        check_mode: bool = False,
        on_done: OnDone = lambda name, effects: None,
        is_cancelled: Callable[[], bool] = lambda: False,
        on_news: Callable[[], None] = lambda: None,
    ) -> Effects:
        """Runs the playbook, which applies to each host the roles in that host's variable `bootstrap_roles`.

        Returns what each role changed or why it failed, keyed by host and then by role. `on_done` is called once for
        each host, as soon as the host has finished or failed. `on_news` is called whenever Ansible reports anything,
        such as the start or the end of a task. The play ends early once `is_cancelled` returns True.
        """
        if not hosts:
            return {}
        limits = forks.for_play(controller.measure(), self._fleet.asked_forks)
        parts = forks.split(len(hosts), limits.forks)
        with (
            tempfile.TemporaryDirectory(dir=self._fleet.folder) as slot_folder,
            ThreadPoolExecutor(len(parts)) as pool,
        ):
            shares = [_Share(hosts[part], count, limits.hosts_at_once, slot_folder) for part, count in parts]
            callbacks = _Callbacks(on_done, on_news, is_cancelled)
            plays = [pool.submit(self._play, playbook, share, check_mode, callbacks) for share in shares]
            try:
                return {name: effects for play in plays for name, effects in play.result().items()}
            except BaseException:
                self._stop.set()
                raise

    @contextlib.contextmanager
    def _reading(self, roles: Mapping[str, Sequence[str]], on_done: OnDone) -> Iterator[EventReader]:
        """Yields a reader that turns the play's events into progress reports.

        Each host's current task is reported twice: as a step of the progress display, and through `waiting`. The
        display clears its steps when the run starts a new phase. A slow host's play may still be running then, and
        `waiting` keeps that host's task visible.
        """
        with contextlib.ExitStack() as stack:
            waits = {name: stack.enter_context(waiting("its first task", [name])) for name in roles}

            def begin_task(name: str, role: str, task: str) -> None:
                waits[name].what = f"{role}: {task}"
                self._on_step(name, role, task)

            def finish(name: str, effects: Mapping[str, RoleEffect]) -> None:
                waits[name].end()
                self._on_idle(name)
                on_done(name, effects)

            yield EventReader(roles, self._journal, begin_task, finish)

    def _play(self, playbook: str, share: _Share, check_mode: bool, callbacks: _Callbacks) -> Effects:
        # Imported here because the import is slow, and a run with nothing to do never starts a play.
        from ansible_runner.interface import init_runner

        dropped = {name: "" for name in os.environ if name.startswith("ANSIBLE_") and name not in _INHERITED}

        inventory = {host.name: {**variables, **self._connection(host)} for host, variables in share.hosts}
        roles = {name: variables["bootstrap_roles"] for name, variables in inventory.items()}
        with (
            self._reading(roles, callbacks.on_done) as reader,
            tempfile.TemporaryDirectory(dir=self._fleet.folder) as scratch,
        ):
            folder = Path(scratch)

            def on_event(event: dict[str, Any]) -> bool:
                # Delete ansible-runner's `command` file at the first event. That file holds all environment variables,
                # and those may hold the user's secrets.
                (folder / "artifacts/run/command").unlink(missing_ok=True)
                callbacks.on_news()
                reader.read(event)
                return False

            with _served_once(folder / "hosts", json.dumps(inventory)):
                runner = init_runner(
                    private_data_dir=scratch,
                    ident="run",
                    playbook=str(PLAYBOOKS / playbook),
                    cmdline=shlex.join(
                        ["--inventory", str(folder / "hosts"), *(["--check"] if check_mode else [])]
                    ),
                    forks=share.most_workers,
                    envvars=dropped | _environment(folder, share),
                    settings={"pexpect_timeout": 0.5, "suppress_output_file": True},
                    suppress_env_files=True,
                    quiet=True,
                    event_handler=on_event,
                    cancel_callback=lambda: self._stop.is_set() or callbacks.is_cancelled(),
                )
                # Remove the unwanted ANSIBLE_* variables here, because ansible-runner copies this process's whole
                # environment and has no option to leave a variable out.
                runner.config.env = dict(runner.config.env.items() - dropped.items())
                runner.run()
        return reader.effects()
