"""Serves the bundle's OS archives from this machine, for OS installers.

    bundle = checked_bundle(inventory)
    with serving_os_archives(bundle, "192.0.2.1") as base_url:
        mirror = f"{base_url}/{system.archive_path}"
        security_mirror = f"{base_url}/{system.security_archive_path}"

`system` is a `plan.systems.System`. The installer checks the archives' signatures itself. It must be told to ignore
Valid-Until, because the indexes are as old as the bundle.
"""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from bootstrap.errors import Failed, Problem
from bootstrap.host.bundle.bundle_service import Index, Library, Server
from bootstrap.offline.stored_bundle import StoredBundle

_OS_ARCHIVES = "os/"


def os_archive_file(bundle: StoredBundle, path: str) -> Path | None:
    """Returns the local file for a decoded request path such as os/debian/dists/trixie/InRelease, or None."""
    return bundle.locate(path) if path.startswith(_OS_ARCHIVES) and path in bundle.manifest["files"] else None


@contextlib.contextmanager
def serving_os_archives(bundle: StoredBundle, address: str, port: int = 0) -> Iterator[str]:
    """Serves the OS archives, and nothing else of the bundle, over HTTP. Yields the base URL."""
    served = {path: file for path, file in bundle.manifest["files"].items() if os_archive_file(bundle, path)}
    index = Index(
        files={path: file["sha256"] for path, file in served.items()},
        sizes={file["sha256"]: file["size"] for file in served.values()},
        images={},
        media_types={},
        servers=[],
    )
    try:
        server = Server(
            (address, port), Library(lambda: index, bundle.locate_digest, lambda: None), serves_names=True
        )
    except OSError as error:
        found = f"Cannot serve the bundle on {address}:{port}: {error.strerror}."
        raise Failed(Problem(found, "Use an address of this machine, and a free port.")) from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{address}:{server.server_address[1]}"
        finally:
            server.shutdown()
