"""The lab's virtual machines, for tests."""

import subprocess
from contextlib import contextmanager

from bootstrap.lab import layout
from tests.lab.driver import eventually, running_lab

# Under emulation, one command can take most of an hour.
COMMAND_SECONDS = 5400
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@contextmanager
def vm_lab(folder, workers, *options):
    """Yields a lab of virtual machines, with one control plane and `workers` workers.

    `options` are passed to `lab up`. Without --blank, each machine has swap, and the extra interfaces eth1 and eth2 on
    a second bridge.
    """
    with running_lab(folder, "--vm", "--control-plane", 1, "--workers", workers, *options) as lab:
        lab.command_seconds = COMMAND_SECONDS
        # Lengthen the tests' request timeouts: an emulated API server takes over 20 s to build the OpenAPI document
        # that kubectl asks for.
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
        """Runs `script` over SSH as the lab's user, without sudo, and returns its output."""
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
