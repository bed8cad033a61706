from __future__ import annotations

import os
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, lock
from ansible.module_utils.bootstrap_host.gpu import gpu_hardware, gpu_state
from ansible.module_utils.bootstrap_host.kubernetes import membership, standing
from ansible.module_utils.bootstrap_host.packages import manager

DOCUMENTATION = """
module: node_standing
short_description: Report whether the host is in a cluster, and whether a playbook may work on it
description:
  - Gives playbooks/build.yml the facts that the bootstrap command gets from its probe. Changes nothing.
options:
  node:
    description: >-
      The node's C(name) and C(address), and its C(containerd_data_dir), C(kubelet_data_dir) and C(etcd_data_dir).
    type: dict
    required: true
  control_plane:
    description: Whether the inventory makes this host a control plane.
    type: bool
    required: true
  cni:
    description: The value of the setting C(cni).
    type: str
    required: true
"""

RETURN = """
address:
  description: The node's address, as given.
  type: str
  returned: success
joined:
  description: Whether the host has joined a cluster.
  type: bool
  returned: success
ca:
  description: The fingerprint of the CA of the cluster that the host joined or began to join, or empty.
  type: str
  returned: success
began_init:
  description: Whether C(kubeadm init) was started here and did not finish.
  type: bool
  returned: success
encrypts_secrets:
  description: Whether this control plane encrypts Secrets at rest.
  type: bool
  returned: success
is_locked:
  description: Whether a bootstrap command holds its lock on this host.
  type: bool
  returned: success
has_gpus:
  description: Whether the host has NVIDIA GPUs.
  type: bool
  returned: success
has_switches:
  description: Whether the host has NVSwitches.
  type: bool
  returned: success
version:
  description: The version of the installed kubelet, or empty.
  type: str
  returned: success
obstacles:
  description: One message for each reason why a playbook must not work on this host.
  type: list
  returned: success
"""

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
