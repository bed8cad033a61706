from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, files, shell
from ansible.module_utils.bootstrap_host.fabric import rdma_sysfs

DOCUMENTATION = """
module: rdma_drivers
short_description: Report which RDMA drivers the host has
description:
  - >-
    Fails if the installed drivers do not fit the settings. Changes nothing, but reports a change when the role has to
    reboot the host to load DOCA-OFED.
options:
  driver:
    description: The value of the setting C(rdma_driver).
    type: str
    required: true
    choices: [inbox, doca, preinstalled]
  gpudirect:
    description: The value of the setting C(gpudirect).
    type: str
    required: true
  installs:
    description: Whether DOCA's packages were changed or, in check mode, would be.
    type: bool
    default: false
"""

RETURN = """
nvidia_adapter:
  description: Whether the host has an NVIDIA (Mellanox) adapter.
  type: bool
  returned: success
renames_devices:
  description: Whether the host has a udev rule file named 60-rdma-persistent-naming.rules.
  type: bool
  returned: success
stale:
  description: Whether DOCA is installed but another mlx5_core module is still loaded.
  type: bool
  returned: success
disturbs:
  description: How the change interrupts a node in service.
  type: str
  returned: when changed
reboots:
  description: True, because the change can reboot the host.
  type: bool
  returned: when changed
"""

ARGUMENTS = {
    "driver": {"choices": ["inbox", "doca", "preinstalled"], "required": True},
    "gpudirect": {"required": True},
    "installs": {"type": "bool", "default": False},
}
_RENAMING_RULE = "udev/rules.d/60-rdma-persistent-naming.rules"


def _is_stale() -> bool:
    """Whether the loaded mlx5_core differs from the one on disk."""
    loaded = files.read("/sys/module/mlx5_core/srcversion").strip()
    return bool(loaded) and loaded != shell.attempt(["modinfo", "-F", "srcversion", "mlx5_core"]).out.strip()


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    driver, has_ofed = params["driver"], rdma_sysfs.has_ofed()
    if params["gpudirect"] == "peermem" and driver != "doca" and not has_ofed:
        raise shell.HostError("gpudirect=peermem needs OFED, which this host lacks. Set rdma_driver=doca.")
    if driver == "inbox" and has_ofed:
        raise shell.HostError("This host has OFED installed. Set rdma_driver=preinstalled or doca.")
    result = {
        "changed": False,
        "nvidia_adapter": any(each["vendor"] == rdma_sysfs.MELLANOX for each in rdma_sysfs.adapters()),
        "renames_devices": any(Path(root, _RENAMING_RULE).exists() for root in ("/lib", "/usr/lib", "/etc")),
        "stale": driver == "doca" and has_ofed and _is_stale(),
    }
    if result["stale"] or (check_mode and params["installs"]):
        result.update(changed=True, reboots=True, disturbs="reboots to load DOCA-OFED")
    return result


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
