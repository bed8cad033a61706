"""Mock upstream repositories on loopback: a Debian archive, the lab's repositories, and a real image registry."""

import base64
import contextlib
import gzip
import hashlib
import json
import lzma
import os
import shutil
import socket
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import requests

from bootstrap.host.shell import wait_until
from bootstrap.lab.artifacts import apt, conda, debian, helm, nvidia_packages
from bootstrap.lab.artifacts.versions import KUBERNETES

USER, PASSWORD, PATH_TOKEN = "reader", "hunter2-secret", "token-in-the-path"
DOCKER = "application/vnd.docker"
_PLAIN_PACKAGES = """
    ca-certificates iptables openssl runc rdma-core ibverbs-providers ibverbs-utils rdmacm-utils infiniband-diags
    perftest libibumad3 sudo linux-image-amd64 linux-headers-amd64 never-needed
"""


def os_packages(version):
    """systemd and udev are built from one source, and each needs the exact version of that source's library."""

    def package(name, **fields):
        return apt.Package(name, version, "A mock", relations=fields)

    library = f"libsystemd-shared (= {version})"
    return [
        *map(package, _PLAIN_PACKAGES.split()),
        package("base-files", Priority="required"),
        package("libsystemd-shared", Source="systemd"),
        package("udev", Source="systemd", Depends=library),
        package("systemd-timesyncd", Source="systemd", Depends=library),
    ]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        login = f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}"
        if self.path.startswith(f"/{PATH_TOKEN}/") and self.headers["Authorization"] != login:
            return self.send_error(401)
        self.server.requested.append(self.path)
        if self.server.fails_on and self.server.fails_on in self.path:
            return self.send_error(400)
        return super().do_GET()

    def log_message(self, *arguments):
        pass


