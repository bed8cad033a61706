"""Tests building and serving installer images from mock ISOs, with real xorriso, and HTTP and sshd on loopback."""

import contextlib
import dataclasses
import getpass
import subprocess
import sys

import pytest
import requests

from bootstrap.adapters import private_folders
from bootstrap.adapters.ssh import Ssh
from bootstrap.errors import Failed
from bootstrap.host.shell import wait_until
from bootstrap.model import Connection, Inventory
from bootstrap.os_install.installer.login import fingerprint
from bootstrap.os_install.media.image_server import serve_here
from bootstrap.os_install.media.image_store import ImageStore
from bootstrap.os_install.media.install_keys import new_host_key, offered_keys
from bootstrap.os_install.media.install_media import InstallMedia
from tests.lab import installer as standin
from tests.tools import sshd
from tests.unit.builders import make_host
from tests.unit.reimage.servers import KEY, facts, planned

pytestmark = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return ImageStore()


@contextlib.contextmanager
def media_for(folder, *others, build=standin.build_standin_ubuntu, **settings):
    given = {"reimage_image": "os.iso", "reimage_image_sha256": build(folder / "os.iso").upper()}
    host = make_host("w1", **{**given, "reimage_serve_address": "127.0.0.1", **settings})
    inventory = Inventory(folder / "hosts.ini", {each.name: each for each in (host, *others)}, frozenset())
    with InstallMedia(inventory, Ssh(folder)) as media:
        yield media, host


def boot_records(image):
    command = ["xorriso", "-indev", image, "-report_el_torito", "plain", "-report_system_area", "plain"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    loaders = [line.split()[6] for line in lines if line.startswith("El Torito boot img")]
    return loaders, [line for line in lines if line.startswith("System area summary")]


@pytest.mark.parametrize("build", [standin.build_standin_ubuntu, standin.build_standin_debian])
def test_an_image_keeps_its_boot_records_and_is_gone_afterwards(tmp_path, store, build):
    installation, key = planned(facts()), new_host_key()
    with media_for(tmp_path, build=build) as (media, host):
        assert media.preflight({"w1": installation}, 1) == []
        with media.serve(host, installation, key) as url:
            (built,) = store.folder.glob("*/installer.iso")
            assert (built.stat().st_mode & 0o777, built.parent.stat().st_mode & 0o777) == (0o600, 0o700)
            (tmp_path / "got.iso").write_bytes(requests.get(url, verify=False).content)
            assert requests.get(url.replace("https:", "http:")).status_code == 404
        assert requests.get(url, verify=False).status_code == 404
    assert list(store.folder.iterdir()) == []
    assert boot_records(tmp_path / "got.iso") == boot_records(tmp_path / "os.iso")
    assert boot_records(tmp_path / "got.iso")[0] == ["BIOS", "UEFI"]
    if build is standin.build_standin_debian:
        assert standin.read_files(tmp_path / "got.iso")["/bootstrap/host_key"] == key.private
    else:
        read = standin.read_as_ubuntu_installer(tmp_path / "got.iso")
        assert (read.hostname, read.user, read.authorized_keys, read.disk) == (
            "w1.dc.example",
            "ops",
            [KEY],
            "s1",
        )
        assert (read.host_key, read.kernel_arguments[0]) == (key.private, "autoinstall")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"reimage_image_sha256": "0" * 64}, "has the SHA-256"),
        ({"reimage_image": "none.iso"}, "no file"),
        ({"reimage_image": ""}, "Set reimage_image"),
        ({"reimage_serve_address": ""}, "Set reimage_serve_address"),
        ({"reimage_serve_address": "192.0.2.99"}, "Cannot listen"),
        ({"reimage_serve_host": "w1"}, "its own OS is being installed"),
        ({"reimage_serve_host": "w9"}, "no host of the cluster"),
        ({"build": lambda path: standin.build_standin_ubuntu(path, "Fedora")}, "is no Ubuntu"),
        (
            {"build": lambda path: standin.build_standin_ubuntu(path, standin.UBUNTU.replace("amd", "arm"))},
            "arm64",
        ),
    ],
)
def test_preflight_refuses(tmp_path, settings, said):
    with media_for(tmp_path, **settings) as (media, _):
        (problem,) = media.preflight({"w1": planned(facts())}, 1)
    assert said in problem.detail


