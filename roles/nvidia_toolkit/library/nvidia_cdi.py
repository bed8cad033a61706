from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module
from ansible.module_utils.bootstrap_host.gpu import cdi

DOCUMENTATION = """
module: nvidia_cdi
short_description: Make sure that the CDI specification lists the GPUs
description:
  - Also creates the device links that containers need to use the GPUs.
options:
  toolkit_changed:
    description: Whether the container toolkit was just installed or changed. If so, the specification is refreshed.
    type: bool
    default: false
"""

ARGUMENTS = {"toolkit_changed": {"type": "bool", "default": False}}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    is_stale, lacks_links = params["toolkit_changed"] or not cdi.is_complete(), cdi.lacks_device_links()
    if lacks_links and not check_mode:
        cdi.link_devices()
    if is_stale and not check_mode:
        cdi.refresh()
    return {"changed": is_stale or lacks_links}


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
