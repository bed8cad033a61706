"""Bundles that the real apt, skopeo, Helm and kubeadm gather, and that the real apt, Helm and containerd then use."""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest
import requests

from bootstrap.adapters.ssh import Ssh
from bootstrap.bundle import wheels
from bootstrap.bundle.draft import Draft
from bootstrap.bundle.packages import private_apt
from bootstrap.errors import Failed, Refused
from bootstrap.host.kubernetes import registries
from bootstrap.host.shell import wait_until
from bootstrap.lab.artifacts import conda, containerd, helm
from bootstrap.offline.check import checked_bundle
from bootstrap.os_install.media.install_keys import new_host_key
from bootstrap.os_install.media.install_media import InstallMedia
from tests.lab.installer import build_standin_debian, read_files
from tests.tools.bundle import upstreams as mock_upstreams
from tests.tools.bundle.hosts import DEBIAN, HostApt, worker_service
from tests.tools.bundle.upstreams import PASSWORD, PATH_TOKEN
from tests.unit.reimage.servers import facts, planned

OLD, NEW = "580.178.04", "595.91.07"
TOOL = "images.test/team/tool:1"
OLDER_HOST = "".join(
    f"Package: {name}\nStatus: install ok installed\nArchitecture: amd64\nVersion: 0.9\n{depends}\n"
    for name, depends in (("libsystemd-shared", ""), ("udev", "Depends: libsystemd-shared (= 0.9)\n"))
)


@pytest.fixture
def debian_changes(site):
    yield site.upstreams.publish_debian
    site.upstreams.publish_debian("1.0")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_bundle_covers_its_inventory_and_holds_no_credential_or_unneeded_package(first_site):
    stored = checked_bundle(first_site.inventory())

    contents = files_in(first_site.bundle)
    assert {str(path.relative_to(stored.folder)) for path in contents} == {
        *stored.manifest["files"],
        "manifest.json",
        ".lock",
    }
    for secret in (PASSWORD, PATH_TOKEN):
        assert not [
            path for path, content in contents.items() if secret.encode() in content or secret in str(path)
        ]
    assert not [path for path in contents if "never-needed" in path.name or NEW in path.name]


def test_apt_gets_the_packages_of_a_bare_host_and_of_a_host_with_older_versions(site):
    with worker_service(site) as url:
        bare = HostApt(site, url)
        bare.add_sources_of("kubernetes_packages", site.inventory())
        assert bare.download("kubeadm", "systemd-timesyncd") == {
            "kubeadm_1.34.3-1.1_amd64.deb",
            "systemd-timesyncd_1.0_amd64.deb",
            "libsystemd-shared_1.0_amd64.deb",
        }
        assert "udev_1.0_amd64.deb" in HostApt(site, url, OLDER_HOST).download("systemd-timesyncd")


def test_apt_accepts_indexes_that_have_expired_since_the_bundle_was_made(site, debian_changes, monkeypatch):
    debian_changes("1.0", valid_until="Sun, 02 Jan 2000 00:00:00 UTC")
    monkeypatch.setattr(private_apt, "_date_checks", list)
    with pytest.raises(Failed, match="expired"):
        site.gather()

    monkeypatch.setattr(private_apt, "_date_checks", lambda: ['Acquire::Check-Valid-Until "false";'])
    site.gather()

    with worker_service(site) as url:
        assert HostApt(site, url).download("runc") == {"runc_1.0_amd64.deb"}


def test_a_forged_index_is_not_bundled(site, debian_changes):
    release = site.upstreams.root / "debian/dists/trixie/InRelease"
    release.write_text(release.read_text().replace("Date:", "Label: forged\nDate:"))

    with pytest.raises(Failed, match="signed indexes"):
        site.gather()

    assert checked_bundle(site.inventory())


