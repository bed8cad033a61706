"""Checks all named disks, then formats the local ones that are empty."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.os import disks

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
