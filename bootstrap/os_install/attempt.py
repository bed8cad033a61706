"""Starts one host's install by image, PXE or reimage_command, and detects when the new OS is up."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from bootstrap.adapters import host_keys
from bootstrap.adapters.bmc import open_bmc
from bootstrap.adapters.session import Unreachable
from bootstrap.errors import Failed, Problem
from bootstrap.host.os.installed_os import InstalledOs
from bootstrap.model import Host
from bootstrap.observation import UnreachableReason
from bootstrap.os_install import new_os
from bootstrap.os_install.installer.installation import Installation
from bootstrap.os_install.media.install_keys import HostKey, new_host_key
from bootstrap.os_install.media.install_media import InstallMedia
from bootstrap.os_install.methods import issues_host_key
from bootstrap.os_install.site_installer import SiteInstaller
from bootstrap.run import Run
from bootstrap.state.rollout_record import Install

# How often the BMC is asked for the power state while an installer image is at work.
_POWER_POLL_SECONDS = 30


class InstallerStopped(Failed):
    """The host was switched off while its installer image was at work."""


@dataclass(frozen=True)
class Order:
    """What to install on a host, and how to recognise the new OS."""

    host: Host
    # Set only for reimage_method=image.
    installation: Installation | None
    # reimage_command is told these two values. Each is empty if unknown.
    disk_id: str
    product_uuid: str = ""
    # The product UUID that the new OS must report. If this is empty, any UUID is accepted.
    expected_uuid: str = ""
    # A host that reports one of these machine ids is not running the new OS.
    old_machine_ids: Collection[str] = ()


class Attempt:
    """One host's install. `install` is updated and `save` is called at each step, so that another run can resume."""

    def __init__(
        self, run: Run, order: Order, media: InstallMedia, install: Install, save: Callable[[], None]
    ) -> None:
        self._run, self._order, self._host, self._media = run, order, order.host, media
        self._install, self._save = install, save
        self._method = order.host.settings["reimage_method"]
        self._deadline: float | None = None
        self._program: SiteInstaller | None = None
        self._cleanup = contextlib.ExitStack()
        self._power_read_at = time.monotonic()
        self._off_since: float | None = None
        # The new OS and its host key, once they have been seen.
        self.found: tuple[InstalledOs, str] | None = None

    def awaited(self, before_start: Callable[[], None] = lambda: None) -> str:
        """Starts the install if needed, and returns what it is still waiting for, or "" once the new OS is ready.

        Raises `Failed` if the install fails or times out. `before_start` can raise `Failed` to prevent a start.
        """
        timeout = self._host.settings["reimage_timeout"]
        if self._deadline is None:
            if not self._is_under_way():
                before_start()
                self._start()
            self._deadline = time.monotonic() + timeout
        if self._program and not self._program.has_finished():
            missing = "reimage_command is still running."
        else:
            if not self._install.started:
                self._install.started = True
                self._save()
            missing = self._look()
        if self._method == "image" and not self.found and self._has_switched_off():
            raise InstallerStopped(self._stopped_installer())
        if missing and time.monotonic() > self._deadline:
            found = f"It has not come back with a new OS within {timeout} s. {missing} {self._power()}"
            raise Failed(Problem(found, "Look at its console, or raise reimage_timeout."))
        return missing

    def give_up(self) -> None:
        """Records the install as not started, so that the next run starts the install again."""
        self._install.started = False
        self._save()

    def close(self) -> None:
        self._cleanup.close()

    def eject_and_close(self) -> list[str]:
        """Ejects and deletes the installer image, if there is one. Returns a warning if the BMC does not eject it."""
        with contextlib.closing(self):
            try:
                if self._method == "image":
                    with open_bmc(self._host) as bmc:
                        bmc.eject_media()
            except Failed as error:
                return [f"An installer image is deleted, but still in the virtual drive of {error}"]
        return []

    def _is_under_way(self) -> bool:
        if self._install.issued_key is None:
            return False
        self._look()
        # With reimage_method=image, an earlier run's install is started again unless the new OS is up. It cannot still
        # be running, because that run's process served the image and has ended.
        return bool(self.found or (self._install.started and self._method != "image"))

    def _start(self) -> None:
        host, installation = self._host, self._order.installation
        self._run.check_running()
        key = new_host_key() if issues_host_key(host) else None
        if key:
            self._run.journal.keep_secret(key.private.splitlines()[1:-1])
        self._install.issued_key = key.public if key else ""
        self._install.own_key, self._install.started = "", False
        self._save()
        self._run.journal.write(host.name, f"install by {self._method}")
        self._run.fleet.ssh.disconnect(host)
        if self._method == "command":
            self._start_program(key)
        elif installation and key:
            url = self._cleanup.enter_context(self._media.serve(host, installation, key))
            self._run.journal.keep_secret([url])
            # Building the image takes a while, and the run may have been stopped meanwhile.
            self._run.check_running()
            with open_bmc(host) as bmc:
                bmc.boot_from_image(url)
        else:
            with open_bmc(host) as bmc:
                bmc.boot_from_network()

    def _start_program(self, key: HostKey | None) -> None:
        host = self._host
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(dir=self._run.fleet.folder)))
        values = {
            "BOOTSTRAP_HOST": host.name,
            "BOOTSTRAP_NODE": host.node_name,
            "BOOTSTRAP_ADDRESS": host.connection.address,
            "BOOTSTRAP_UUID": self._order.product_uuid,
            "BOOTSTRAP_DISK": self._order.disk_id,
        }
        if key:
            key_file = folder / "ssh_host_ed25519_key"
            key_file.touch(0o600)
            key_file.write_text(key.private)
            key_file.with_suffix(".pub").write_text(f"{key.public}\n")
            values["BOOTSTRAP_HOST_KEY_FILE"] = str(key_file)
        self._program = program = SiteInstaller(
            host.settings["reimage_command"], values, self._run.inventory.folder, folder / "output"
        )
        self._cleanup.callback(lambda: self._run.journal.write(host.name, f"reimage_command: {program.said}"))
        self._cleanup.callback(program.close)

    def _look(self) -> str:
        self.found = None
        try:
            system, key = self._log_in()
        except Failed as error:
            if isinstance(error, Unreachable) and error.absence.kind is UnreachableReason.KEY_CHANGED:
                return "What answers at its address lacks the host key that was issued for the new OS."
            return error.found
        if doubt := new_os.doubt(system, self._order.old_machine_ids, self._order.expected_uuid):
            return doubt
        self.found = system, key
        if system["is_booting"]:
            return "Its new OS is still booting."
        return self._replace_key(key) if self._method == "image" and key == self._install.issued_key else ""

    def _log_in(self) -> tuple[InstalledOs, str]:
        if own := self._install.own_key:
            with contextlib.suppress(Failed):
                return host_keys.meet(self._run.fleet, self._host, own)
        return host_keys.meet(self._run.fleet, self._host, self._install.issued_key or "")

    def _replace_key(self, issued: str) -> str:
        """Replaces the host key that the installer image contained with a new key generated on the host.

        The BMC may keep a copy of the image, and so of the first key. Returns what the install still waits for, which
        is never "": the next login must confirm the new key.
        """
        try:
            host_keys.replace(self._run.fleet, self._host, issued, self._note_own_key)
        except Failed as error:
            return f"The host key from its image could not be replaced. {error.found}"
        return "It does not show its own host key yet."

    def _note_own_key(self, key: str) -> None:
        self._install.own_key = key
        self._save()

    def _has_switched_off(self) -> bool:
        """Whether the power has been off for bmc_timeout seconds. An installer that stops switches the host off.

        One reading is not enough, because some firmware turns the power off for a moment during a reboot.
        """
        now, patience = time.monotonic(), self._host.settings["bmc_timeout"]
        if now - self._power_read_at < min(_POWER_POLL_SECONDS, patience):
            return False
        self._power_read_at, is_off = now, False
        # A BMC that does not answer says nothing about the install, which goes on without the BMC's API.
        with contextlib.suppress(Failed), open_bmc(self._host) as bmc:
            is_off = bmc.power() == "off"
        self._off_since = (self._off_since or now) if is_off else None
        return self._off_since is not None and now - self._off_since >= patience

    def _stopped_installer(self) -> Problem:
        assert self._order.installation
        disks = " or ".join(self._order.installation.erasure.disk_ids)
        causes = [
            f"it cannot find the disk {disks}",
            "that disk shares a RAID array or volume group with a kept disk",
        ]
        causes.append("it cannot set up the network")
        step = "Check reimage_disk and reimage_network. The installer prints the cause on the console before it stops."
        if not self._order.installation.erases_data:
            causes.insert(1, "that disk holds data")
            step += " To erase a disk that holds data, pass --erase-disks with --limit."
        found = f"It was switched off during the install. The installer does that if {', or '.join(causes)}."
        return Problem(found, step)

    def _power(self) -> str:
        if not self._host.settings["bmc_address"]:
            return "It has no bmc_address, so its power state is unknown."
        try:
            with open_bmc(self._host) as bmc:
                return f"Its power is {bmc.power()}."
        except Failed as error:
            return f"Its power state is unknown: {error.found}"