def test_a_second_run_fetches_only_what_is_new_and_still_covers_the_first_inventory(site, debian_changes):
    assert site.gather().new_bytes < 10_000
    assert not [path for path in site.upstreams.web.requested if path.endswith((".deb", "gz"))]
    with pytest.raises(Refused, match=rf"lacks the packages of nvidia_driver for debian13-amd64 \(\S+ {NEW}"):
        checked_bundle(site.inventory(nvidia_driver_version=NEW))

    site.gather(nvidia_driver_version=NEW)
    fetched = [path for path in site.upstreams.web.requested if path.endswith((".deb", "gz"))]
    assert fetched and all(NEW in path for path in fetched)

    debian_changes("2.0")
    site.gather(nvidia_driver_version=NEW)
    with worker_service(site) as url:
        for version in (OLD, NEW):
            inventory = site.inventory(nvidia_driver_version=version)
            assert checked_bundle(inventory)
            apt = HostApt(site, url)
            apt.add_sources_of("nvidia_driver", inventory)
            (apt.root / "etc/apt/preferences").write_text(
                f"Package: *nvidia* libcuda1\nPin: version {version}-*\nPin-Priority: 1000\n"
            )
            found = apt.download(
                "nvidia-driver-cuda", "nvidia-kernel-open-dkms", "nvidia-fabricmanager", "nvlsm"
            )
            assert {f"libcuda1_{version}-1_amd64.deb", "libibumad3_2.0_amd64.deb"} <= found


def test_a_run_warns_when_an_earlier_inventorys_package_has_left_the_index(site, debian_changes, monkeypatch):
    site.gather(bundle_packages="never-needed")
    assert not [warning for warning in site.gather().warnings if "earlier inventory" in warning]
    monkeypatch.setattr(
        mock_upstreams, "_PLAIN_PACKAGES", mock_upstreams._PLAIN_PACKAGES.replace("never-needed", "")
    )
    debian_changes("3.0")

    (warning,) = [warning for warning in site.gather().warnings if "earlier inventory" in warning]

    assert re.search(r"no longer covers .* bundle_packages .* never-needed", warning, re.DOTALL)
    with pytest.raises(Refused, match="lacks the packages of bundle_packages"):
        checked_bundle(site.inventory(bundle_packages="never-needed"))


def test_a_run_warns_when_an_earlier_inventorys_repository_has_moved(site):
    (site.upstreams.root / "moved").symlink_to("nvidia")

    warnings = site.gather(
        nvidia_toolkit_repository=f"{site.upstreams.url}/moved/libnvidia-container"
    ).warnings

    (warning,) = [warning for warning in warnings if "earlier inventory" in warning]
    assert re.search(r"no longer covers .* nvidia_toolkit .* URL", warning)
    with pytest.raises(Refused, match="lacks the packages of nvidia_toolkit"):
        checked_bundle(site.inventory())


def test_a_run_that_ends_early_leaves_a_valid_bundle(site, debian_changes, monkeypatch):
    debian_changes("2.0")
    site.upstreams.web.fails_on = "runc_2.0"
    with pytest.raises(Failed, match="HTTP 400"):
        site.gather()
    assert not [path for path in checked_bundle(site.inventory()).manifest["files"] if "_2.0_" in path]

    # This run ends just after it has written its manifest.
    site.upstreams.web.fails_on = ""
    with monkeypatch.context() as patch:
        calls = iter([Draft._move_into_place, lambda draft: sys.exit()])
        patch.setattr(Draft, "_move_into_place", lambda draft: next(calls)(draft))
        with pytest.raises(SystemExit):
            site.gather()
    assert not [path for path in site.upstreams.web.requested if "ca-certificates" in path]
    assert checked_bundle(site.inventory())
    with worker_service(site) as url:
        assert HostApt(site, url).download("runc") == {"runc_2.0_amd64.deb"}

    site.gather()
    assert checked_bundle(site.inventory())
    assert not (site.bundle / ".incoming").exists()


@pytest.mark.parametrize("pattern", ["os/debian/pool/amd64/runc_*", "images/blobs/sha256/*", "charts/*.tgz"])
def test_a_damaged_bundle_is_refused_and_the_next_run_fixes_it(site, pattern):
    damaged = sorted(site.bundle.glob(pattern))
    for path in damaged:
        path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(Refused, match=r"is damaged: \S+ has other content"):
        checked_bundle(site.inventory())
    damaged[0].unlink()

    site.gather()

    assert checked_bundle(site.inventory())


