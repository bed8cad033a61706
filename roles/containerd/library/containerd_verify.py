"""Checks the configuration that containerd really runs with."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.kubernetes import containerd

ARGUMENTS = {
    "version": {"required": True},
    "pause_image": {"required": True},
    "data_dir": {"required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    containerd.verify(params["version"], params["pause_image"], params["data_dir"])
    return {"changed": False}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
