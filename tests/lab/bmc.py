"""BMCs for lab hosts: sushy-emulator's own Redfish service, with a driver that switches the lab's containers.

with running_bmcs(lab, boot_image=install) as bmcs:
    bmcs.never_returns.add("w2")
    bmcs.wrong_uuid.add("w1")
"""

import contextlib
import json
import logging
import secrets
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import bcrypt
from sushy_tools.emulator import main as emulator
from sushy_tools.emulator.resources.systems import fakedriver
from werkzeug.serving import make_server

from bootstrap.lab import container, layout

USER = "operator"
PASSWORD_VARIABLE = "LAB_BMC_PASSWORD"


class Bmcs:
    """The machines behind the emulator. Tests change the attributes, at any time."""

    def __init__(self, lab, boot_image):
        self.lab = lab
        # Called with the host's name and the downloaded ISO while the host is off. It must bring the host up.
        self.boot_image = boot_image
        # These show their power as on, and boot nothing.
        self.never_returns = set()
        self.wrong_uuid = set()
        # (host, what), in order: "off", or what a power-on booted from: "disk", "network", "image".
        self.actions = []
        self.password = secrets.token_urlsafe(12)
        self.hosts = {host.name: host for host in layout.Lab.at(lab.dir).hosts()}
        self.uuids = {
            name: (host.seed / "product_uuid").read_text().strip() for name, host in self.hosts.items()
        }
        self._stuck = set()
        self._boots = {}
        self._pool = ThreadPoolExecutor(len(self.hosts))
        self._switching = {name: threading.Lock() for name in self.hosts}

    def is_on(self, name):
        is_booting = name in self._boots and not self._boots[name].done()
        return is_booting or name in self._stuck or container.is_running(self.hosts[name])

    def switch_off(self, name):
        with self._switching[name]:
            self.actions.append((name, "off"))
            self.settle(name)
            self._stuck.discard(name)
            self.lab.lab("stop", name)

    def switch_on(self, name, device, image):
        """Returns whether the host started, which uses its override up."""
        with self._switching[name]:
            if self.is_on(name):
                return False
            self.settle(name)
            source = "network" if device == "Pxe" else "image" if device == "Cd" and image else "disk"
            self.actions.append((name, source))
            if name in self.never_returns:
                self._stuck.add(name)
            else:
                self._boots[name] = self._pool.submit(self._boot, name, source, image)
            return True

    def _boot(self, name, source, image):
        if source == "image":
            assert self.boot_image, f"{name} booted an image, and the test gave no boot_image"
            self.boot_image(name, Path(image))
        else:
            self.lab.lab("wipe" if source == "network" else "start", name)

    def settle(self, *names):
        """Waits for these hosts' boots, or all, and raises what a boot raised."""
        for name in names or self.hosts:
            if name in self._boots:
                self._boots[name].result()

    def close(self):
        self._pool.shutdown()
        self.settle()


def _driver_for(bmcs):
    wrong = {name: str(uuid.uuid5(uuid.NAMESPACE_DNS, f"not-{name}")) for name in bmcs.hosts}
    real = {wrong[name]: bmcs.uuids[name] for name in bmcs.hosts}

    class LabDriver(fakedriver.FakeDriver):
        def _get(self, identity):
            return super()._get(real.get(identity, identity))

        def uuid(self, identity):
            name = self.name(identity)
            return wrong[name] if name in bmcs.wrong_uuid else bmcs.uuids[name]

        def get_power_state(self, identity):
            return "On" if bmcs.is_on(self.name(identity)) else "Off"

        def set_power_state(self, identity, state):
            name = self.name(identity)
            if state not in ("On", "ForceOn"):
                bmcs.switch_off(name)
            if state not in ("ForceOff", "GracefulShutdown"):
                image = self.get_boot_image(identity, "Cd")[0]
                if bmcs.switch_on(name, self.get_boot_device(identity), image):
                    self.set_boot_device(identity, "Hdd")

    return LabDriver


@contextlib.contextmanager
def running_bmcs(lab, boot_image=None):
    """Sets each host's BMC in host_vars/HOST/bmc.yml. Ansible then ignores a host_vars/HOST.yml."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with contextlib.ExitStack() as stack:
        state = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-bmc-")))
        bmcs = stack.enter_context(contextlib.closing(Bmcs(lab, boot_image)))
        users = state / "users"
        users.write_text(f"{USER}:{bcrypt.hashpw(bmcs.password.encode(), bcrypt.gensalt(4)).decode()}\n")
        config = {
            "SUSHY_EMULATOR_FAKE_DRIVER": True,
            "SUSHY_EMULATOR_STATE_DIR": str(state),
            "SUSHY_EMULATOR_FAKE_SYSTEMS": [
                {"uuid": its, "name": name, "nics": []} for name, its in bmcs.uuids.items()
            ],
        }
        # The emulator is one object for the whole process, and remembers its drivers.
        stack.enter_context(mock.patch.dict(emulator.app.config, config))
        stack.enter_context(mock.patch.object(emulator.app, "_cache", {}, create=True))
        stack.enter_context(mock.patch.object(fakedriver, "FakeDriver", _driver_for(bmcs)))
        service = emulator.RedfishAuthMiddleware(emulator.app, str(users))
        server = make_server("127.0.0.1", 0, service, threaded=True)
        stack.callback(server.server_close)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)

        stack.enter_context(mock.patch.dict(lab.environment, {PASSWORD_VARIABLE: bmcs.password}))
        for name, system in bmcs.uuids.items():
            folder = lab.dir / "host_vars" / name
            folder.mkdir(parents=True, exist_ok=True)
            settings = {
                "bmc_address": f"http://127.0.0.1:{server.port}",
                "bmc_system": system,
                "bmc_username": USER,
                "bmc_password_env": PASSWORD_VARIABLE,
            }
            (folder / "bmc.yml").write_text(json.dumps(settings))
            stack.callback(_remove, folder / "bmc.yml")
        yield bmcs


def _remove(file):
    file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        file.parent.rmdir()
        file.parents[1].rmdir()
