from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.gpu import gpu_state, mig, nvidia_module

DOCUMENTATION = """
module: nvidia_mig_layout
short_description: Partition the GPUs into MIG instances
description:
  - Changes only the GPUs whose present layout differs.
options:
  layout:
    description: The list of MIG profiles of each GPU, in the order of the GPUs' indexes. An empty list turns MIG off.
    type: list
    elements: list
    required: true
  may_reboot:
    description: If a GPU cannot change its MIG mode now, return RV(needs_reboot) and do not fail.
    type: bool
    default: false
"""

RETURN = """
needs_reboot:
  description: Whether the host must reboot before the layout can be applied.
  type: bool
  returned: when the driver works
facts:
  description: The present layout, for the role's receipt.
  type: dict
  returned: when the driver works
disturbs:
  description: How the change interrupts a node in service.
  type: str
  returned: when changed
reboots:
  description: True, because the change can reboot the host.
  type: bool
  returned: when an A100 changes its MIG mode
"""

ARGUMENTS = {
    "layout": {"type": "list", "elements": "list", "required": True},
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
