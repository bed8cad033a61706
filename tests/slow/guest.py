"""The lab's virtual machines, for tests."""

import subprocess
from contextlib import contextmanager

from bootstrap.lab import layout
from tests.lab.driver import eventually, running_lab

# Under emulation, one command can take most of an hour.
COMMAND_SECONDS = 5400
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@contextmanager
def vm_lab(folder, workers):
    """One control plane and that many workers. Each has eth1 and eth2 on a second bridge, and swap."""
    with running_lab(folder, "--vm", "--control-plane", 1, "--workers", workers) as lab:
        lab.command_seconds = COMMAND_SECONDS
        # An emulated API server takes over 20 s to put its OpenAPI document together.
        lab.slowness = 6
        yield lab


class Guest:
    def __init__(self, lab, name):
        self.lab, self.name = lab, name
        self.address = layout.Lab.at(lab.dir).host(name).address
        self.host_number = self.address.rpartition(".")[2]

    def run(self, script):
        return self.lab.lab("exec", self.name, "--", "bash", "-ec", script).stdout.strip()

    def login(self, script):
        """As the lab's user, without sudo."""
        ssh = ["ssh", "-F", self.lab.dir / "ssh_config", self.name, script]
        return subprocess.run(ssh, capture_output=True, text=True, check=True, timeout=600).stdout.strip()

    def install(self, *packages):
        self.run(
            f"DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends {' '.join(packages)}"
        )

    def reboot(self):
        before = self.run(BOOT_ID)
        self.lab.sh(self.name, "systemctl reboot", expect=None)
        eventually(lambda: self.run(BOOT_ID) != before, timeout=900)
        self.run("systemctl is-system-running --wait || { systemctl --failed; journalctl -b -p err; false; }")
