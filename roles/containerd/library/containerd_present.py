from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.kubernetes import containerd
from ansible.module_utils.bootstrap_host.packages import containerd_packages, manager

DOCUMENTATION = """
module: containerd_present
short_description: Inspect the containerd that the host already has
description:
  - Fails if installing from the chosen source would remove the host's containerd package. Changes nothing.
options:
  source:
    description: The value of the setting C(containerd_source).
    type: str
    required: true
  version:
    description: The containerd version to be installed.
    type: str
    required: true
  binary:
    description: The path of the containerd program from that source.
    type: str
    required: true
"""

RETURN = """
keeps_deprecated_keys:
  description: Whether the version stays the same and the configuration has keys that containerd 2 deprecates.
  type: bool
  returned: success
"""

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
