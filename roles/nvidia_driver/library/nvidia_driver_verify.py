from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, shell
from ansible.module_utils.bootstrap_host.gpu import gpu_state, nvidia_module

DOCUMENTATION = """
module: nvidia_driver_verify
short_description: Verify the NVIDIA driver, and start the GPU daemons again
description:
  - Fails unless the driver has the expected version and every GPU answers.
options:
  version:
    description: The expected driver version.
    type: str
    required: true
  persistent:
    description: Whether to turn persistence mode on and start the enabled GPU daemons that are stopped.
    type: bool
    required: true
  reloaded:
    description: Whether the driver was just installed or loaded. If so, the CDI specification is refreshed.
    type: bool
    required: true
"""

RETURN = """
facts:
  description: Facts about the running driver, for the role's receipt.
  type: dict
  returned: outside check mode
"""

ARGUMENTS = {
    "version": {"required": True},
    "persistent": {"type": "bool", "required": True},
    "reloaded": {"type": "bool", "required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    state = nvidia_module.state()
    changed = params["persistent"] and not all(gpu["persistent"] for gpu in state["gpus"])
    if check_mode:
        return {"changed": changed}
    if changed:
        shell.run(["nvidia-smi", "-pm", "1"], gpu_state.ROLE_SECONDS)
        state = nvidia_module.state()
    if faults := gpu_state.driver_faults(state, params["version"], params["persistent"]):
        reports = shell.last_lines("\n".join(xid["line"] for xid in state["xids"]), 3)
        raise shell.HostError(f"{' '.join(faults)} See what NVRM says in the kernel log.{reports}")
    if params["persistent"]:
        nvidia_module.resume()
    if params["reloaded"]:
        nvidia_module.refresh_cdi()
    facts = gpu_state.driver_facts(state)
    if not params["persistent"]:
        del facts["persistence mode"]
    return {"changed": changed, "facts": facts}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
