from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.os import disks

DOCUMENTATION = """
module: storage_disks
short_description: Check the listed disks, and format the local disks that are empty
description:
  - Formats nothing unless every disk passes the check. Name each disk by its path in /dev/disk/by-id.
options:
  local:
    description: The disks for local volumes. An empty one is formatted as ext4.
    type: list
    elements: str
    required: true
  ceph:
    description: The disks for Ceph. These are checked and never written to.
    type: list
    elements: str
    required: true
"""

RETURN = """
mounts:
  description: For each local disk, its path (C(disk)), its mount point (C(point)) and its mount unit (C(unit)).
  type: list
  returned: success
"""

ARGUMENTS = {
    "local": {"type": "list", "elements": "str", "required": True},
    "ceph": {"type": "list", "elements": "str", "required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if unstable := disks.unstable_names([*params["local"], *params["ceph"]]):
        raise shell.HostError(f"{unstable[0]} is no stable name. Take the disk's name from /dev/disk/by-id.")
    empty = disks.to_format(params["local"], params["ceph"])
    if not check_mode:
        for disk in empty:
            disks.make_filesystem(disk)
    points = {disk: disks.mount_point(disk) for disk in params["local"]}
    mounts = [
        {"disk": disk, "point": point, "unit": point[1:].replace("/", "-") + ".mount"}
        for disk, point in points.items()
    ]
    return {"changed": bool(empty), "mounts": mounts}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