def test_the_list_names_everything_without_credentials_and_writes_nothing(site):
    before = files_in(site.bundle)

    items = site.gather(only_list=True, nvidia_driver_version=NEW).items

    assert files_in(site.bundle) == before
    assert PASSWORD not in str(items)
    assert (
        f"{site.upstreams.url}/nvidia/cuda/debian13/x86_64/amd64/libcuda1_{NEW}-1_amd64.deb"
        in items["package"]
    )
    assert {TOOL, "nvcr.io/nvidia/k8s-device-plugin:v0.20.0", "registry.k8s.io/pause:3.10.1"} <= set(
        items["image"]
    )
    assert items["chart"] == [f"{site.upstreams.url}/{PATH_TOKEN}/charts nvidia-device-plugin 0.20.0"]
    assert not [path for path in site.upstreams.web.requested if "libcuda1" in path]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (
            {"nvidia_driver_version": "580.1.1"},
            "nvidia-driver-cuda 580.1.1 is not in the apt sources, which offer",
        ),
        ({"bundle_packages": "no-such-package"}, "Unable to locate package no-such-package"),
        ({"containerd_archive_sha256": "0" * 64}, "has the SHA-256"),
        ({"bundle_os": []}, "does not say which OS"),
    ],
)
def test_what_cannot_be_gathered_is_explained(site, settings, error):
    with pytest.raises((Failed, Refused), match=error):
        site.gather(**settings)

    assert checked_bundle(site.inventory())


def test_a_folder_with_other_files_is_left_alone(site):
    (site.bundle / "manifest.json").write_text('{"name": "another program"}')
    before = files_in(site.bundle)

    with pytest.raises(Refused, match="not the manifest of a bundle"):
        site.gather()

    assert files_in(site.bundle) == before


def test_helm_pulls_a_chart_and_the_images_of_a_site_chart_and_a_source_archive_are_found(site):
    upstreams, source = site.upstreams, site.folder / "chart"
    pinned = f"images.test/team/agent:2@{upstreams.push('team/agent:2')}"
    for image in ("team/helper:3", "kubeflow/training-v1/training-operator:v1", "library/alpine:3.10"):
        upstreams.push(image)
    container = {
        "name": "main",
        "image": "{{ .Values.image }}",
        "args": ["--helper=images.test/team/helper:3"],
    }
    (source / "templates").mkdir(parents=True)
    (source / "templates/pod.yaml").write_text(
        json.dumps({"kind": "Pod", "spec": {"containers": [container]}})
    )
    helm.publish(upstreams.charts, source, "agent", "1.0.0")
    operator = {"name": "main", "image": "ghcr.io/kubeflow/training-v1/training-operator:v1"}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "training-operator"}}
    deployment["spec"] = {"template": {"spec": {"containers": [operator]}}}
    with tarfile.open(upstreams.charts / "v1.9.4.tar.gz", "w:gz") as archive:
        for name, document in (("kustomization", {"resources": ["operator.yaml"]}), ("operator", deployment)):
            entry, text = (
                tarfile.TarInfo(f"top/manifests/overlays/standalone/{name}.yaml"),
                json.dumps(document),
            )
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    chart = {
        "name": "agent",
        "chart": "agent",
        "version": "1.0.0",
        "namespace": "agent",
        "values": {"image": pinned},
    }
    settings = {
        "site_charts": [{**chart, "repository": f"{upstreams.private_url}/charts"}],
        "training_operator": True,
        "load_pytorch_image": TOOL,
    }

    site.gather(**settings)

    assert {
        pinned.replace(":2@", "@"),
        "images.test/team/helper:3",
        operator["image"],
        "docker.io/library/alpine:3.10",
    } <= checked_bundle(site.inventory(**settings)).manifest["images"].keys()
    with worker_service(site) as url:
        command = [conda.helm(print), "pull", "agent", "--version=1.0.0", f"--repo={url}/charts"]
        subprocess.run(command, cwd=site.folder, env={"HOME": str(site.folder)}, check=True)
        assert requests.get(f"{url}/sources/training-operator/v1.9.4.tar.gz").ok
    assert (site.folder / "agent-1.0.0.tgz").read_bytes() == (
        upstreams.charts / "agent-1.0.0.tgz"
    ).read_bytes()


def test_a_tag_keeps_its_content_when_upstream_moves_it(site):
    first = site.upstreams.push("team/moving:1")
    site.gather(bundle_images="images.test/team/moving:1")
    site.upstreams.push("team/moving:1", "rebuilt")

    site.gather(bundle_images="images.test/team/moving:1")

    assert (
        f"sha256:{checked_bundle(site.inventory()).manifest['images']['images.test/team/moving:1']['sha256']}"
        == first
    )


