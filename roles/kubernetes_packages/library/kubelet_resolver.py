from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.os import resolver

DOCUMENTATION = """
module: kubelet_resolver
short_description: Choose the resolv.conf that this host's kubelet gives to pods
description:
  - Changes nothing.
options: {}
"""

RETURN = """
fields:
  description: The fields to add to the kubelet's configuration. Empty if kubeadm's choice already works.
  type: dict
  returned: success
depends_on:
  description: The facts that the choice depends on, for the role's receipt.
  type: dict
  returned: success
"""

ARGUMENTS: dict[str, Any] = {}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    fields, facts = resolver.kubelet_setting()
    return {"changed": False, "fields": fields, "depends_on": facts}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
