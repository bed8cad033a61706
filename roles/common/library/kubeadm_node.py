"""Makes the host a member of a cluster, by starting one or joining one."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.kubernetes import control_plane_pods, kubeadm

ARGUMENTS = {
    "node": {"type": "dict", "required": True},
    "api_address": {"required": True},
    # kubeadm's configuration of the cluster and of this control plane.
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
                        "The control plane runs with other settings, and changing them restarts it."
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
        given = {"token": params["token"], "files": params["files"]}
        log = kubeadm.join(params["node"], params["join"], params["api_address"], given, digest)
    else:
        raise shell.HostError(
            "This host is in no cluster, and has neither bootstrap_credentials nor bootstrap_init."
        )
    if digest and not check_mode:
        kubeadm.record_configuration(digest)
    return {"changed": log is not None, "log": log}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
