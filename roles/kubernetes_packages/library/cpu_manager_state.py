from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, files

DOCUMENTATION = """
module: cpu_manager_state
short_description: Remove an outdated checkpoint of the kubelet's CPU manager
description:
  - The kubelet refuses to start if its checkpoint was written for another policy or other reserved CPUs.
options:
  folder:
    description: The kubelet's data folder.
    type: str
    required: true
  policy:
    description: The CPU manager policy to be used. If empty, the policy in kubeadm's configuration applies.
    type: str
    required: true
  config_changed:
    description: Whether the kubelet's configuration changed, which may have changed the reserved CPUs.
    type: bool
    default: false
"""

RETURN = """
disturbs:
  description: How the change interrupts a node in service.
  type: str
  returned: when changed
"""

ARGUMENTS = {
    "folder": {"required": True},
    "policy": {"required": True},
    "config_changed": {"type": "bool", "default": False},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    state = Path(params["folder"], "cpu_manager_state")
    running = json.loads(files.read(state) or "{}").get("policyName")
    inherited = "cpuManagerPolicy: static" in files.read("/var/lib/kubelet/config.yaml")
    wanted = params["policy"] or ("static" if inherited else "none")
    if not running or (running == wanted and not (wanted == "static" and params["config_changed"])):
        return {"changed": False}
    if not check_mode:
        state.unlink()
    return {"changed": True, "disturbs": "forgets which CPUs its pods have"}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
