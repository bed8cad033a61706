"""Keeps a unit enabled and running on its present configuration."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.os import units

ARGUMENTS = {
    "name": {"required": True},
    "config": {"type": "list", "elements": "str", "default": []},
    # In check mode the files were not written, so the role has to say.
    "config_changed": {"type": "bool", "default": False},
    "refresh": {"choices": ["restart", "reload"], "default": "restart"},
    "start": {"type": "bool", "default": True},
    # Whether running work depends on this unit.
    "in_use": {"type": "bool", "default": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    service = units.Service(params["name"], params["config"])
    running = units.is_running(service.state)
    stale = running and (params["config_changed"] or service.is_stale)
    result: dict[str, Any] = {
        "changed": stale or not units.is_enabled(service.state) or (params["start"] and not running)
    }
    if stale and params["in_use"] and params["refresh"] == "restart":
        result["disturbs"] = f"restarts {service.unit}"
    elif stale and params["in_use"] and not service.is_ours:
        result["disturbs"] = f"replaces the configuration of the running {service.unit}"
    if not check_mode:
        service.converge(params["refresh"] if stale else None, params["start"])
    return result


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