@pytest.mark.parametrize("release", [0, -1], ids=["containerd 2", "containerd 1.7"])
def test_containerd_pulls_by_tag_and_by_the_upstream_digest(site, release, tmp_path_factory):
    archives, folder = containerd.build(print), tmp_path_factory.mktemp("containerd")
    version = containerd.releases(archives)[release].version
    subprocess.run(["tar", "-xf", next(archives.glob(f"v{version}/*.tar.gz"))], cwd=folder, check=True)
    # Every plugin that would look outside the private folder is off.
    unused = ["grpc.v1.cri", "cri.v1.images", "cri.v1.runtime", "nri.v1.nri", "internal.v1.opt"]
    unused += [
        f"snapshotter.v1.{name}" for name in ("aufs", "btrfs", "devmapper", "overlayfs", "zfs", "erofs")
    ]
    (folder / "config.toml").write_text(
        f'version = 2\nroot = "{folder}/root"\nstate = "{folder}/state"\n'
        f"disabled_plugins = {json.dumps([f'io.containerd.{name}' for name in unused])}\n"
        f'[grpc]\naddress = "{folder}/socket"\nuid = {os.getuid()}\ngid = {os.getgid()}\n'
    )
    ctr = [folder / "bin/ctr", f"--address={folder}/socket"]
    with (folder / "log").open("w") as log, worker_service(site) as url:
        daemon = subprocess.Popen([folder / "bin/containerd", f"--config={folder}/config.toml"], stderr=log)
        try:
            assert wait_until(lambda: (folder / "socket").exists() or daemon.poll() is not None, 60)
            assert daemon.poll() is None, (folder / "log").read_text()[-1500:]
            mirror = {**site.inventory().settings["registry_mirrors"][0], "url": url}
            registries.converge(folder, registries.render(folder / "hosts", [mirror]), dry_run=False)
            for name in (TOOL, f"images.test/team/tool@{site.upstreams.tool_digest}"):
                fetch = [
                    *ctr,
                    "content",
                    "fetch",
                    f"--hosts-dir={folder}/hosts",
                    "--platform=linux/amd64",
                    name,
                ]
                # Like the kubelet's pulls, this one asks for nothing of the other platforms. 1.7 lacks the flag.
                fetch[4:4] = [] if version.startswith("1.") else ["--skip-metadata"]
                subprocess.run(fetch, check=True, stdout=subprocess.DEVNULL)
            listing = subprocess.check_output(
                [*ctr, "images", "check", "--snapshotter=native"], text=True
            ).splitlines()[1:]
        finally:
            daemon.terminate()
            daemon.wait()
    assert len(listing) == 2
    assert all(site.upstreams.tool_digest in line and " complete " in line for line in listing)


def test_an_installer_image_gives_the_os_and_its_mirror_serves_only_os_archives(site):
    installer = {
        "reimage_image": "netinst.iso",
        "reimage_image_sha256": build_standin_debian(site.folder / "netinst.iso"),
    }
    with pytest.raises(Refused, match="lacks the file installers/"):
        checked_bundle(site.inventory(**installer))

    site.gather(**installer, bundle_os=[])

    serving = {"reimage_serve_address": "127.0.0.1", "reimage_serve_http": True}
    inventory = site.inventory(**installer, **serving, bundle_os=[])
    stored = checked_bundle(inventory)
    with open(inventory.settings["reimage_image"], "rb") as copy:  # noqa: PTH123
        assert copy.read() == (site.folder / "netinst.iso").read_bytes()
    with (
        InstallMedia(inventory, Ssh(site.folder), stored) as media,
        media.serve(inventory.control_planes[0], planned(facts()), new_host_key()) as image_url,
    ):
        (site.folder / "own.iso").write_bytes(requests.get(image_url).content)
        preseed = read_files(site.folder / "own.iso")["/preseed.cfg"]
        url = "http://" + re.search(r"mirror/http/hostname string (.*)", preseed)[1]
        assert f"{url}/{DEBIAN.security_archive_path} trixie-security" in preseed
        assert len(HostApt(site, url).download("base-files", "sudo", "linux-image-amd64")) == 3
        assert requests.get(f"{url}/{DEBIAN.security_archive_path}/dists/trixie-security/InRelease").ok
        assert requests.get(f"{url}/charts/index.yaml").status_code == 404


def test_pip_installs_the_wheel_of_the_running_bootstrap(tmp_path):
    name, content = wheels.own_wheel()
    (tmp_path / name).write_bytes(content)

    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, f"--target={tmp_path}/site", tmp_path / name], check=True)

    environment = {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([tmp_path / "site/bin/bootstrap", "init", tmp_path / "new"], env=environment, check=True)
    members = zipfile.ZipFile(io.BytesIO(content)).namelist()
    assert "bootstrap/content/roles/common/module_utils/bootstrap_host/files.py" in members
    assert {"ansible-core", "markupsafe"} <= {pin.split("==")[0] for pin in wheels.installed_dependencies()}
