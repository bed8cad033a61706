"""Plans and installs add-ons with real Helm, against a real API server."""

import base64
import dataclasses
import functools
import http.server
import json
import threading
from types import SimpleNamespace

import pytest

from bootstrap.addons.installer import Installer
from bootstrap.errors import Failed, Problem
from bootstrap.host.addons import addon_records, addon_view, helm
from bootstrap.host.api import kube
from bootstrap.host.shell import HostError
from bootstrap.lab.artifacts import conda
from bootstrap.lab.artifacts.helm import charts
from bootstrap.outcome import Outcome
from tests.tools.addons.api_server import api_server
from tests.unit.addons.sites import gpu_site
from tests.unit.builders import Site

PLUGIN = "nvidia-device-plugin"
PASSWORD = "p%40ss-of-the-mirror"
CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
MERGE = "application/merge-patch+json"


class Repository(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss-of-the-mirror").decode():
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module", autouse=True)
def mirror(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    handler = functools.partial(Repository, directory=charts(print))
    with (
        pytest.MonkeyPatch.context() as patch,
        api_server(folder, patch),
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
    ):
        patch.setattr(helm, "PROGRAM", conda.helm(print))
        patch.setattr(helm, "WORK", folder / "helm")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://me:{PASSWORD}@127.0.0.1:{server.server_port}"
        server.shutdown()


def call(function, *arguments):
    """Calls a function of `bootstrap.host` locally, the way that an SSH session would call it on a host.

    The arguments and the result pass through JSON, and a HostError becomes Failed.
    """
    try:
        return json.loads(json.dumps(function(*json.loads(json.dumps(arguments)))))
    except HostError as error:
        raise Failed(Problem(str(error), hosts=("cp1",))) from None


def plan(site, name, **options):
    site.view["addons"] = call(addon_view.view)
    return site.plan(addons=True, **options).addons.get(name)


def install(site, name, wait=True, **options):
    def wait_until(condition, *_):
        assert condition()

    quiet = SimpleNamespace(write=lambda *_: None, step=lambda *_: None, idle=lambda _: None, scrub=str)
    run = SimpleNamespace(
        inventory=site.survey().inventory,
        journal=quiet,
        progress=quiet,
        fleet=SimpleNamespace(call=lambda host, timeout, *rest: call(*rest)),
        check_running=lambda: None,
        wait_until=wait_until,
    )
    outcome, its = Outcome({}), plan(site, name, **options)
    installer = Installer(run, SimpleNamespace(call=call), [site.hosts["cp1"]], outcome)
    installer.converge({name: its}) if wait else installer.start(its)
    return dataclasses.replace(outcome.addons[name], disturbs=outcome.warnings)


def test_an_object_of_someone_elses_is_left_alone_until_it_is_gone():
    site = Site().built()
    kube.expect("POST", CLASSES, {"metadata": {"name": "gpu-high-priority"}, "value": 7})

    done = install(site, "priority-classes")

    assert done.changes == ["create PriorityClass gpu-low-priority"]
    assert "gpu-high-priority" in done.disturbs[0]
    assert kube.expect("GET", f"{CLASSES}/gpu-high-priority")["value"] == 7
    assert plan(site, "priority-classes").changes == []
    kube.delete(f"{CLASSES}/gpu-high-priority")
    install(site, "priority-classes")
    assert kube.expect("GET", f"{CLASSES}/gpu-high-priority")["value"] == 1000000


def test_an_object_that_cannot_be_edited_is_replaced():
    site = Site(addon_values={"priority-classes": {"low": -5}}).built()

    assert install(site, "priority-classes").error is None
    assert kube.expect("GET", f"{CLASSES}/gpu-low-priority")["value"] == -5


def test_teams_are_mended_and_outlive_the_inventory():
    team = {"name": "vision", "gpus": 2, "cpu": "8", "pod_security": "baseline"}
    site = Site(teams=[team, {"name": "free", "pod_security": "privileged"}]).built()
    space = "/api/v1/namespaces/vision"
    assert install(site, "teams").error is None
    assert plan(site, "teams").changes == []

    kube.expect("PATCH", space, {"metadata": {"labels": {"theirs": "yes"}}}, MERGE)
    assert plan(site, "teams").changes == []
    kube.expect("PATCH", space, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}}, MERGE)
    kube.expect("PATCH", f"{space}/resourcequotas/team", {"spec": {"hard": {"requests.cpu": "99"}}}, MERGE)
    assert install(site, "teams").changes == ["fix Namespace vision, ResourceQuota vision/team"]
    assert kube.expect("GET", f"{space}/resourcequotas/team")["spec"]["hard"]["requests.cpu"] == "8"
    assert plan(site, "teams").changes == []

    site.set(teams=[])
    install(site, "teams")
    assert kube.expect("GET", space)["status"]["phase"] == "Active"
    assert (
        kube.request("GET", "/apis/rbac.authorization.k8s.io/v1/namespaces/vision/rolebindings/team")[0]
        == 404
    )
    assert plan(site, "teams") is None


