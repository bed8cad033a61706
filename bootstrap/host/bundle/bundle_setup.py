"""Makes a host download from the offline bundle, and undoes that."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TypedDict

from .. import download, files, receipts
from ..os import units
from ..packages import offline_sources
from ..shell import HostError, run, wait_until
from . import bundle_copy, bundle_service

RECEIPT = "offline_bundle"
PROGRAM = Path("/usr/local/sbin/bootstrap-bundle")
UNIT = Path("/etc/systemd/system/bootstrap-bundle.service")
_UNIT_TEXT = """\
# Managed by bootstrap.
[Unit]
Description=Serves the offline bundle to apt, Helm and containerd
Before=containerd.service
RequiresMountsFor={folder}
StartLimitIntervalSec=0

[Service]
ExecStart={command}
User=nobody
NoNewPrivileges=yes
RuntimeDirectory=bootstrap-bundle
LimitNOFILE=65536
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"""


class Setup(TypedDict):
    # The source code of bundle_service.py.
    program: str
    # The address on which other hosts reach this host's copy of the bundle. Empty on a host that keeps no copy.
    address: str
    servers: list[str]
    os_archives: list[offline_sources.Archive]
    kept_sources: list[str]


def _write(path: Path, text: str, mode: int) -> None:
    # An unchanged file is left alone, because a new program or unit file restarts the service.
    if files.read(path) != text or path.stat().st_mode & 0o777 != mode:
        files.write(path, text, mode)


def _answers() -> bool:
    return not download.unreachable(f"{bundle_service.LOCAL_URL}/v2/", {})


def begin_copy() -> None:
    """Leaves an unfinished receipt if there is none, so that a run without offline_bundle removes a partial copy."""
    if RECEIPT not in receipts.load():
        _leave_receipt("", [])


def switch_on(setup: Setup, index: bundle_service.Index, stamp: str) -> None:
    """Starts the bundle service with this index, points apt at the service, and leaves a receipt with `stamp`."""
    index_file = bundle_service.FOLDER / "index.json"
    bundle_copy.make_folders(bundle_service.FOLDER, bundle_copy.folder())
    bundle_copy.flush()
    # The unfinished receipt tells a later run without offline_bundle that there is something to undo.
    _leave_receipt("", [])
    _write(index_file, json.dumps({**index, "servers": setup["servers"]}), 0o644)
    _write(PROGRAM, f"#!/usr/bin/env -S python3 -I -S\n{setup['program']}", 0o755)
    command = f"{PROGRAM} {setup['address']}".strip()
    _write(UNIT, _UNIT_TEXT.format(folder=bundle_service.FOLDER, command=command), 0o644)
    service = units.Service(UNIT.name, [str(PROGRAM), str(UNIT)])
    service.converge("restart" if service.is_stale else None, start=True)
    if not wait_until(_answers, 30):
        raise HostError(
            f"{UNIT.name} does not answer on port {bundle_service.PORT}:{units.journal(UNIT.name)}"
        )
    written = offline_sources.switch_on(bundle_service.LOCAL_URL, setup["os_archives"], setup["kept_sources"])
    bundle_copy.keep_only(index["sizes"] if setup["address"] else ())
    bundle_service.DAMAGE_MARKER.unlink(missing_ok=True)
    _leave_receipt(
        stamp, [PROGRAM, UNIT, index_file, bundle_copy.folder(), bundle_service.DAMAGE_MARKER, *written]
    )


def _leave_receipt(stamp: str, paths: list[Path]) -> None:
    owned = {"files": list(map(str, paths)), "units": [UNIT.name] if paths else [], "swap_off": False}
    unused = dict.fromkeys(("sysctls", "modules", "objects"), ())
    receipts.write(RECEIPT, {"digest": stamp}, {**owned, **unused, "packages": {}})


def switch_off() -> None:
    """Gives apt the host's own sources back, and removes the bundle service and any copy of the bundle."""
    offline_sources.switch_off(bundle_service.LOCAL_URL)
    if UNIT.exists():
        run(["systemctl", "disable", "--now", UNIT.name], 120)
        UNIT.unlink()
        run(["systemctl", "daemon-reload"], 120)
    PROGRAM.unlink(missing_ok=True)
    # The folder itself stays, because it may be a mount point.
    files.remove_tree(bundle_copy.folder())
    (bundle_service.FOLDER / "index.json").unlink(missing_ok=True)
    (receipts.FOLDER / f"{RECEIPT}.json").unlink(missing_ok=True)
