from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.kubernetes import control_plane_pods, kubeadm

DOCUMENTATION = """
module: kubeadm_node
short_description: Start a cluster or join one with kubeadm
description:
  - On a control plane that has joined, applies a changed configuration instead.
options:
  node:
    description: >-
      The node's C(name) and C(address), and its C(containerd_data_dir), C(kubelet_data_dir) and C(etcd_data_dir).
    type: dict
    required: true
  api_address:
    description: The host and port of the cluster's API.
    type: str
    required: true
  documents:
    description: kubeadm's configuration documents for the cluster and for this control plane.
    type: list
    elements: dict
    default: []
  init:
    description: Whether to start a new cluster if the host is in none.
    type: bool
    default: false
  may_restart:
    description: Whether a changed configuration may restart the control plane's pods. If not, it is an error.
    type: bool
    default: false
  join:
    description: kubeadm's JoinConfiguration.
    type: dict
    required: true
  token:
    description: The bootstrap token to join with.
    type: str
    default: ""
  files:
    description: Maps paths in /etc/kubernetes/pki to the certificates and keys that the joining host needs.
    type: dict
    default: {}
  config_digest:
    description: >-
      A digest of the cluster's configuration. The host records it, to detect a later change. Empty on a worker.
    type: str
    default: ""
"""

RETURN = """
log:
  description: kubeadm's output.
  type: str
  returned: when kubeadm started or joined a cluster
disturbs:
  description: How the change interrupts a node in service.
  type: str
  returned: when the configuration changed
"""

ARGUMENTS = {
    "node": {"type": "dict", "required": True},
    "api_address": {"required": True},
    "documents": {"type": "list", "elements": "dict", "default": []},
    "init": {"type": "bool", "default": False},
    "may_restart": {"type": "bool", "default": False},
    "join": {"type": "dict", "required": True},
    "token": {"no_log": True, "default": ""},
    "files": {"type": "dict", "no_log": True, "default": {}},
    "config_digest": {"default": ""},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    digest = params["config_digest"]
    if kubeadm.is_member():
        if digest and not kubeadm.runs_configuration(digest):
            if not check_mode:
                if not params["may_restart"]:
                    raise shell.HostError(
                        "The control plane runs with other settings, and changing them restarts it. "
                        "Drain the node and set bootstrap_drained, or run `bootstrap upgrade`."
                    )
                control_plane_pods.reconfigure(params["documents"])
                kubeadm.record_configuration(digest)
            return {"changed": True, "disturbs": "restarts the control plane's pods"}
        log = None
    elif check_mode:
        return {"changed": True}
    elif params["init"]:
        log = kubeadm.init(params["node"], params["documents"], digest)
    elif params["token"]:
        credentials = {"token": params["token"], "files": params["files"]}
        log = kubeadm.join(params["node"], params["join"], params["api_address"], credentials, digest)
    else:
        raise shell.HostError(
            "This host is in no cluster. Set bootstrap_credentials to join one, or bootstrap_init to start one."
        )
    if digest and not check_mode:
        kubeadm.record_configuration(digest)
    return {"changed": log is not None, "log": log}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