def test_a_mirror_that_refuses_is_named_without_the_login(mirror):
    site = gpu_site(addon_chart_mirror=mirror.replace("ss-of", "wrong")).built()

    error = install(site, PLUGIN, wait=False).error

    assert "401" in error and "wrong" not in error
    assert addon_view.releases() == {}


def test_what_helm_says_of_a_value_is_masked(mirror):
    values = {PLUGIN: {"resources": {"limits": {"cpu": 1}}, "updateStrategy": {"type": "hunter2-hunter2"}}}
    site = gpu_site(addon_chart_mirror=mirror, addon_values=values).built()

    error = install(site, PLUGIN, wait=False).error

    assert "updateStrategy" in error and "hunter2" not in error
    assert not helm.WORK.exists()


@pytest.mark.parametrize("status", ["failed", "pending-install", "pending-upgrade", "uninstalling"])
def test_a_release_is_recovered(mirror, status):
    site = gpu_site(addon_chart_mirror=mirror).built()
    revision = addon_view.releases()[f"{PLUGIN}/{PLUGIN}"]["revision"]
    secret = f"/api/v1/namespaces/{PLUGIN}/secrets/sh.helm.release.v1.{PLUGIN}.v{revision}"
    kube.expect("PATCH", secret, {"metadata": {"labels": {"status": status}}}, MERGE)

    done = install(site, PLUGIN, wait=False)

    assert (done.error, done.changes[-1]) == (None, f"recover its release, which was left {status}")
    assert plan(site, PLUGIN).changes == ["wait for it to be ready"]


def test_the_plugin_is_told_to_ignore_harmless_xids_and_keeps_that_after_a_failed_upgrade(mirror):
    site = gpu_site(addon_chart_mirror=mirror).built()
    record = addon_records.load()[PLUGIN]
    addon_records.save(PLUGIN, {**record, "ready": True})
    site.set(addon_values={PLUGIN: {"updateStrategy": {"type": "unknown"}}})

    assert "It was rolled back" in install(site, PLUGIN, wait=False).error

    assert addon_view.releases()[f"{PLUGIN}/{PLUGIN}"]["status"] == "deployed"
    daemon_set = kube.expect("GET", f"/apis/apps/v1/namespaces/{PLUGIN}/daemonsets/{PLUGIN}")
    (container,) = daemon_set["spec"]["template"]["spec"]["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    assert "69" in variables["DP_DISABLE_HEALTHCHECKS"].split(",") and "NODE_NAME" in variables


def test_removal_takes_the_release_and_leaves_the_namespace():
    site = gpu_site(gpu_plugin="none").built()

    assert install(site, PLUGIN, remove_addons=(PLUGIN,)).error is None

    view = addon_view.view()
    assert (view["releases"], view["other_daemon_sets"]) == ({}, {})
    assert kube.expect("GET", f"/api/v1/namespaces/{PLUGIN}")["status"]["phase"] == "Active"
