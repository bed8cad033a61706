"""Rollouts of containerd's configuration, the toolkit and RoCE settings, in one drain."""

import pytest

from tests.lab.driver import results
from tests.lab.workloads import advertised_gpus, is_cordoned

pytestmark = pytest.mark.in_order

LAB_OPTIONS = ("--control-plane", 1, "--workers", 1, "--gpus", 1, "--gpu-model", "l4", "--fabric", "roce")
MTU = "cat /sys/class/net/rail0/mtu"
LINE_SIZE = "containerd config dump | awk '/max_container_log_line_size/ {print $3}'"
TOOLKIT = "dpkg-query -W -f '${Version}' nvidia-container-toolkit"
OLD, NEW = ["9000", "16384", "1.20.1-1"], ["4200", "32768", "1.19.1-1"]


@pytest.fixture(scope="module")
def lab(shared_lab):
    shared_lab.set(api_vip=None)
    shared_lab.run("cluster")
    options = shared_lab.setting("containerd_cri_options")
    shared_lab.set(
        roce_mtu=4200,
        containerd_cri_options=options.replace("{", "{'max_container_log_line_size': 32768, ", 1),
        nvidia_toolkit_version="1.19.1",
    )
    return shared_lab


def assert_serves_with(lab, values):
    assert lab.sh("w1", f"{MTU}; {LINE_SIZE}; {TOOLKIT}").split() == values
    assert advertised_gpus(lab, "w1") == 1
    assert not is_cordoned(lab, "w1")


def test_cluster_holds_them_all_back(lab):
    pending = lab.run("cluster")["hosts"]["w1"]["pending"]

    assert [change.partition(":")[0] for change in pending] == ["containerd", "roce", "nvidia_toolkit"]
    assert_serves_with(lab, OLD)


def test_the_sites_own_gate_has_the_whole_drain_rolled_back(lab):
    lab.set(upgrade_gate_command=f"test $({MTU}) = 9000")

    done = lab.run("upgrade", "--yes", "--limit", "w1", expect=1)

    assert "upgrade_gate_command exited with 1" in done["hosts"]["w1"]["error"]
    assert "was rolled back" in done["hosts"]["w1"]["error"]
    assert_serves_with(lab, OLD)


def test_a_runtime_that_starts_no_pod_is_rolled_back(lab):
    options = lab.setting("containerd_cri_options")
    broken = "{'containerd': {'runtimes': {'runc': {'options': {'BinaryName': '/bin/false'}}}}, "
    lab.set(upgrade_gate_command=None, containerd_cri_options=options.replace("{", broken, 1))

    error = lab.run("upgrade", "--yes", "--limit", "w1", "--only", "runtime", expect=1)["hosts"]["w1"][
        "error"
    ]

    lab.set(containerd_cri_options=options)
    assert "A test pod does not start on it" in error and "was rolled back" in error
    assert_serves_with(lab, OLD)


def test_only_narrows_a_rollout_and_the_rest_stays_pending(lab):
    assert lab.run("upgrade", "--yes", "--only", "rdma")["hosts"]["w1"]["pending"]
    assert_serves_with(lab, [NEW[0], *OLD[1:]])

    assert results(lab.run("upgrade", "--yes")) == {"cp1": "changed", "w1": "changed"}
    assert_serves_with(lab, NEW)
    lab.run("plan", "--exit-code")
