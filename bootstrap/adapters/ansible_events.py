"""Turns ansible-runner's events into progress, log lines and each role's effect."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bootstrap.adapters.journal import Journal
from bootstrap.host.shell import last_lines
from bootstrap.observation import RoleEffect

# By host and role. A role that did not get to run is left out.
Effects = dict[str, dict[str, RoleEffect]]
OnDone = Callable[[str, Mapping[str, RoleEffect]], None]
_BOOKKEEPING = ("include_role", "include_tasks", "set_fact", "validate_argument_spec", "find")
_RESULTS = {"runner_on_ok": "ok", "runner_on_failed": "failed", "runner_on_unreachable": "unreachable"}


def _message(result: Mapping[str, Any]) -> str:
    failed = next((item for item in result.get("results", ()) if item.get("failed")), result)
    return str(failed.get("msg") or "no reason given") + last_lines(
        str(failed.get("stderr") or failed.get("module_stderr") or "")
    )


class EventReader:
    def __init__(
        self,
        roles: Mapping[str, Sequence[str]],
        journal: Journal,
        on_step: Callable[[str, str, str], None],
        on_done: OnDone,
    ) -> None:
        self._roles = roles
        self._journal = journal
        self._on_step = on_step
        self._on_done = on_done
        self._done: Effects = {}
        self._lost: set[str] = set()
        self._current = {host: its_roles[0] for host, its_roles in roles.items()}
        self._changes: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._disturbs: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._errors: dict[str, str] = {}
        self._other_output: deque[str] = deque(maxlen=8)

    def read(self, event: Mapping[str, Any]) -> None:
        kind, data = event.get("event"), event.get("event_data", {})
        host, task = data.get("host", ""), data.get("task", "")
        if kind in ("verbose", "error", "warning") and event.get("stdout", "").strip():
            self._other_output.append(event["stdout"])
            self._journal.write("ansible", event["stdout"])
        elif kind == "runner_on_ok" and "bootstrap_done" in data.get("res", {}).get("ansible_facts", ()):
            self._finish(host)
        elif data.get("task_action", "").endswith(_BOOKKEEPING) and kind in (
            "runner_on_start",
            "runner_on_ok",
        ):
            return
        elif kind == "runner_on_start" and data.get("role") in self._roles.get(host, ()):
            self._current[host] = data["role"]
            self._on_step(host, data["role"], task)
        elif kind == "runner_on_start" and data.get("task_action") == "apt_packages":
            self._on_step(host, "packages", task)
        elif kind in _RESULTS:
            self._result(host, task, _RESULTS[kind], data)

    def _result(self, host: str, task: str, status: str, data: Mapping[str, Any]) -> None:
        result, role = data.get("res", {}), self._current[host]
        detail = ""
        if status != "ok":
            cause, detail = "failed", f": {_message(result)}"
            if status == "unreachable":
                cause = "lost the SSH connection"
                self._lost.add(host)
            # Mitogen's account of a connection that broke adds only a plea to file a bug.
            shown = "." if "Mitogen was disconnected" in detail else detail
            self._errors[host] = self._journal.scrub(f'"{task}" {cause}{shown}')
        elif result.get("changed"):
            status = "changed"
            self._changes[host, role].append(task)
            if "disturbs" in result:
                self._disturbs[host, role].append(result["disturbs"])
        if result.get("log"):
            detail += "".join(f"\n    {line}" for line in result["log"].splitlines())
        seconds = data.get("duration") or 0
        self._journal.write(host, f"{role}: {task}: {status} ({seconds:.1f} s){detail}")
        is_shared = "/playbooks/tasks/packages.yml" in data.get("task_path", "")
        self._journal.timings.add("packages" if is_shared else role, host, seconds)
        if host in self._errors:
            self._finish(host)

    def _finish(self, host: str) -> None:
        if host in self._done:
            return
        effects = self._done[host] = {}
        for role in self._roles[host]:
            error = self._errors.get(host, "") if role == self._current[host] else ""
            changes, disturbs = tuple(self._changes[host, role]), tuple(self._disturbs[host, role])
            effects[role] = RoleEffect(changes, disturbs, error, bool(error) and host in self._lost)
            if error:
                break
        self._on_done(host, effects)

    def effects(self, completed: bool) -> Effects:
        if not completed:
            stopped = self._journal.scrub(
                "Ansible stopped early." + last_lines("\n".join(self._other_output))
            )
            self._errors = dict.fromkeys(self._roles, stopped) | self._errors
        for host in self._roles:
            self._finish(host)
        return {host: self._done[host] for host in self._roles}