def test_plain_http_is_for_the_host_that_asks_for_it(tmp_path):
    key = new_host_key()
    with (
        media_for(tmp_path, reimage_serve_http=True) as (media, host),
        media.serve(host, planned(facts()), key) as url,
    ):
        assert url.startswith("http://")
        (tmp_path / "got.iso").write_bytes(requests.get(url).content)
    assert standin.read_as_ubuntu_installer(tmp_path / "got.iso").host_key == key.private


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_the_server_answers_head_and_ranges_for_one_file_alone(tmp_path, scheme):
    (tmp_path / "image").write_bytes(b"0123456789")
    with (
        serve_here("127.0.0.1", 0) as server,
        server.offer(tmp_path / "image", scheme) as url,
        requests.Session() as bmc,
    ):
        bmc.verify = bmc.trust_env = False
        assert bmc.head(url).headers["Content-Length"] == "10"
        for asked, status, body in [
            ("2-4", 206, "234"),
            ("8-", 206, "89"),
            ("-3", 206, "789"),
            ("10-", 416, ""),
        ]:
            answer = bmc.get(url, headers={"Range": f"bytes={asked}"})
            assert (answer.status_code, answer.text) == (status, body)
        for other in (url.rsplit("/", 1)[0] + "/", url.rsplit("/", 2)[0] + "/", url + "x"):
            assert bmc.get(other).status_code == 404


def test_a_download_is_verified_and_kept(tmp_path, store):
    sha256 = standin.build_standin_ubuntu(tmp_path / "os.iso")
    with serve_here("127.0.0.1", 0) as server, server.offer(tmp_path / "os.iso", "http") as url:
        with pytest.raises(Failed, match="has the SHA-256"):
            store.verified(url, "0" * 64, tmp_path)
        assert list(store.folder.iterdir()) == []
        kept = store.verified(url, sha256, tmp_path)
    assert store.verified(url, sha256, tmp_path) == kept


def test_a_killed_runs_image_is_deleted_and_a_live_one_is_not(store):
    program = "from bootstrap.os_install.media.image_store import *\nwith ImageStore().private_folder(): os._exit(9)"
    with store.private_folder() as live:
        subprocess.run([sys.executable, "-c", program], check=False)
        assert len(list(store.folder.iterdir())) == 2
        private_folders.sweep(*private_folders.installer_folders())
        assert list(store.folder.iterdir()) == [live]


def test_a_host_without_gateway_ports_relays_the_image(tmp_path):
    key = new_host_key()
    with sshd.serving(tmp_path, key) as port, contextlib.ExitStack() as cleanup:
        (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {key.public}\n")
        arguments = ("-F", "/dev/null", "-o", f"UserKnownHostsFile={tmp_path}/known")
        login = Connection("127.0.0.1", port, getpass.getuser(), str(tmp_path / "key"), ssh_args=arguments)
        relay = dataclasses.replace(make_host("cp1"), connection=login)
        cleanup.callback(Ssh(tmp_path).disconnect, relay)
        assert fingerprint(key.public) in offered_keys(Ssh(tmp_path), relay)
        with (
            media_for(tmp_path, relay, reimage_serve_host="cp1", reimage_serve_address="") as (media, host),
            media.serve(host, planned(facts()), key) as url,
        ):
            (tmp_path / "got.iso").write_bytes(requests.get(url, timeout=20, verify=False).content)
        assert standin.read_as_ubuntu_installer(tmp_path / "got.iso").host_key_public == key.public
        assert wait_until(lambda: not sshd.listens(int(url.split(":")[2].split("/")[0])), 10, 0.05)
