"""A GPU cluster is built, upgraded and reimaged from a bundle, while the lab's mirrors are off."""

import pytest

from tests.lab.bundles import gather, go_offline
from tests.lab.driver import IMAGE, eventually, pod, results
from tests.lab.workloads import advertised_gpus, assert_serves_on

LAB_OPTIONS = ("--control-plane", 3, "--workers", 1, "--gpus", 8)
OLD, NEW = "580.178.04", "595.91.07"
SOURCES = "cat /etc/apt/sources.list"
# The scheduler's kubeconfig names the API server on its own host, and not the cluster's shared address.
OWN_API_IS_READY = (
    "kubectl --kubeconfig /etc/kubernetes/scheduler.conf --request-timeout=3s get --raw /readyz"
)


@pytest.fixture(scope="module")
def bare_lab(shared_lab):
    go_offline(shared_lab)
    return shared_lab


@pytest.fixture(scope="module")
def lab(bare_lab):
    bare_lab.run("cluster")
    return bare_lab


def test_a_damaged_bundle_is_refused_with_nothing_changed(bare_lab):
    before = [bare_lab.contents(host) for host in ("cp1", "w1")]
    package = next(bare_lab.folder.glob(f"bundle/mirrors/**/libcuda1_{OLD}*.deb"))
    content = package.read_bytes()
    package.write_bytes(content[::-1])
    try:
        refused = bare_lab.run("cluster", expect=2)
    finally:
        package.write_bytes(content)

    assert f"{package.name} has other content" in refused["error"]
    assert [bare_lab.contents(host) for host in ("cp1", "w1")] == before


def test_a_cluster_is_built(lab):
    assert lab.ready_nodes() == {"cp1", "cp2", "cp3", "w1"}
    assert_serves_on(lab, "w1", OLD)
    lab.run("plan", "--exit-code")


def test_a_driver_from_a_second_bundle_is_rolled_back_and_then_rolled_out(lab):
    lab.set(nvidia_driver_version=NEW)
    assert "lacks the packages of nvidia_driver" in lab.run("upgrade", "--yes", expect=2)["error"]
    second = gather(lab)
    assert second["new_bytes"] < second["total_bytes"] / 10

    lab.lab("fault", "w1", f"driver-fails={NEW}")
    failed = lab.run("upgrade", "--yes", expect=1)
    lab.lab("fault", "w1", "none")
    assert "does not load" in failed["hosts"]["w1"]["error"]
    assert_serves_on(lab, "w1", OLD)

    assert results(lab.run("upgrade", "--yes"))["w1"] == "changed"
    assert_serves_on(lab, "w1", NEW)


def test_reimaged_hosts_rejoin_and_a_pod_gets_its_image_from_the_reimaged_control_plane(lab):
    assert results(lab.run("reimage", "--limit", "cp1,w1", "--yes")) == {"cp1": "changed", "w1": "changed"}
    eventually(lambda: advertised_gpus(lab, "w1") == 8)
    assert IMAGE not in lab.sh("w1", "ctr -n k8s.io images ls -q")

    # Only cp1's copy is left, and no bootstrap command runs.
    lab.sh("cp3", "systemctl stop bootstrap-bundle")
    lab.lab("stop", "cp2")
    try:
        eventually(lambda: lab.create(pod("late", nodeName="w1")) or True)
        eventually(lambda: lab.get("pod late")["status"]["phase"] == "Running", timeout=180)
    finally:
        lab.lab("start", "cp2")


def test_without_the_setting_the_hosts_use_their_own_sources_again(lab):
    # cp2 has just been started. Its Node may still say Ready from before the stop, so its own API server is asked.
    eventually(lambda: lab.sh("cp2", OWN_API_IS_READY), timeout=180)
    eventually(lambda: len(lab.ready_nodes()) == 4, timeout=180)
    lab.lab("mirrors", "on")
    lab.set(offline_bundle=None)

    lab.run("cluster")

    for host in ("cp1", "w1"):
        assert "mirror.lab" in lab.sh(host, SOURCES)
        lab.sh(host, "test ! -e /var/lib/bootstrap-bundle/blobs; apt-get update --error-on=any")
