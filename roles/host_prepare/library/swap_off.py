from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.os import swap

DOCUMENTATION = """
module: swap_off
short_description: Turn swap off permanently
description:
  - Turns swap off now, and keeps it off after a reboot.
options: {}
"""

ARGUMENTS: dict[str, Any] = {}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    return {"changed": swap.turn_off(check_mode)}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
