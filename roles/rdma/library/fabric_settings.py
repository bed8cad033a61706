"""Applies a role's fabric settings, undoes those it dropped, and installs the program that restores them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, files
from ansible.module_utils.bootstrap_host.fabric import fabric_boot, fabric_state

_LIST = {"type": "list", "elements": "str"}
_NUMBER = {"type": "int"}
_SWITCH = {"type": "bool"}
ARGUMENTS = {
    "role": {"choices": ["rdma", "infiniband", "roce"], "required": True},
    # Typed here, since plain ansible-playbook hands over an INI inventory's values as text.
    "settings": {
        "type": "dict",
        "required": True,
        "options": {
            **{name: {} for name in ("ip", "gpudirect")},
            **dict.fromkeys(("infiniband_ports", "ipoib_addresses"), _LIST),
            **dict.fromkeys(("roce_ports", "roce_addresses", "roce_gateways"), _LIST),
            **dict.fromkeys(("ipoib_mtu", "subnet_manager_priority"), _NUMBER),
            **dict.fromkeys(("roce_mtu", "roce_dscp", "roce_priority", "roce_cnp_dscp"), _NUMBER),
            **dict.fromkeys(("pcie_acs_off", "roce_pfc", "roce_ecn", "roce_software"), _SWITCH),
        },
    },
    "program": {"type": "path", "required": True},
    # The program's modules, by name. No secret, but too long for the journal.
    "sources": {"type": "dict", "required": True, "no_log": True},
}


def _brief(changes: list[fabric_state.Change]) -> str:
    more = f", and {len(changes) - 2} more" if len(changes) > 2 else ""
    return "; ".join(map(str, changes[:2])) + more


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    role, path = params["role"], Path(params["program"])
    settings = {
        name: [item.strip() for item in value if item.strip()] if isinstance(value, list) else value
        for name, value in params["settings"].items()
        if value is not None
    }
    fabric = fabric_state.Fabric(role, settings)
    fabric.guard()
    changes = fabric.changes()
    program = fabric_boot.program(role, params["sources"])
    outdated = not path.exists() or path.read_bytes() != program or path.stat().st_mode & 0o777 != 0o755
    result = {
        "changed": bool(changes) or fabric.is_new or outdated,
        "missing": fabric.missing,
        "ports": settings.get(f"{role}_ports", []),
    }
    if disturbing := fabric.disturbing(changes):
        result["disturbs"] = f"changes the fabric ({_brief(disturbing)})"
    if check_mode:
        return result
    if outdated:
        files.write(path, program, 0o755)
    fabric.apply()
    if changes:
        fabric_boot.await_active(settings.get("roce_ports", []), 30)
    return result


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
