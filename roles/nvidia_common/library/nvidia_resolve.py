"""Works out one part of the GPU stack for this host, as the planner does."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.gpu import gpu_hardware, mig_layout, nvidia_stack
from ansible.module_utils.bootstrap_host.os import machine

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
