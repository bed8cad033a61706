"""The three ways to reinstall a mock host: the site's program, a network boot and an image."""

import contextlib
from pathlib import Path

from bootstrap.os_install.installer.installation import plan_installation
from bootstrap.os_install.installer.medium import Medium

# This is less than the lifetime of the lock, so the run after a kill finds the install finished.
INSTALL_SECONDS = 15


def _install(cluster, name, key, by_image=False):
    host = cluster.hosts[name]
    cluster.disturb(host, "erased")
    if any(member["id"] == host.etcd_id for member in cluster.members) or (
        cluster.has_quorum() and any(member["name"] == name for member in cluster.members)
    ):
        cluster.violations.append(f"{name} was erased while it was a member of etcd")
    with cluster.changing(f"the erasure of {name}"):
        cluster.wipe(name)
        host.is_off, host.has_image_key, host.disk_holds_data = False, by_image, True
        host.key = key or f"ssh-ed25519 os-{host.installs}-of-{name}"
        host.down_until = cluster.now + cluster.install_seconds.get(name, INSTALL_SECONDS)


class MockSiteInstaller:
    """The program starts the install and ends, as a call to a provisioning service does."""

    said = ""

    def __init__(self, cluster, hooks, argv, values, cwd, output):
        name, key_file = values["BOOTSTRAP_HOST"], values.get("BOOTSTRAP_HOST_KEY_FILE")
        hooks.call("reimage_command", cluster.hosts[name])
        _install(cluster, name, key_file and Path(f"{key_file}.pub").read_text().strip())

    def has_finished(self):
        return True

    def close(self):
        pass


class MockBmc(contextlib.AbstractContextManager):
    def __init__(self, cluster, hooks, host):
        self._cluster, self._hooks = cluster, hooks
        # In these tests, a BMC's address is the name of the host that it controls.
        self._host = cluster.hosts[host.settings["bmc_address"] or host.name]

    def __exit__(self, *_):
        pass

    def identity(self):
        self._hooks.call("bmc", self._host)
        return {"uuid": self._host.uuid, "serials": []}

    def check(self, method):
        pass

    def power(self):
        return "off" if self._host.is_off else "on"

    def power_off(self):
        self._hooks.call("power_off", self._host)
        self._cluster.disturb(self._host, "switched off")
        with self._cluster.changing(f"the power cut of {self._host.name}"):
            self._host.is_off, self._host.down_until = True, float("inf")

    def power_on(self):
        if self._host.is_off:
            with self._cluster.changing(f"the return of power to {self._host.name}"):
                self._host.is_off = False
                self._cluster.boot(self._host, "power-cycle")

    def model(self):
        return "Mock"

    def event_log(self):
        return "PCIe error"

    def boot_from_network(self):
        _install(self._cluster, self._host.name, "")

    def boot_from_image(self, url):
        erases_data, _, key = url.partition(" ")
        # The mock install is complete at once, and then boots. Until it has booted, it counts as unfinished.
        is_unfinished = self._host.has_image_key and not self._cluster.is_up(self._host)
        if erases_data == "True" or not self._host.disk_holds_data or is_unfinished:
            _install(self._cluster, self._host.name, key, by_image=True)
        else:
            self.power_off()

    def eject_media(self):
        self._hooks.call("eject_media", self._host)


class MockInstallMedia(contextlib.AbstractContextManager):
    def __init__(self, inventory, ssh, bundle):
        pass

    def __exit__(self, *_):
        pass

    def installation(self, host, facts):
        return plan_installation(host, facts)

    def medium(self, host):
        return Medium("debian", "13", "amd64", False, "trixie")

    def preflight(self, installations, at_once):
        return []

    def room(self, hosts):
        return 1

    def serve(self, host, installation, key):
        return contextlib.nullcontext(f"{installation.erases_data} {key.public}")
