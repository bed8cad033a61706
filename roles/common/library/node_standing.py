"""Tells a playbook what the planner would learn from its probe: is the host in a cluster, and is it busy?"""

from __future__ import annotations

import os
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, lock
from ansible.module_utils.bootstrap_host.gpu import gpu_hardware, gpu_state
from ansible.module_utils.bootstrap_host.kubernetes import membership, standing
from ansible.module_utils.bootstrap_host.packages import manager

ARGUMENTS = {
    "node": {"type": "dict", "required": True},
    "control_plane": {"type": "bool", "required": True},
    "cni": {"required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    member, gpus, holder = (
        membership.read(params["node"]),
        gpu_hardware.describe(os.uname().release),
        lock.read(),
    )
    address, kubelet = params["node"]["address"], manager.installed().get("kubelet")
    return {
        "changed": False,
        "address": address,
        "joined": member["joined"],
        "ca": member["ca"] if member["joined"] or member["unfinished"] == "join" else "",
        "began_init": member["unfinished"] == "init",
        "encrypts_secrets": member["encrypts_secrets"],
        "is_locked": bool(holder and holder["seconds_left"] > 0),
        "has_gpus": bool(gpus),
        "has_switches": bool(gpus and gpu_hardware.has_switches(gpus)),
        "version": manager.upstream(kubelet.version) if kubelet else "",
        "obstacles": list(
            standing.obstacles(member, address, params["control_plane"], params["cni"], gpu_state.users())
        ),
    }


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
