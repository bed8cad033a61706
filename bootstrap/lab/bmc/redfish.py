"""sushy-emulator's own Redfish service, with a driver that powers the lab's hosts on and off."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import bcrypt
from sushy_tools import error
from sushy_tools.emulator import main as emulator
from sushy_tools.emulator.resources.systems import fakedriver
from werkzeug.serving import make_server

from bootstrap.lab.bmc.power import BootSource, Switches
from bootstrap.lab.bmc.service import ADDRESS, USER

# Maps each Redfish reset type that turns the power off to whether it cuts the power without a shutdown.
_CUTS_POWER = {"ForceOff": True, "ForceRestart": True, "GracefulShutdown": False, "GracefulRestart": False}
_TURNS_ON = ("On", "ForceOn", "ForceRestart", "GracefulRestart")
_STORAGE_ID = "1"


def _driver_for(switches: Switches) -> type:
    class LabDriver(fakedriver.FakeDriver):  # type: ignore[misc]
        def _get(self, identity: str) -> Any:
            # The emulator builds some links from the UUID that a system reports, and a test can make that UUID differ
            # from the system's id. So a system is looked up by either of the two.
            ids = {switches.reported_uuid(name): uuid for name, uuid in switches.uuids.items()}
            return super()._get(ids.get(identity, identity))

        def uuid(self, identity: str) -> str:
            return switches.reported_uuid(self.name(identity))

        def get_nics(self, identity: str) -> list[dict[str, str]]:
            macs = switches.macs(self.name(identity))
            return [{"id": f"NIC{number}", "mac": mac} for number, mac in enumerate(macs, 1)]

        def get_power_state(self, identity: str) -> str:
            return "On" if switches.is_on(self.name(identity)) else "Off"

        def set_power_state(self, identity: str, state: str) -> None:
            name = self.name(identity)
            if state not in (*_CUTS_POWER, *_TURNS_ON):
                raise error.NotSupportedError(f"Power state {state} is not supported")
            if state in _CUTS_POWER:
                switches.switch_off(name, _CUTS_POWER[state])
            if state in _TURNS_ON:
                device, image = self.get_boot_device(identity), self.get_boot_image(identity, "Cd")[0]
                source: BootSource = (
                    "network" if device == "Pxe" else "image" if device == "Cd" and image else "disk"
                )
                if switches.switch_on(name, source, image):
                    # A boot override applies to one boot only.
                    self.set_boot_device(identity, "Hdd")

    return LabDriver


def _storage_config(switches: Switches) -> dict[str, Any]:
    """Returns the emulator's settings that list each host's drives. A drive's id is its serial."""
    storage, drives = {}, {}
    for name, uuid in switches.uuids.items():
        sizes = switches.drives(name)
        storage[uuid] = [{"Id": _STORAGE_ID, "Name": "Storage", "Drives": list(sizes)}]
        drives[uuid, _STORAGE_ID] = [
            {"Id": serial, "Name": serial, "CapacityBytes": size, "Protocol": "SATA"}
            for serial, size in sizes.items()
        ]
    return {"SUSHY_EMULATOR_STORAGE": storage, "SUSHY_EMULATOR_DRIVES": drives}


def _render(template: str, /, **values: Any) -> str:
    """Renders one of the emulator's replies, with corrections for a host's storage."""
    text: str = emulator.Application.render_template(emulator.app, template, **values)
    if template == "drive.json":
        # The emulator gives all drives the same serial, and calls them spares.
        return json.dumps(json.loads(text) | {"SerialNumber": values["drive"]["Id"], "HotspareType": "None"})
    if template == "storage.json":
        # The emulator links to a list of RAID volumes, but fails to serve an empty list.
        return json.dumps({key: value for key, value in json.loads(text).items() if key != "Volumes"})
    return text


@contextmanager
def serving(switches: Switches, state: Path, password: str, port: int = 0) -> Iterator[int]:
    """Serves one Redfish system for each host on loopback, and yields the port. Port 0 picks a free port."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    users = state / "users"
    users.write_text(f"{USER}:{bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()}\n")
    config = {
        "SUSHY_EMULATOR_FAKE_DRIVER": True,
        "SUSHY_EMULATOR_STATE_DIR": str(state),
        "SUSHY_EMULATOR_FAKE_SYSTEMS": [
            {"uuid": uuid, "name": name} for name, uuid in switches.uuids.items()
        ],
        **_storage_config(switches),
    }
    with ExitStack() as stack:
        # The emulator is patched, because it has no setting for a custom driver. Its app is one object for the whole
        # process and caches its drivers, so the cache is emptied too.
        stack.enter_context(mock.patch.dict(emulator.app.config, config))
        stack.enter_context(mock.patch.object(emulator.app, "_cache", {}, create=True))
        stack.enter_context(mock.patch.object(fakedriver, "FakeDriver", _driver_for(switches)))
        stack.enter_context(mock.patch.object(emulator.app, "render_template", _render))
        server = make_server(
            ADDRESS, port, emulator.RedfishAuthMiddleware(emulator.app, str(users)), threaded=True
        )
        stack.callback(server.server_close)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        yield server.port
