from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.gpu import gpu_hardware, mig_layout, nvidia_stack
from ansible.module_utils.bootstrap_host.os import machine

DOCUMENTATION = """
module: nvidia_resolve
short_description: Work out what one part of the NVIDIA stack needs on this host
description:
  - Uses the same code as the bootstrap command's planner. Fails on a host without an NVIDIA GPU. Changes nothing.
options:
  part:
    description: The part of the stack.
    type: str
    required: true
    choices: [driver, fabric_manager, toolkit, dcgm, mig]
  rules:
    description: The hardware and package naming rules. Pass C(_nvidia_rules) of the role nvidia_common.
    type: dict
    required: true
  settings:
    description: Maps the names of the settings that the part uses to their values.
    type: dict
    required: true
"""

RETURN = """
resolved:
  description: >-
    For V(mig), the list of MIG profiles of each GPU. For the other parts, a dictionary that names the packages to
    install.
  type: raw
  returned: success
"""

PARTS = {
    "driver": nvidia_stack.driver,
    "fabric_manager": nvidia_stack.fabric_manager,
    "toolkit": nvidia_stack.toolkit,
    "dcgm": nvidia_stack.dcgm,
    "mig": lambda rules, system, settings: mig_layout.resolve(rules, system.hardware, settings["mig_layout"]),
}
ARGUMENTS = {
    "part": {"choices": list(PARTS), "required": True},
    "rules": {"type": "dict", "required": True},
    "settings": {"type": "dict", "required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    host = machine.describe([])
    hardware = gpu_hardware.describe(host["kernel"])
    if not hardware:
        raise shell.HostError(
            "It has no NVIDIA GPU on its PCI bus. Run this role only on hosts that have one."
        )
    system = nvidia_stack.System.of(host, hardware)
    return {"changed": False, "resolved": PARTS[params["part"]](params["rules"], system, params["settings"])}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
