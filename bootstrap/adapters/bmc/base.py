"""What any BMC does, and the sequences that are the same over every protocol."""

from abc import ABC, abstractmethod
from typing import Literal

from bootstrap.adapters.bmc.target import Target
from bootstrap.errors import Failed
from bootstrap.host.os.dmi import Identity

Power = Literal["on", "off", "changing"]
Method = Literal["image", "pxe"]
BootDevice = Literal["cd", "network"]


class Bmc(ABC):
    def __init__(self, target: Target) -> None:
        self._target = target

    @abstractmethod
    def identity(self) -> Identity: ...

    @abstractmethod
    def power(self) -> Power: ...

    @abstractmethod
    def check(self, method: Method) -> None:
        """Raises `Failed` if the BMC lacks what the method needs. Changes nothing."""

    @abstractmethod
    def set_next_boot(self, device: BootDevice) -> None: ...

    @abstractmethod
    def insert_media(self, url: str) -> None:
        """Leaves this image in a virtual CD drive, and no other."""

    @abstractmethod
    def eject_media(self) -> None:
        """Empties the virtual CD drives, if there are any."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _switch(self, wanted: Power) -> None: ...

    def power_on(self) -> None:
        """Returns once the power is on, which is long before the host answers."""
        self._target.wait_until(lambda: self.power() != "changing")
        self._reach("on")

    def power_off(self) -> None:
        """Cuts the power; the OS is not asked."""
        self._reach("off")

    def power_cycle(self) -> None:
        # A BMC's own restart cannot be observed or safely sent twice, and many refuse it when off.
        self.power_off()
        self.power_on()

    def boot_from_image(self, url: str) -> None:
        """Boots the ISO once, from any state. A repeat starts that boot again."""
        self.check("image")
        # Off first: firmware that is starting rejects the override, or uses it up.
        self.power_off()
        self.insert_media(url)
        self.set_next_boot("cd")
        self.power_on()

    def boot_from_network(self) -> None:
        """Boots by PXE once, from any state. A repeat starts that boot again."""
        self.check("pxe")
        self.power_off()
        self.set_next_boot("network")
        self.power_on()

    def _reach(self, wanted: Power) -> None:
        if self.power() == wanted:
            return
        try:
            self._switch(wanted)
        except Failed:
            # A request whose answer was lost is sent again, and then refused as needless.
            if self.power() not in (wanted, "changing"):
                raise
        if not self._target.wait_until(lambda: self.power() == wanted):
            raise self._target.failure(
                f"reports the power as {self.power()}, {self._target.timeout:.0f} s after it was told {wanted}.",
                "Look at its event log, or raise bmc_timeout.",
            )
