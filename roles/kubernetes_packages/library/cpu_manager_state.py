"""Removes a CPU manager checkpoint with which the kubelet would refuse to start."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, files

ARGUMENTS = {
    "folder": {"required": True},
    # Empty where kubeadm's configuration decides.
    "policy": {"required": True},
    # The reserved CPUs may have changed with it.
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
