from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.os import units

DOCUMENTATION = """
module: unit_state
short_description: Keep a systemd unit enabled and running with its current configuration
description:
  - >-
    Restarts or reloads the unit if its files changed after it started. Unlike a handler, this also works when the run
    that changed the files was interrupted.
options:
  name:
    description: The unit's name.
    type: str
    required: true
  config:
    description: The files and programs that the unit reads when it starts.
    type: list
    elements: str
    default: []
  config_changed:
    description: Treat the configuration as changed. Check mode needs this, because no file is written in it.
    type: bool
    default: false
  refresh:
    description: How to make the running unit use a changed configuration.
    type: str
    choices: [restart, reload]
    default: restart
  start:
    description: Whether to start the unit if it is stopped.
    type: bool
    default: true
  in_use:
    description: Whether running workloads depend on the unit, so that restarting it disturbs the node.
    type: bool
    default: true
"""

RETURN = """
disturbs:
  description: How the change interrupts a node in service.
  type: str
  returned: when a unit that is in use is restarted, or its configuration is taken over
"""

ARGUMENTS = {
    "name": {"required": True},
    "config": {"type": "list", "elements": "str", "default": []},
    "config_changed": {"type": "bool", "default": False},
    "refresh": {"choices": ["restart", "reload"], "default": "restart"},
    "start": {"type": "bool", "default": True},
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
