"""Installs Helm from upstream's checksummed archive."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.addons import helm_archive

ARGUMENTS = {
    "version": {"required": True},
    "url": {"required": True},
    "sha256": {"default": ""},
    "proxy": ansible_module.PROXY,
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    version = params["version"]
    if version.startswith(("2.", "3.")):
        raise shell.HostError(f"helm_version is {version}, and add-ons need 4.0.0 or later.")
    changed = helm_archive.installed_version() != version
    if changed and not params["sha256"]:
        raise shell.HostError(f"No checksum is known for Helm {version}. Set helm_sha256.")
    if changed and not check_mode:
        helm_archive.install(params["url"], params["sha256"], params["proxy"])
    return {"changed": changed, "program": str(helm_archive.PROGRAM)}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
