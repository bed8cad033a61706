"""Looks at the containerd that the host has, and fails if the chosen source would have to remove it."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.kubernetes import containerd
from ansible.module_utils.bootstrap_host.packages import containerd_packages, manager

ARGUMENTS = {
    "source": {"required": True},
    "version": {"required": True},
    "binary": {"required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if conflict := containerd_packages.conflict(
        params["source"], containerd_packages.among(manager.installed())
    ):
        raise shell.HostError(" ".join(conflict))
    stays = containerd.version_of(params["binary"]) == manager.upstream(params["version"])
    return {"changed": False, "keeps_deprecated_keys": stays and containerd.has_deprecated_keys()}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
