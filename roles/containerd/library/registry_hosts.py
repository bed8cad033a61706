"""Keeps containerd's hosts.toml files, which it reads at every pull."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.kubernetes import registries

MIRROR = {"registry": {}, "url": {}, "username": {}, "password": {"no_log": True}, "ca": {}}
ARGUMENTS = {
    "folder": {"required": True},
    "mirrors": {"type": "list", "elements": "dict", "options": MIRROR, "required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    folder = Path(params["folder"])
    wanted = registries.render(folder, params["mirrors"])
    return {"changed": registries.converge(folder, wanted, check_mode), "paths": list(map(str, wanted))}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
