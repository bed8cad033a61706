from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.kubernetes import control_plane_pods, kubeadm

DOCUMENTATION = """
module: kubeadm_upgrade
short_description: Upgrade the node with kubeadm
description:
  - Runs C(kubeadm upgrade), unless it has already completed on this host for this version.
options:
  version:
    description: The Kubernetes version to upgrade to.
    type: str
    required: true
  ignored_checks:
    description: The preflight checks of kubeadm whose errors are ignored.
    type: list
    elements: str
    default: []
"""

RETURN = """
log:
  description: kubeadm's output.
  type: str
  returned: when kubeadm ran
disturbs:
  description: How the change interrupts a node in service.
  type: str
  returned: in check mode, when an upgrade is due
"""

ARGUMENTS = {
    "version": {"required": True},
    "ignored_checks": {"type": "list", "elements": "str", "default": []},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if kubeadm.upgraded_to() == params["version"]:
        return {"changed": False}
    if check_mode:
        return {"changed": True, "disturbs": "upgrades Kubernetes"}
    log = control_plane_pods.upgrade(params["version"], params["ignored_checks"])
    kubeadm.update_member_record(upgraded_to=params["version"])
    return {"changed": True, "log": log}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
