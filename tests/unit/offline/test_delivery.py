"""Which hosts get the bundle, what its service serves, and what happens to a host's own apt sources."""

import contextlib
import hashlib
import json
import threading
from pathlib import Path

import pytest
import requests

from bootstrap.errors import Refused
from bootstrap.host.bundle import bundle_copy, bundle_service
from bootstrap.host.bundle.bundle_service import LOCAL_URL
from bootstrap.host.packages import apt_sources, offline_sources
from bootstrap.host.shell import HostError
from bootstrap.inventory import offline_settings
from bootstrap.offline.plan import deliveries
from bootstrap.offline.plan.systems import System
from bootstrap.state.survey import Survey
from bootstrap.upgrade.plan.options import UpgradeOptions
from bootstrap.upgrade.plan.planner import make_upgrade_plan
from tests.unit.builders import Site

SMALL, LARGE = b"a chart", bytes(range(256)) * 10_000


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def due(site, limit=None, bundle="first"):
    survey = site.survey(limit)
    return {
        each.host.name: each for each in deliveries.with_bundle(survey, survey.inventory.selected, bundle, "")
    }


@pytest.fixture
def site():
    site = Site().built()
    for name, delivery in due(site).items():
        site.probes[name]["receipts"]["offline_bundle"] = {
            "digest": delivery.stamp,
            "drift": [],
            "stopped": [],
        }
    return site


def test_only_a_wiped_or_edited_host_gets_the_same_bundle_again(site):
    assert not due(site)

    site.wipe("cp2")
    site.probes["w1"]["receipts"]["offline_bundle"]["stopped"] = ["bootstrap-bundle.service"]

    found = due(site)
    assert {name: each.change for name, each in found.items()} == {
        "cp2": "offline_bundle: keep a copy, and download from it",
        "w1": "offline_bundle: start bootstrap-bundle.service",
    }
    assert (found["cp2"].setup["address"], found["w1"].setup["address"]) == ("192.0.2.12", "")
    assert found["cp2"].setup["servers"] == ["192.0.2.11:5580", "192.0.2.13:5580"]


def test_a_new_bundle_reaches_every_reachable_control_plane_whatever_the_limit(site):
    site.lose("cp3")

    assert set(due(site, ["w1"], "second")) == {"cp1", "cp2", "w1"}


def test_without_the_setting_the_control_planes_keep_the_bundle_until_no_other_host_uses_it(site):
    def leaving(limit=None):
        survey = site.survey(limit)
        return {each.host.name for each in deliveries.without_bundle(survey, survey.inventory.selected)}

    assert leaving(["cp1", "w1"]) == {"w1"}
    assert leaving() == set(site.hosts)
    assert not deliveries.without_bundle(Site().built().survey(), site.hosts)


def test_kubernetes_is_upgraded_only_once_every_containerd_pulls_from_the_bundle():
    def upgrade(site):
        survey = site.survey()
        ahead = Survey(survey.inventory, survey.observation, "1.34.3")
        return make_upgrade_plan(ahead, site.plan_from(ahead, for_rollout="upgrade"), UpgradeOptions())

    offline = {"offline_bundle": "/bundle", "registry_mirrors": [{"registry": "_default", "url": LOCAL_URL}]}
    online, ready = (Site(kubernetes_version="1.33.4", **settings).built() for settings in ({}, offline))
    for site in (online, ready):
        site.set(kubernetes_version="1.34.3", **offline)
        for probe in site.probes.values():
            probe["receipts"]["offline_bundle"] = {"digest": "", "inputs": {}, "drift": [], "stopped": []}

    with pytest.raises(Refused, match="not set up for the offline bundle"):
        upgrade(online)
    assert upgrade(ready).upgrades_kubernetes


def test_a_rollback_keeps_the_urls_that_work_now():
    online = Site().survey().inventory
    offline = offline_settings.redirected(online, Path("/bundle")).settings

    assert offline_settings.for_rollback(offline, online.settings)["nvidia_apt_repository"].startswith(
        LOCAL_URL
    )
    assert offline_settings.for_rollback(online.settings, offline)["registry_mirrors"] == []
    assert not offline_settings.for_rollback(
        online.settings, {**online.settings, "helm_repository": "https://old"}
    )


