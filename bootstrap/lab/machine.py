"""What a lab needs of its hosts, whether they are containers or virtual machines."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from bootstrap.lab import container, vm
from bootstrap.lab.artifacts.cache import Progress
from bootstrap.lab.layout import Host, Lab


class Machines(Protocol):
    """Callers that change a host hold the lock on `host.state`."""

    def image(self, suite: str, progress: Progress) -> str:
        """Prepares that Debian release, and names it for `install`."""

    def is_installed(self, host: Host) -> bool: ...

    def install(self, host: Host, image: str, host_key: Path | None = None) -> None: ...

    def erase(self, host: Host) -> None: ...

    def erase_strays(self, lab: Lab) -> None:
        """Removes the machines whose state a crash has lost."""

    def is_running(self, host: Host) -> bool: ...

    def was_switched_off(self, host: Host) -> bool:
        """As opposed to lost in a crash."""

    def power_on(self, host: Host) -> None: ...

    def power_off(self, host: Host) -> None: ...

    def cut_power(self, host: Host) -> None: ...

    def unplug(self, host: Host) -> None:
        """Stops a running host in such a way that `lab up` boots it again."""

    def wait_for_ssh(self, host: Host) -> None: ...

    def exec_command(self, host: Host, command: Sequence[str]) -> list[str]:
        """The command line that runs `command` on the host as root."""


def machines_for(vms: bool) -> Machines:
    if vms:
        return vm
    return container
