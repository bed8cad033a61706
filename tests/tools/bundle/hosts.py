"""The bundle services of two control planes and a worker, on loopback, and a real apt that acts as the worker's."""

import contextlib
import json
import os
import subprocess
import threading

import pytest

from bootstrap.host.bundle import bundle_copy, bundle_service
from bootstrap.host.packages import offline_sources
from bootstrap.inventory.offline_settings import path_of
from bootstrap.offline import delivery, role_downloads
from bootstrap.offline.plan.manifest import index_for_hosts
from bootstrap.offline.plan.systems import System
from bootstrap.offline.stored_bundle import StoredBundle

DEBIAN = System.named("debian13-amd64")


@contextlib.contextmanager
def _service(folder, index, serves_names):
    (folder / "index.json").write_text(json.dumps(index))
    library = bundle_service.library_in(folder)
    with bundle_service.Server(("127.0.0.1", 0), library, serves_names) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def worker_service(site):
    """Yields the URL of the worker's service. The first control plane is down, and the second has a copy."""
    stored = StoredBundle(site.bundle)
    index = index_for_hosts(stored.manifest)
    folders = {name: site.folder / name for name in ("cp1", "cp2", "w1")}
    for folder in folders.values():
        folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle_service, "FOLDER", folders["cp2"])
        for batch in delivery.batches(
            stored, {each: index["sizes"][each] for each in bundle_copy.lacking(list(index["sizes"]))}
        ):
            bundle_copy.receive(batch)
    with _service(folders["cp1"], index, False) as stopped:
        pass
    with (
        _service(folders["cp2"], index, False) as running,
        _service(folders["w1"], {**index, "servers": [stopped, running]}, True) as address,
    ):
        yield f"http://{address}"


class HostApt:
    """apt in a private folder, configured by the code that configures a host. It only ever downloads."""

    def __init__(self, site, url, installed=""):
        self.site, self.url, self.root = (
            site,
            url,
            site.folder / f"apt-{len(list(site.folder.glob('apt-*')))}",
        )
        for name in ("etc/apt/preferences.d", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial"):
            (self.root / name).mkdir(parents=True)
        (self.root / "status").write_text(installed)
        (self.root / "etc/apt/sources.list").write_text("deb http://127.0.0.1:9/debian trixie main\n")
        (self.root / "apt.conf").write_text(
            f'Dir "{self.root}/"; Dir::State::status "{self.root}/status"; APT::Sandbox::User "root";\n'
        )
        offline_sources.switch_on(url, DEBIAN.archives, [], self.root / "etc/apt")

    def run(self, *arguments):
        environment = {**os.environ, "APT_CONFIG": str(self.root / "apt.conf")}
        done = subprocess.run(
            ["apt-get", *arguments], env=environment, cwd=self.root, capture_output=True, text=True
        )
        assert not done.returncode, done.stdout + done.stderr
        return done.stdout

    def add_sources_of(self, role, inventory):
        for source in role_downloads.package_sets(inventory.hosts["w1"], DEBIAN)[role][0]["sources"]:
            key = self.root / f"{source['name']}.gpg"
            key.write_bytes((self.site.bundle / path_of(source["key_url"])).read_bytes())
            line = f"deb [signed-by={key}] {self.url}/{path_of(source['uri'])} {source['suite']}\n"
            (self.root / f"etc/apt/sources.list.d/{source['name']}.list").write_text(line)

    def download(self, *packages):
        """Returns the file names of all that an install of the packages needs."""
        self.run("update", "--error-on=any")
        self.run("install", "--download-only", "--yes", "--no-install-recommends", "--no-remove", *packages)
        return {path.name for path in self.root.glob("var/cache/apt/archives/*.deb")}
