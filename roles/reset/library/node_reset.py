from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.kubernetes import teardown

DOCUMENTATION = """
module: node_reset
short_description: Erase the host's cluster state
description:
  - Removes pods, etcd's data, certificates and the pod network. Packages and images stay.
options:
  node:
    description: >-
      The node's C(name) and C(address), and its C(containerd_data_dir), C(kubelet_data_dir) and C(etcd_data_dir).
    type: dict
    required: true
"""

ARGUMENTS = {
    "node": {"type": "dict", "required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    changed = teardown.has_cluster_state(params["node"])
    if changed and not check_mode:
        teardown.reset(params["node"])
    return {"changed": changed}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
