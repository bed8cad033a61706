"""Installs and holds exact packages from signed sources, or proves that it could."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.packages import manager

ARGUMENTS = {
    "sets": {"type": "list", "elements": "dict", "required": True},
    "state": {"choices": ["installed", "available", "staged"], "default": "installed"},
    # When staging, also download the versions that are replaced.
    "keep_old": {"type": "bool", "default": False},
    # Whether running work depends on the installed versions.
    "in_use": {"type": "bool", "default": True},
    "proxy": ansible_module.PROXY,
    "lock_timeout": {"type": "int", "default": 300},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    packages = manager.Transaction(params["sets"], params["proxy"], params["lock_timeout"])
    if params["state"] == "available":
        packages.check()
        return {"changed": False}
    if params["state"] == "staged":
        packages.stage(params["keep_old"])
        return {"changed": False}
    result = {
        "changed": not packages.is_current,
        "installs": list(packages.missing),
        "source_files": packages.source_files,
    }
    if packages.replaced and params["in_use"]:
        result["disturbs"] = "changes " + ", ".join(packages.replaced)
    if result["changed"] and not check_mode:
        packages.install()
    return result


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
