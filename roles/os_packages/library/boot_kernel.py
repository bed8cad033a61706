from __future__ import annotations

import os
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, files
from ansible.module_utils.bootstrap_host.os import kernel_boot

DOCUMENTATION = """
module: boot_kernel
short_description: Make an installed kernel the default for the next boot
description:
  - First builds the modules that the host needs for that kernel. Does not reboot.
options:
  release:
    description: The kernel's release, as C(uname -r) prints it.
    type: str
    required: true
"""

RETURN = """
needs_reboot:
  description: Whether another kernel is running.
  type: bool
  returned: success
disturbs:
  description: How the change interrupts a node in service.
  type: str
  returned: when another kernel is running
reboots:
  description: True, because the change can reboot the host.
  type: bool
  returned: when another kernel is running
"""

ARGUMENTS = {
    "release": {"required": True},
}


def work(params: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    release = params["release"]
    needs_reboot = os.uname().release != release
    changed = needs_reboot or f"gnulinux-{release}-" not in files.read(kernel_boot.GRUB_DEFAULT)
    if changed and not check_mode:
        kernel_boot.build_modules(release)
        kernel_boot.select(release)
    result = {"changed": changed, "needs_reboot": needs_reboot}
    return (
        {**result, "reboots": True, "disturbs": f"reboots into kernel {release}"} if needs_reboot else result
    )


if __name__ == "__main__":
    ansible_module.respond(AnsibleModule(ARGUMENTS, supports_check_mode=True), work)
