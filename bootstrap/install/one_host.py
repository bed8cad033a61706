"""Takes one host from the start of its install to a new OS whose SSH host key is trusted."""

import contextlib
import math
from collections.abc import Callable

from bootstrap.adapters import host_keys
from bootstrap.errors import Failed
from bootstrap.install import records
from bootstrap.maintenance.bmc_guard import check_bmcs
from bootstrap.model import Host
from bootstrap.os_install.attempt import Attempt, Order
from bootstrap.os_install.media.install_media import InstallMedia
from bootstrap.run import Run
from bootstrap.state.requests import probe_request
from bootstrap.state.rollout_record import Install
from bootstrap.state.survey import Survey

_POLL_SECONDS = 5


def install_host(
    run: Run,
    order: Order,
    media: InstallMedia,
    install: Install,
    before_start: Callable[[], None],
    warnings: list[str],
) -> None:
    """Begins the host's install, or goes on from `install`. Raises `Failed` if the host ends without a new OS.

    `before_start` is called before the host is booted into an installer, and can raise `Failed` to prevent that.
    """
    host = order.host
    attempt = Attempt(run, order, media, install, lambda: records.save(host, install))

    def is_ready() -> bool:
        missing = attempt.awaited(before_start)
        run.progress.step(host.name, "install its OS", missing)
        return not missing

    with contextlib.closing(attempt):
        try:
            # The attempt keeps its own deadline, which is reimage_timeout.
            run.wait_until(is_ready, math.inf, _POLL_SECONDS, what="the new OS", hosts=[host.name])
        except Failed:
            # After Ctrl-C, the site's own installer may well finish. So the next run waits for that install.
            if install.started and not run.stop.is_set():
                attempt.give_up()
                warnings += attempt.eject_and_close()
            raise
        warnings += attempt.eject_and_close()
    assert attempt.found
    host_keys.trust(run.fleet, host, attempt.found[1])
    _verify(run, host, has_proven_key=bool(install.issued_key))
    records.forget(host)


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
