from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.os import units

DOCUMENTATION = """
module: unit_absent
short_description: Stop and remove a systemd unit
description:
  - Does nothing unless the unit's file is in /etc/systemd/system.
options:
  name:
    description: The unit's name.
    type: str
    required: true
"""

RETURN = """
disturbs:
  description: How the change interrupts a node in service.
  type: str
  returned: when the unit is running
"""

ARGUMENTS = {"name": {"required": True}}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    unit = params["name"]
    file = Path("/etc/systemd/system", unit)
    if not file.exists():
        return {"changed": False}
    result: dict[str, Any] = {"changed": True}
    if units.is_running(units.show(unit)[unit]):
        result["disturbs"] = f"stops {unit}"
    if not check_mode:
        shell.run(["systemctl", "disable", "--now", "--", unit], 120)
        file.unlink()
        shell.run(["systemctl", "daemon-reload"], 120)
    return result


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