def test_the_hosts_own_sources_are_disabled_and_come_back_unchanged(tmp_path):
    own = {
        "sources.list": "deb http://deb.example.test/debian trixie main\n",
        "sources.list.d/vendor.sources": "Types: deb\nURIs: http://vendor.example.test\nSuites: ./\n",
        "sources.list.d/inside.list": "deb http://inside.example.test ./\n",
    }
    (tmp_path / "sources.list.d").mkdir()
    for name, text in own.items():
        (tmp_path / name).write_text(text)
    added_by_a_role = tmp_path / "sources.list.d/bootstrap-nvidia.sources"
    added_by_a_role.write_text("Types: deb\nURIs: https://nvidia.example.test\nSuites: /\n")

    for kept in ([], ["inside.list"]):
        offline_sources.switch_on(LOCAL_URL, System.named("debian13-amd64").archives, kept, tmp_path)

    in_use = {entry.uri for entry in apt_sources.entries(tmp_path)}
    assert in_use == {
        "http://inside.example.test",
        f"{LOCAL_URL}/os/debian",
        f"{LOCAL_URL}/os/debian-security",
    }
    added_by_a_role.write_text(f"Types: deb\nURIs: {LOCAL_URL}/mirrors/nvidia\nSuites: /\n")
    offline_sources.switch_off(LOCAL_URL, tmp_path)
    assert {str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.rglob("*") if p.is_file()} == own


def test_a_copy_takes_only_whole_files(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle_service, "FOLDER", tmp_path)
    digest = sha256(b"abcdef")

    bundle_copy.receive([(digest, 0, "YWJj", False)])
    assert bundle_copy.lacking([digest]) == [digest]
    with pytest.raises(HostError, match="arrived damaged"):
        bundle_copy.receive([(digest, 3, "YWJj", True)])
    bundle_copy.receive([(digest, 0, "YWJj", False), (digest, 3, "ZGVm", True)])

    assert bundle_copy.lacking([digest]) == []


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Yields a function that starts a service, and returns its address. `copy` changes each file in its copy."""
    monkeypatch.setattr(bundle_service, "DAMAGE_MARKER", tmp_path / "marker")

    def start(name, copy=None, servers=(), serves_names=False):
        (blobs := tmp_path / name / "blobs").mkdir(parents=True)
        for content in (SMALL, LARGE) if copy else ():
            (blobs / sha256(content)).write_bytes(copy(content))
        index = {
            "files": {"charts/a+b.tgz": sha256(SMALL), "large": sha256(LARGE)},
            "images": {"images.test/team/tool:1": sha256(SMALL)},
            "media_types": {sha256(SMALL): "application/example"},
            "sizes": {sha256(each): len(each) for each in (SMALL, LARGE)},
            "servers": list(servers),
        }
        (tmp_path / name / "index.json").write_text(json.dumps(index))
        library = bundle_service.library_in(tmp_path / name)
        server = stack.enter_context(bundle_service.Server(("127.0.0.1", 0), library, serves_names))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return f"127.0.0.1:{server.server_address[1]}"

    with contextlib.ExitStack() as stack:
        yield start


def altered(content):
    return content[:-1] + b"?"


def test_a_control_plane_serves_other_hosts_by_digest_only(serve):
    url = f"http://{serve('cp1', bytes)}"

    assert requests.get(f"{url}/blobs/{sha256(SMALL)}").content == SMALL
    for path in (
        "large",
        "v2/",
        "v2/team/tool/manifests/1?ns=images.test",
        "blobs/",
        "blobs/..%2Findex.json",
    ):
        assert requests.get(f"{url}/{path}").status_code == 404
    assert requests.put(f"{url}/blobs/{sha256(SMALL)}").status_code == 501


def test_a_host_resolves_names_and_tags_itself(serve):
    url = f"http://{serve('w1', servers=[serve('cp1', bytes)], serves_names=True)}"

    assert requests.get(f"{url}/charts//a%2bb.tgz").content == SMALL
    found = requests.get(f"{url}/v2/team/tool/manifests/1?ns=images.test")
    assert (found.content, found.headers["Content-Type"]) == (SMALL, "application/example")
    assert requests.get(f"{url}/v2/team/tool/manifests/1?ns=other.test").status_code == 404


def test_a_damaged_copy_is_never_passed_on_and_another_copy_is_used(serve, tmp_path):
    alone = f"http://{serve('cp1', altered, serves_names=True)}"
    assert requests.get(f"{alone}/charts/a+b.tgz").status_code == 503
    assert (tmp_path / "marker").exists()

    url = f"http://{serve('cp2', altered, [serve('cp3', bytes)], serves_names=True)}"
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        requests.get(f"{url}/large")
    assert requests.get(f"{url}/large").content == LARGE
