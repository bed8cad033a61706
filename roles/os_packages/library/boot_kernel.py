"""Makes an installed kernel the one that boots, once it has the modules that the host needs."""

from __future__ import annotations

import os
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.bootstrap_host import ansible_module, files
from ansible.module_utils.bootstrap_host.os import kernel_boot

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
