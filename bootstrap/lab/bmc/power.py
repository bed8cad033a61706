"""Powers the lab's hosts on and off for the emulated BMCs."""

import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Literal

BootSource = Literal["disk", "network", "image"]


class Switches(ABC):
    """Switches hosts on and off as a BMC does: the power is on at once, and the host boots in the background."""

    def __init__(self, uuids: dict[str, str]) -> None:
        # Maps each host name to the host's product UUID, which is also the id of its Redfish system.
        self.uuids = uuids
        self._boots: dict[str, Future[None]] = {}
        self._pool = ThreadPoolExecutor(len(uuids))
        self._switching = {name: threading.Lock() for name in uuids}

    @abstractmethod
    def has_power(self, name: str) -> bool: ...

    @abstractmethod
    def stop(self, name: str, cut_power: bool) -> None: ...

    @abstractmethod
    def boot(self, name: str, source: BootSource, image: str | None) -> None:
        """Boots the host. `image` is the path of the ISO in the host's virtual CD drive, if there is one."""

    def reported_uuid(self, name: str) -> str:
        return self.uuids[name]

    def macs(self, name: str) -> list[str]:
        """Returns the MAC addresses that the host's BMC lists."""
        return []

    def drives(self, name: str) -> dict[str, int]:
        """Maps the serial of each drive that the host's BMC lists to the drive's size in bytes."""
        return {}

    def is_on(self, name: str) -> bool:
        is_booting = name in self._boots and not self._boots[name].done()
        return is_booting or self.has_power(name)

    def switch_off(self, name: str, cut_power: bool) -> None:
        with self._switching[name]:
            if name in self._boots:
                wait([self._boots[name]])
            self.stop(name, cut_power)

    def switch_on(self, name: str, source: BootSource, image: str | None) -> bool:
        """Starts to boot the host unless it is on already. Returns whether a boot was started."""
        with self._switching[name]:
            if self.is_on(name):
                return False
            self.start_boot(name, source, image)
            return True

    def start_boot(self, name: str, source: BootSource, image: str | None) -> None:
        self._boots[name] = self._pool.submit(self.boot, name, source, image)

    def settle(self, *names: str) -> None:
        """Waits for the boots of these hosts, or of all hosts. Raises the error of a boot that failed."""
        for name in names or self.uuids:
            if name in self._boots:
                self._boots[name].result()

    def close(self) -> None:
        self._pool.shutdown()
        self.settle()
