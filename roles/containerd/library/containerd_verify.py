from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.kubernetes import containerd

DOCUMENTATION = """
module: containerd_verify
short_description: Check containerd's effective configuration
description:
  - Fails if containerd's version or configuration is not the expected one. Changes nothing.
options:
  version:
    description: The expected version.
    type: str
    required: true
  pause_image:
    description: The expected sandbox image.
    type: str
    required: true
  data_dir:
    description: The expected root folder.
    type: str
    required: true
"""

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