class Upstreams:
    def __init__(self, folder, gpg, web, registry):
        self.folder, self.web, self.registry, self._gpg = folder, web, registry, gpg
        self.root, self.url = folder / "www", f"http://127.0.0.1:{web.server_address[1]}"
        self.private_url = f"http://{USER}:{PASSWORD}@127.0.0.1:{web.server_address[1]}/{PATH_TOKEN}"
        (self.root / PATH_TOKEN).mkdir(parents=True)
        self.keyrings = folder / "keyrings"
        self.keyrings.mkdir()
        subprocess.run(
            [*gpg, "--output", self.keyrings / "debian-archive-keyring.gpg", "--export"], check=True
        )
        self.publish_debian("1.0")
        programs = conda.kubernetes(KUBERNETES[0], print)
        wrappers = [
            apt.Package(
                name,
                f"{KUBERNETES[0]}-1.1",
                "A mock",
                {f"/usr/bin/{name}": f'#!/bin/sh\nexec {programs / name} "$@"\n'},
            )
            for name in ("kubeadm", "kubectl", "kubelet", "kubernetes-cni")
        ]
        (kubernetes := self.root / PATH_TOKEN / "kubernetes").mkdir()
        apt.publish(kubernetes, {"core:/stable:/v1.34/deb": wrappers})
        (self.root / "nvidia").symlink_to(nvidia := nvidia_packages.build(print))
        (self.root / "helm").symlink_to(helm.archive(print))
        self.charts = shutil.copytree(helm.charts(print), self.root / PATH_TOKEN / "charts")
        archive = self.root / "containerd/v2.3.99/containerd-2.3.99-linux-amd64.tar.gz"
        archive.parent.mkdir(parents=True)
        archive.write_bytes(b"a mock archive")
        archive.with_suffix(".gz.sha256sum").write_text(hashlib.sha256(archive.read_bytes()).hexdigest())
        listing = [programs / "kubeadm", "config", "images", "list", f"--kubernetes-version={KUBERNETES[0]}"]
        for image in [
            *subprocess.check_output(listing, text=True).split(),
            "nvcr.io/nvidia/k8s-device-plugin:v0.20.0",
        ]:
            self.push(image.partition("/")[2])
        self.tool_digest = self.push("team/tool:1")
        self.settings = {
            "kubernetes_version": KUBERNETES[0],
            "cni": "bridge",
            "bundle_os": "debian13",
            "bundle_kernels": os.uname().release,
            "reimage_mirror_url": f"{self.url}/debian",
            "containerd_source": "archive",
            "containerd_version": "2.3.99",
            "containerd_archive_repository": f"{self.url}/containerd",
            "kubernetes_apt_repository": f"{self.private_url}/kubernetes",
            "kubernetes_apt_key_fingerprints": [apt.fingerprint(kubernetes)],
            "nvidia_driver_version": "580.178.04",
            "nvidia_apt_repository": f"{self.url}/nvidia/cuda",
            "nvidia_apt_key_fingerprints": [apt.fingerprint(nvidia / "cuda")],
            "nvidia_toolkit_repository": f"{self.url}/nvidia/libnvidia-container",
            "nvidia_toolkit_key_fingerprints": [apt.fingerprint(nvidia / "libnvidia-container")],
            "helm_repository": f"{self.url}/helm",
            "helm_sha256": helm.checksum(self.root / "helm"),
            "addon_chart_mirror": f"{self.private_url}/charts",
            "registry_mirrors": [{"registry": "_default", "url": f"http://{registry}"}],
            **dict.fromkeys(
                ("load_probe_image", "load_nccl_image", "load_dcgm_image"), "images.test/team/tool:1"
            ),
        }

    def publish_debian(self, version, valid_until="Sat, 01 Jan 2200 00:00:00 UTC"):
        """Replaces the archive's packages with this version of each. As in Debian, the old versions disappear."""
        for archive in ("debian", "debian-security"):
            shutil.rmtree(self.root / archive, ignore_errors=True)
        if not (pool := self.folder / f"pool-{version}").exists():
            apt._write_indexes(pool, os_packages(version))
        shutil.copytree(pool, self.root / "debian/pool")
        listed = (self.root / "debian/pool/Packages").read_text().replace("Filename: ", "Filename: pool/")
        for suite in (
            "debian/dists/trixie",
            "debian/dists/trixie-updates",
            "debian-security/dists/trixie-security",
        ):
            name = suite.rpartition("/")[2]
            release = f"Codename: {name}\nDate: Sat, 01 Jan 2000 00:00:00 UTC\nValid-Until: {valid_until}\n"
            release += "Acquire-By-Hash: yes\nArchitectures: amd64\n"
            release += "Components: main contrib non-free non-free-firmware\nSHA256:\n"
            for component in ("main", "contrib", "non-free", "non-free-firmware"):
                text = listed.encode() if (name, component) == ("trixie", "main") else b""
                for suffix, content in (("", text), (".xz", lzma.compress(text))):
                    sha256, folder = hashlib.sha256(content).hexdigest(), f"{component}/binary-amd64"
                    release += f" {sha256} {len(content)} {folder}/Packages{suffix}\n"
                    (by_hash := self.root / suite / folder / "by-hash/SHA256").mkdir(
                        parents=True, exist_ok=True
                    )
                    (by_hash / sha256).write_bytes(content)
            (self.root / suite / "InRelease").write_bytes(
                subprocess.check_output([*self._gpg, "--clearsign"], input=release.encode())
            )

    def _upload(self, repository, content, kind):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        place = requests.post(f"http://{self.registry}/v2/{repository}/blobs/uploads/").headers["Location"]
        requests.put(place, params={"digest": digest}, data=content).raise_for_status()
        return {"mediaType": f"{DOCKER}.{kind}", "digest": digest, "size": len(content)}

    def _put_manifest(self, repository, tag, kind, fields):
        media_type = f"{DOCKER}.distribution.{kind}.v2+json"
        content = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        url = f"http://{self.registry}/v2/{repository}/manifests/{tag or digest}"
        requests.put(url, data=content, headers={"Content-Type": media_type}).raise_for_status()
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    def push(self, image, content=""):
        """Pushes an image for two architectures in Docker's own format, and returns its manifest list's digest."""
        repository, tag = image.split(":")
        entries = []
        for arch in ("amd64", "arm64"):
            layer, platform = f"{image} for {arch} {content}".encode(), {"os": "linux", "architecture": arch}
            root = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
            config = json.dumps({**platform, "rootfs": root}).encode()
            fields = {
                "config": self._upload(repository, config, "container.image.v1+json"),
                "layers": [
                    self._upload(repository, gzip.compress(layer, mtime=0), "image.rootfs.diff.tar.gzip")
                ],
            }
            entries.append({**self._put_manifest(repository, "", "manifest", fields), "platform": platform})
        return self._put_manifest(repository, tag, "manifest.list", {"manifests": entries})["digest"]


def _listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0


@contextlib.contextmanager
def running_upstreams(folder):
    registry = f"127.0.0.1:{free_port()}"
    config = {
        "version": "0.1",
        "http": {"addr": registry},
        "storage": {"filesystem": {"rootdirectory": str(folder / "images")}},
    }
    (folder / "registry.yml").write_text(json.dumps(config))
    web = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder / "www"))
    web.requested, web.fails_on = [], ""
    threading.Thread(target=web.serve_forever, daemon=True).start()
    command = [debian.tools(print) / "usr/bin/docker-registry", "serve", folder / "registry.yml"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        assert wait_until(lambda: _listens(registry), 60)
        with apt._throwaway_key() as gpg:
            yield Upstreams(folder, gpg, web, registry)
    finally:
        process.kill()
        process.wait()
        web.shutdown()
        web.server_close()
