"""Chooses the resolver file that this host's kubelet gives to pods."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.os import resolver

ARGUMENTS: dict[str, Any] = {}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    fields, facts = resolver.kubelet_setting()
    return {"changed": False, "fields": fields, "depends_on": facts}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
