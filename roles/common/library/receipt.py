from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, receipts

DOCUMENTATION = """
module: receipt
short_description: Record what a role has set up on the host
description:
  - >-
    Writes the role's receipt to /var/lib/bootstrap/receipts. The bootstrap command compares the receipt with the host
    and the inventory, and runs the role again only if they differ.
  - Never reports a change.
options:
  role:
    description: The role's name.
    type: str
    required: true
  stamps:
    description: Maps each role's name to its digest and inputs. Pass the variable C(bootstrap_receipts).
    type: dict
    required: true
  files:
    description: The files that the role manages.
    type: list
    elements: str
    default: []
  packages:
    description: Maps each package that the role installed to its exact version, or to an empty string for any.
    type: dict
    default: {}
  units:
    description: The systemd units that must stay enabled and running.
    type: list
    elements: str
    default: []
  sysctls:
    description: The names of the sysctls that must keep their present values.
    type: list
    elements: str
    default: []
  modules:
    description: The kernel modules that must stay loaded.
    type: list
    elements: str
    default: []
  objects:
    description: The API paths of the Kubernetes objects that must exist.
    type: list
    elements: str
    default: []
  facts:
    description: Maps names of facts that the probe reports to the values that they must keep.
    type: dict
    default: {}
  swap_off:
    description: Whether swap must stay off.
    type: bool
    default: false
"""

ARGUMENTS = {
    "role": {"required": True},
    "stamps": {"type": "dict", "required": True, "no_log": True},
    "files": {"type": "list", "elements": "str", "default": []},
    "packages": {"type": "dict", "default": {}},
    "units": {"type": "list", "elements": "str", "default": []},
    "sysctls": {"type": "list", "elements": "str", "default": []},
    "modules": {"type": "list", "elements": "str", "default": []},
    "objects": {"type": "list", "elements": "str", "default": []},
    "facts": {"type": "dict", "default": {}},
    "swap_off": {"type": "bool", "default": False},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if not check_mode:
        receipts.write(params["role"], params["stamps"].get(params["role"], {}), params)
    return {"changed": False}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
