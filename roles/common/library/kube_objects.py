from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.api import kube

DOCUMENTATION = """
module: kube_objects
short_description: Create or update Kubernetes objects
description:
  - Runs on a control plane, with that host's admin credentials.
options:
  objects:
    description: Maps each object's path in the Kubernetes API to its manifest.
    type: dict
    required: true
"""

ARGUMENTS = {
    "objects": {"type": "dict", "required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    changed = [kube.apply(path, manifest, check_mode) for path, manifest in params["objects"].items()]
    return {"changed": any(changed)}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
