from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.kubernetes import registries

DOCUMENTATION = """
module: registry_hosts
short_description: Write containerd's hosts.toml files for registry mirrors
description:
  - containerd reads these files at every pull, so no restart is needed.
  - Removes the files that it wrote for mirrors which are no longer listed.
options:
  folder:
    description: containerd's folder of registry configurations.
    type: str
    required: true
  mirrors:
    description: The mirrors, in the order in which containerd should try them.
    type: list
    elements: dict
    required: true
    suboptions:
      registry:
        description: The registry as it appears in image names.
        type: str
      url:
        description: The mirror's URL.
        type: str
      username:
        description: The user name for the mirror.
        type: str
      password:
        description: The password for the mirror.
        type: str
      ca:
        description: The CA certificate of the mirror, as PEM.
        type: str
"""

RETURN = """
paths:
  description: The files that the mirrors need.
  type: list
  returned: success
"""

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
