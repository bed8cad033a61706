"""Runs `kubeadm upgrade`, unless it has completed here for this version."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.kubernetes import control_plane_pods, kubeadm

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
