from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.os import kernel

DOCUMENTATION = """
module: kernel_state
short_description: Load kernel modules and set sysctls
description:
  - Changes only the running kernel. Nothing is kept for the next boot.
options:
  modules:
    description: The kernel modules to load.
    type: list
    elements: str
    default: []
  sysctls:
    description: Maps each sysctl's name to its value.
    type: dict
    default: {}
"""

ARGUMENTS = {
    "modules": {"type": "list", "elements": "str", "default": []},
    "sysctls": {"type": "dict", "default": {}},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    return {"changed": kernel.converge(params["modules"], params["sysctls"], check_mode)}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
