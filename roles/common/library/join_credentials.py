from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.api import cluster_view
from ansible.module_utils.bootstrap_host.kubernetes import credentials

DOCUMENTATION = """
module: join_credentials
short_description: Issue or revoke the credentials for joining the cluster
description:
  - Runs on a control plane. Check mode is not supported.
  - When issuing, set C(no_log) on the task, because the result holds secrets.
options:
  state:
    description: V(issued) creates a short-lived token. V(revoked) deletes every token that bootstrap created.
    type: str
    required: true
    choices: [issued, revoked]
  control_plane:
    description: Whether the joining host is a control plane, which also needs the private keys of the CAs.
    type: bool
    default: false
"""

RETURN = """
credentials:
  description: The C(token) and the C(files), as the variable C(bootstrap_credentials) takes them.
  type: dict
  returned: when state is issued
"""

ARGUMENTS = {
    "state": {"choices": ["issued", "revoked"], "required": True},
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
