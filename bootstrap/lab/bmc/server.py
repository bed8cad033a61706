"""The background process that serves a lab's BMCs until `lab down`."""

import logging
import sys
import threading
from pathlib import Path

from bootstrap.lab import identity, lifecycle, network, vm
from bootstrap.lab.bmc import redfish, service
from bootstrap.lab.bmc.power import BootSource, Switches
from bootstrap.lab.layout import Lab
from bootstrap.lab.machine import machines_for


class LabSwitches(Switches):
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._hosts = {host.name: host for host in lab.hosts()}
        super().__init__({name: identity.product_uuid(host) for name, host in self._hosts.items()})

    def has_power(self, name: str) -> bool:
        return machines_for(self._lab.has_vms).has_power(self._hosts[name])

    def macs(self, name: str) -> list[str]:
        return [network.mac_of(self._hosts[name])]

    def drives(self, name: str) -> dict[str, int]:
        return {drive.serial: drive.size for drive in vm.drives(self._hosts[name])}

    def stop(self, name: str, cut_power: bool) -> None:
        lifecycle.stop(self._lab, name, cut_power)

    def boot(self, name: str, source: BootSource, image: str | None) -> None:
        """Boots the host. A network boot reinstalls the host first.

        Only a blank virtual machine boots an ISO. On other hosts, a boot from the virtual CD starts the installed OS.
        """
        try:
            if source == "network":
                lifecycle.wipe(self._lab, name, print, None)
            elif source == "image" and image and self._hosts[name].is_blank:
                lifecycle.boot_image(self._lab, name, Path(image))
            else:
                lifecycle.start(self._lab, name)
        except Exception:
            # The Redfish request was answered before the boot began, so only the log can show the error.
            logging.exception("%s did not boot.", name)


def serve(lab: Lab) -> None:
    switches = LabSwitches(lab)
    with redfish.serving(switches, lab.bmc_state, service.password(lab), service.port(lab)) as port:
        service.announce(lab, port, list(switches.uuids))
        threading.Event().wait()


if __name__ == "__main__":
    serve(Lab(Path(sys.argv[1])))
