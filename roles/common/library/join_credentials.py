"""Issues `bootstrap_credentials` on a control plane, or revokes all that were issued. Call it with no_log."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.api import cluster_view
from ansible.module_utils.bootstrap_host.kubernetes import credentials

ARGUMENTS = {
    "state": {"choices": ["issued", "revoked"], "required": True},
    # A control plane also needs the CAs' keys.
    "control_plane": {"type": "bool", "default": False},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if params["state"] == "issued":
        return {"changed": True, "credentials": credentials.issue(params["control_plane"])}
    had_tokens = bool(cluster_view.our_tokens())
    credentials.revoke()
    return {"changed": had_tokens}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS), work)
