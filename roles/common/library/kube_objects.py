"""Creates or updates API objects, from a control plane."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.api import kube

ARGUMENTS = {
    # Manifests by their path in the API.
    "objects": {"type": "dict", "required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    changed = [kube.apply(path, manifest, check_mode) for path, manifest in params["objects"].items()]
    return {"changed": any(changed)}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
