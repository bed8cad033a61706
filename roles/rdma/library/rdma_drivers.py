"""Tells which RDMA drivers the host has, and whether the running ones are those on its disk."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, files, shell
from ansible.module_utils.bootstrap_host.fabric import rdma_sysfs

ARGUMENTS = {
    "driver": {"choices": ["inbox", "doca", "preinstalled"], "required": True},
    "gpudirect": {"required": True},
    # Whether DOCA's packages were, or in check mode would be, changed.
    "installs": {"type": "bool", "default": False},
}
_RENAMING_RULE = "udev/rules.d/60-rdma-persistent-naming.rules"


def _is_stale() -> bool:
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
