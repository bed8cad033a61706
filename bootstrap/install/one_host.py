"""Takes one host from the start of its install to a new OS whose SSH host key is trusted."""

import contextlib
import math
from collections.abc import Callable

from bootstrap.adapters import host_keys
from bootstrap.errors import Failed, Problem
from bootstrap.host.os.installed_os import InstalledOs
from bootstrap.install import records
from bootstrap.install.guards import LeftAlone
from bootstrap.install.records import Record
from bootstrap.maintenance.bmc_guard import check_bmcs
from bootstrap.model import Host
from bootstrap.os_install.attempt import Attempt, InstallerStopped, Order
from bootstrap.os_install.media.install_media import InstallMedia
from bootstrap.run import Run
from bootstrap.state.requests import probe_request
from bootstrap.state.survey import Survey

_POLL_SECONDS = 5
# An OS that is older than this was not installed by the attempt. A record lasts one day, and clocks may be off.
_OLDEST_NEW_OS_SECONDS = 3 * 86400


def install_host(
    run: Run,
    order: Order,
    media: InstallMedia,
    record: Record,
    before_start: Callable[[], None],
    warnings: list[str],
) -> None:
    """Begins the host's install, or goes on from `record`. Raises `Failed` if the host ends without a new OS.

    `before_start` is called before the host is booted into an installer, and can raise `LeftAlone` to prevent that.
    """
    host, install = order.host, record.install
    attempt = Attempt(run, order, media, install, lambda: records.save(host, record))

    def is_ready() -> bool:
        missing = attempt.awaited(before_start)
        run.progress.step(host.name, "install its OS", missing)
        return not missing

    with contextlib.closing(attempt):
        try:
            # The attempt keeps its own deadline, which is reimage_timeout.
            run.wait_until(is_ready, math.inf, _POLL_SECONDS, what="the new OS", hosts=[host.name])
        except (InstallerStopped, LeftAlone):
            # No installer of ours is running, so the record must not let a later run cut the host's power.
            records.forget(host)
            if install.started:
                warnings += attempt.eject_and_close()
            raise
        except Failed:
            # After Ctrl-C, the site's own installer may well finish. So the next run waits for that install.
            if install.started and not run.stop.is_set():
                attempt.give_up()
                warnings += attempt.eject_and_close()
            raise
        warnings += attempt.eject_and_close()
    assert attempt.found
    system, key = attempt.found
    if not install.issued_key and _is_old(host, system, key in record.old_keys):
        records.forget(host)
        found = "It has booted the OS that it had before, so nothing was installed."
        raise Failed(
            Problem(found, "Check your install server. Then switch the host off, and run this again.")
        )
    host_keys.trust(run.fleet, host, key)
    _verify(run, host, has_proven_key=bool(install.issued_key))
    records.forget(host)


def _is_old(host: Host, system: InstalledOs, has_old_key: bool) -> bool:
    """Whether the OS was there before. A network boot that finds no install server goes on to the disk.

    The old host key alone proves nothing, because some install servers give a host the same key again.
    """
    limit: int = host.settings["reimage_timeout"] if has_old_key else _OLDEST_NEW_OS_SECONDS
    return system["age_seconds"] > limit


def _verify(run: Run, host: Host, has_proven_key: bool) -> None:
    """Logs in as `cluster` will. If no host key proves that this is the installed server, its BMC has to."""
    seen = run.fleet.observe([host], probe_request)
    if absence := seen.absent.get(host.name):
        raise Failed(absence.problem)
    if has_proven_key or not host.settings["bmc_address"]:
        return
    if problems := check_bmcs(run, Survey(run.inventory, seen), [host]):
        run.fleet.ssh.forget_key(host)
        raise Failed(*problems)
