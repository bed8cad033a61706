"""Installs containerd from upstream's checksummed archive."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.kubernetes import containerd_archive

ARGUMENTS = {
    "version": {"required": True},
    "url": {"required": True},
    "sha256": {"default": ""},
    "proxy": ansible_module.PROXY,
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    present = containerd_archive.installed_version()
    if present == params["version"]:
        return {"changed": False}
    if not check_mode:
        containerd_archive.install(params["url"], params["sha256"], params["proxy"])
    return {"changed": True}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
