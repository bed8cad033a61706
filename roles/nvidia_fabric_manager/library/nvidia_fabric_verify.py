from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.gpu import nvswitch

DOCUMENTATION = """
module: nvidia_fabric_verify
short_description: Wait until every GPU has joined the NVLink fabric
description:
  - Fails if a GPU does not join in time. Does not wait in check mode. Changes nothing.
options: {}
"""

ARGUMENTS: dict[str, Any] = {}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if not check_mode:
        nvswitch.wait_for_fabric()
    return {"changed": False}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
