"""Reads a run's hosts from a named pipe, so that passwords and join credentials never touch a disk.

Ansible does not treat values from an inventory plugin as templates, so a value that contains {{ stays as it is.
"""

import json
from pathlib import Path
from typing import Any

from ansible.plugins.inventory import BaseInventoryPlugin

DOCUMENTATION = """
name: bootstrap_pipe
short_description: Hosts and their variables, as JSON from a named pipe
description: [Used by the bootstrap command.]
"""


class InventoryModule(BaseInventoryPlugin):  # type: ignore[misc]
    NAME = "bootstrap_pipe"

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        for host, variables in json.loads(Path(path).read_text()).items():
            inventory.add_host(host, group="all")
            for name, value in variables.items():
                inventory.set_variable(host, name, value)
