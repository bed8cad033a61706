"""Tests a cluster that is built in virtual machines from the inventory that `bootstrap init` writes.

The tests cover what needs a real kernel: cgroup v2 with containerd 2.x, power cuts, and a kernel upgrade.
"""

import re

import pytest

from tests.lab.driver import eventually, results
from tests.lab.workloads import deployment, is_cordoned
from tests.slow.guest import BOOT_ID, Guest, vm_lab

pytestmark = pytest.mark.in_order

HOSTS = ("cp1", "w1")
LOGIN = ("ansible_user", "ansible_ssh_private_key_file", "ansible_ssh_common_args")
MIRRORS = (
    *("kubernetes_apt_repository", "kubernetes_apt_key_fingerprints"),
    *("containerd_archive_repository", "registry_mirrors"),
)
# The version settings that are copied from the lab's inventory. kubeadm_patches is among them because it sets etcd's
# version and, under emulation, longer leader election leases and ECDSA keys.
VERSIONS = ("kubernetes_version", "containerd_version", "containerd_archive_sha256", "kubeadm_patches")
PATIENCE = 900


def write_inventory(lab):
    """Writes the test's inventory: the file from `bootstrap init`, with the lab's hosts, mirrors and versions.

    The worker starts on containerd 1.7, so that a test can upgrade it to a newer version.
    """
    offered = lab.inventory.read_text()
    settings = {name: lab.setting(name) for name in (*LOGIN, *MIRRORS, *VERSIONS)}
    if "\ntimeout_factor=" in offered:
        settings["timeout_factor"] = lab.setting("timeout_factor")
    old, checksum = re.search(r"(1\.7\.\d+) has the checksum (\w+)", offered).groups()

    lab.cli("init", lab.folder / "site")
    lab.inventory = lab.folder / "site/inventory.ini"
    text = re.sub(r"^(cp2|cp3|w2) .*\n", "", lab.inventory.read_text(), flags=re.MULTILINE)
    for host in HOSTS:
        text = re.sub(
            rf"^{host} .*", f"{host} ansible_host={Guest(lab, host).address}", text, flags=re.MULTILINE
        )
    lab.inventory.write_text(text)
    lab.set(api_vip=None, cni="bridge", **settings)
    set_on_worker(lab, containerd_version=old, containerd_archive_sha256=checksum)


def set_on_worker(lab, **settings):
    """Overwrites the worker's host_vars file with `settings`."""
    file = lab.inventory.parent / "host_vars/w1.yml"
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{name}: '{value}'\n" for name, value in settings.items()))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with vm_lab(tmp_path_factory.mktemp("vms"), workers=1) as lab:
        write_inventory(lab)
        yield lab


@pytest.fixture(scope="module")
def kernels(lab):
    """Returns the installed kernel's release, and the release to upgrade to.

    The second is Debian's cloud build of the same version, chosen because it is a small download.
    """
    installed = lab.sh("cp1", "uname -r")
    return installed, installed.replace("-amd64", "-cloud-amd64")


def running_versions(lab, host):
    """Returns the host's kernel and containerd versions, as its kubelet reports them."""
    info = lab.get(f"node {host}")["status"]["nodeInfo"]
    return info["kernelVersion"], re.search(r"\d+\.\d+\.\d+", info["containerRuntimeVersion"])[0]


def assert_pods_reach_each_other(lab):
    """Asserts that the pods `near` and `far` can each fetch from the other by its Service's name."""
    assert eventually(lambda: lab.fetch("near", "far"), PATIENCE, every=5) == "far"
    assert eventually(lambda: lab.fetch("deployment/far", "near"), PATIENCE, every=5) == "near"


def test_the_cluster_runs_on_cgroup_v2_and_containerd_2(lab):
    assert results(lab.run("cluster", "--yes")) == dict.fromkeys(HOSTS, "changed")

    assert lab.ready_nodes() == set(HOSTS)
    assert running_versions(lab, "cp1")[1].startswith("2.")
    for host in HOSTS:
        assert lab.sh(host, "stat -f -c %T /sys/fs/cgroup; swapon --noheadings") == "cgroup2fs"


def test_pods_on_the_two_nodes_reach_each_other_by_name(lab):
    # Until the power cut below, the kernel writes nothing to disk unasked. The cut then finds these pods' files as it
    # would in the first seconds after their start, however slow this machine is.
    for host in HOSTS:
        lab.sh(host, "sync; sysctl vm.dirty_writeback_centisecs=0 vm.dirty_expire_centisecs=360000")
    lab.serve("near", node="cp1")
    script = "echo far >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"
    service = {"selector": {"app": "far"}, "ports": [{"port": 80, "targetPort": 8080}]}
    lab.create(
        deployment("far", 1, script, nodeSelector={"kubernetes.io/hostname": "w1"}),
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "far"}, "spec": service},
    )

    assert_pods_reach_each_other(lab)


def test_a_rerun_changes_nothing(lab):
    services = "systemctl show -p InvocationID containerd kubelet"
    before = [lab.sh(host, services) for host in HOSTS]

    assert results(lab.run("cluster", "--yes")) == dict.fromkeys(HOSTS, "unchanged")
    assert [lab.sh(host, services) for host in HOSTS] == before


def test_a_power_cut_of_both_loses_nothing(lab):
    boots = [lab.sh(host, BOOT_ID) for host in HOSTS]
    lab.kubectl("create configmap last-write --from-literal=said=just-before")
    for host in HOSTS:
        lab.lab("stop", host, "--cut-power")
    for host in HOSTS:
        lab.lab("start", host)

    assert not {lab.sh(host, BOOT_ID) for host in HOSTS} & set(boots)
    assert eventually(lambda: lab.get("configmap last-write"), PATIENCE, every=5)["data"] == {
        "said": "just-before"
    }
    assert_pods_reach_each_other(lab)
    assert results(lab.run("cluster", "--yes")) == dict.fromkeys(HOSTS, "unchanged")


def test_a_kernel_that_fails_its_gate_is_rolled_back_with_containerd(lab, kernels):
    old, new = kernels
    before = running_versions(lab, "w1")
    gate = f"uname -r | tee -a /var/log/gated-kernels | grep -qxF {old}"
    set_on_worker(lab, os_kernel=new, upgrade_gate_command=gate)

    error = lab.run("upgrade", "--yes", expect=1)["hosts"]["w1"]["error"]

    assert "upgrade_gate_command exited with 1" in error and "was rolled back" in error
    assert lab.sh("w1", "uniq /var/log/gated-kernels").split() == [new, old]
    assert running_versions(lab, "w1") == before
    assert not is_cordoned(lab, "w1")
    assert_pods_reach_each_other(lab)


def test_a_new_kernel_and_a_new_containerd_roll_out(lab, kernels):
    _, new = kernels
    set_on_worker(lab, os_kernel=new)

    assert results(lab.run("upgrade", "--yes"))["w1"] == "changed"

    assert running_versions(lab, "w1") == (new, lab.setting("containerd_version"))
    assert not is_cordoned(lab, "w1")
    assert_pods_reach_each_other(lab)
    lab.run("plan", "--exit-code")
