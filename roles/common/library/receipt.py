"""Records what a role owns, so that the probe can tell when it needs to run again."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, receipts

ARGUMENTS = {
    "role": {"required": True},
    "stamps": {"type": "dict", "required": True, "no_log": True},
    "files": {"type": "list", "elements": "str", "default": []},
    "packages": {"type": "dict", "default": {}},
    "units": {"type": "list", "elements": "str", "default": []},
    "sysctls": {"type": "list", "elements": "str", "default": []},
    "modules": {"type": "list", "elements": "str", "default": []},
    "objects": {"type": "list", "elements": "str", "default": []},
    "facts": {"type": "dict", "default": {}},
    "swap_off": {"type": "bool", "default": False},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if not check_mode:
        receipts.write(params["role"], params["stamps"].get(params["role"], {}), params)
    return {"changed": False}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
