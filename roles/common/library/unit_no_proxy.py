"""Exempts the cluster's addresses from any proxy that a unit inherits, from the unit's next start."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, files
from ansible.module_utils.bootstrap_host.os import unit_proxy

ARGUMENTS = {
    "name": {"required": True},
    "no_proxy": {"required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    unit, direct = params["name"], [entry for entry in params["no_proxy"].split(",") if entry]
    path, wanted = unit_proxy.drop_in_path(unit), unit_proxy.drop_in(unit, direct)
    changed = files.read(path) != wanted
    if changed and not check_mode:
        files.write(path, wanted, 0o644)
    # A process that has no proxy gains nothing from a restart.
    needs_restart = bool(unit_proxy.proxied(unit_proxy.running_environment(unit), direct))
    return {"changed": changed, "path": str(path), "needs_restart": needs_restart}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
