"""Gives each GPU its MIG instances, and touches only those that differ."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.gpu import gpu_state, mig, nvidia_module

ARGUMENTS = {
    "layout": {"type": "list", "elements": "list", "required": True},
    # With this, a GPU that cannot change its mode now asks for a reboot, and is no failure.
    "may_reboot": {"type": "bool", "default": False},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    layout, state = params["layout"], nvidia_module.state()
    if faults := gpu_state.driver_faults(state, "", persistent=False):
        if check_mode:
            return {"changed": True, "disturbs": "may repartition its GPUs, which do not all answer now"}
        raise shell.HostError(f"{' '.join(faults)} MIG needs a working driver.")
    gpus = mig.differing(state, layout)
    result: dict[str, Any] = {"changed": bool(gpus), "needs_reboot": False}
    if gpus:
        result["disturbs"] = f"repartitions GPU {', '.join(str(gpu['index']) for gpu in gpus)}"
        if any("A100" in gpu["model"] and gpu["mig"] != bool(layout[gpu["index"]]) for gpu in gpus):
            result["disturbs"] += ", and reboots if they cannot be reset"
            result["reboots"] = True
    if gpus and not check_mode:
        result["needs_reboot"] = not mig.apply(gpus, layout) and params["may_reboot"]
        state = nvidia_module.state()
        if not result["needs_reboot"] and (left := mig.differing(state, layout)):
            raise shell.HostError(
                f"GPU {', '.join(str(gpu['index']) for gpu in left)} did not take its MIG layout. "
                "See what `nvidia-smi` shows."
            )
    return {**result, "facts": gpu_state.mig_facts(state)}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
