"""Takes the wrong NVIDIA module out of the kernel, and puts the right one in."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.gpu import gpu_state, nvidia_module
from ansible.module_utils.bootstrap_host.os import kernel
from ansible.module_utils.bootstrap_host.packages import manager

ARGUMENTS = {
    # `released` leaves no other driver in the kernel, or says that it takes a reboot.
    "state": {"choices": ["released", "loaded"], "required": True},
    "version": {"required": True},
    # Empty for a preinstalled driver, which is never unloaded.
    "flavour": {"required": True},
    "blacklist": {},
    "packages": {"type": "dict", "default": {}},
}


def release(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    version, flavour, loaded = params["version"], params["flavour"], gpu_state.loaded_version()
    cause, is_wrong = nvidia_module.reboot_cause(version, flavour), nvidia_module.is_wrong(version, flavour)
    result: dict[str, Any] = {"changed": bool(cause) or is_wrong, "needs_reboot": False}
    if cause:
        result.update(reboots=True, disturbs=f"reboots to load driver {version}, since {cause}")
    elif is_wrong:
        result["disturbs"] = f"reloads the NVIDIA driver, from {loaded} to {version} ({flavour})"
    elif loaded and {name for name, exact in params["packages"].items() if exact} - set(manager.installed()):
        # The same version from another source has other names, so apt would report no replacement.
        result.update(changed=True, disturbs="replaces the files of the running NVIDIA driver")
    if not check_mode:
        nvidia_module.refresh_initramfs(params["blacklist"])
        obstacle = nvidia_module.unload() if is_wrong else ""
        result.update(needs_reboot=bool(obstacle) or kernel.is_loaded("nouveau"), log=obstacle)
    return result


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if params["state"] == "released":
        return release(params, check_mode)
    changed = bool(nvidia_module.unloaded())
    if not check_mode:
        if kernel.is_loaded("nouveau"):
            raise shell.HostError("nouveau is still loaded. Find what loads it, remove that, and reboot.")
        nvidia_module.load(params["version"], build=bool(params["flavour"]))
    return {"changed": changed}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
