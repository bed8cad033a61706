"""Loads kernel modules and sets sysctls in the running kernel."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.os import kernel

ARGUMENTS = {
    "modules": {"type": "list", "elements": "str", "default": []},
    "sysctls": {"type": "dict", "default": {}},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    return {"changed": kernel.converge(params["modules"], params["sysctls"], check_mode)}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
