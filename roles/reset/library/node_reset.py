"""Erases the host's cluster state."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.kubernetes import teardown

ARGUMENTS = {
    "node": {"type": "dict", "required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    changed = teardown.has_cluster_state(params["node"])
    if changed and not check_mode:
        teardown.reset(params["node"])
    return {"changed": changed}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
