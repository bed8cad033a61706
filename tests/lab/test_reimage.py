"""Reinstalls by each method, and the ways in which one goes wrong. w3 only hosts the service's caller."""

import json
import shutil

import pytest

from tests.lab.bmc import running_bmcs
from tests.lab.driver import eventually, pod, results
from tests.lab.installer import build_standin_ubuntu, read_as_ubuntu_installer
from tests.lab.workloads import busy_service, is_cordoned

LAB_OPTIONS = ("--control-plane", 3, "--workers", 3)
CONTROL_PLANES = ["cp1", "cp2", "cp3"]
FIVE = [*CONTROL_PLANES, "w1", "w2"]
HOSTS = [*FIVE, "w3"]
PXE = ("-e", "reimage_method=pxe")
CA = "sha256sum </etc/kubernetes/pki/ca.crt"
# A container has no disks.
DISK = {"name": "/dev/sda", "type": "disk", "size": 480 * 10**9, "serial": "LAB-W2", "mountpoints": ["/"]}
STANDIN_LSBLK = f"#!/bin/sh\necho '{json.dumps({'blockdevices': [DISK]})}'\n"


@pytest.fixture(scope="module")
def lab(shared_lab):
    shared_lab.run("cluster")
    shared_lab.kubectl("taint node w3 caller=only:NoSchedule")
    shared_lab.kubectl("taint node w2 set-by=hand:PreferNoSchedule")
    shared_lab.kubectl("label node w1 w2 cp1 set-by=hand")
    return shared_lab


def systems(lab, hosts=HOSTS):
    return {host: lab.sh(host, "cat /etc/machine-id") for host in hosts}


def assert_serves(lab, host):
    assert host in lab.ready_nodes()
    assert not is_cordoned(lab, host)
    assert lab.get(f"node {host}")["metadata"]["labels"]["set-by"] == "hand"
    lab.serve(f"on-{host}", node=host)
    lab.create(pod("client", nodeName="w3"))
    assert eventually(lambda: lab.fetch("client", f"on-{host}")) == f"on-{host}"
    lab.kubectl(f"delete pod on-{host}")


def test_a_local_volume_and_a_wrong_serial_are_refused_before_any_drain(lab):
    before = systems(lab), lab.running("w1"), lab.running("w2")
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["w2"]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/opt/results"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
    }
    lab.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "results"}, "spec": spec}
    )
    of_driver = {**spec, "local": None, "csi": {"driver": "topolvm.io", "volumeHandle": "1"}}
    lab.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "logical"}, "spec": of_driver}
    )

    assert "--limit" in lab.run("reimage", "--yes", expect=2)["error"]
    assert "--yes" in lab.run("reimage", "--limit", "w1", expect=2)["error"]
    assert "!w02" in lab.run("reimage", "--limit", "w1,!w02", "--yes", expect=2)["error"]
    with running_bmcs(lab) as bmcs:
        bmcs.wrong_uuid.add("w1")
        refused = lab.run("reimage", "--limit", "w1,w2", "--yes", *PXE, expect=2)["hosts"]
        unproven = lab.run("reimage", "--limit", "cp1", "--yes", *PXE, expect=2)["hosts"]

    assert "--accept-host-key cp1" in unproven["cp1"]["error"]
    assert bmcs.uuids["w1"] in refused["w1"]["error"]
    assert "results (/opt/results)" in refused["w2"]["error"]
    for error in (refused["w2"]["error"], lab.run("remove", "w2", "--yes", expect=2)["hosts"]["w2"]["error"]):
        assert "logical (topolvm.io)" in error and "--erase-local-volumes" in error
    assert bmcs.actions == []
    assert (systems(lab), lab.running("w1"), lab.running("w2")) == before
    assert not is_cordoned(lab, "w1") and not is_cordoned(lab, "w2")
    lab.kubectl("delete pv results")


def test_an_image_is_booted_through_redfish(lab, tmp_path):
    before, installs = systems(lab), []
    lab.sh("w2", "cat >/usr/local/sbin/lsblk; chmod +x /usr/local/sbin/lsblk", stdin=STANDIN_LSBLK)

    def standin_installer(name, image):
        answers = read_as_ubuntu_installer(image)
        installs.append(answers)
        lab.lab("wipe", name)
        key = "/etc/ssh/ssh_host_ed25519_key"
        lab.sh(name, f"cat >{key}; rm {key}.pub; systemctl restart ssh", stdin=answers.host_key)

    settings = {
        "reimage_method": "image",
        "reimage_image": str(tmp_path / "ubuntu.iso"),
        "reimage_image_sha256": build_standin_ubuntu(tmp_path / "ubuntu.iso"),
        "reimage_serve_address": "127.0.0.1",
    }
    with running_bmcs(lab, standin_installer) as bmcs:
        done = lab.run(
            "reimage", "--limit", "w2", "--yes", "--erase-local-volumes", "-e", json.dumps(settings)
        )

    lab.kubectl("delete pv logical --ignore-not-found")
    assert (results(done), done["warnings"]) == ({"w2": "changed"}, [])
    assert "Erases /dev/sda (LAB-W2" in lab.said[-1]
    assert bmcs.actions == [("w2", "off"), ("w2", "image")]
    (answers,) = installs
    assert (answers.hostname, answers.user, answers.disk) == ("w2", "lab", "lab-w2")
    own_key = lab.sh("w2", "ssh-keygen -y -f /etc/ssh/ssh_host_ed25519_key")
    assert own_key != answers.host_key_public
    for trusted in (
        (lab.dir / "known_hosts").read_text(),
        str(lab.get("-n kube-system cm bootstrap-host-keys")),
    ):
        assert own_key in trusted and answers.host_key_public not in trusted
    assert [host for host, system in systems(lab).items() if system != before[host]] == ["w2"]
    assert_serves(lab, "w2")
    assert [taint["key"] for taint in lab.get("node w2")["spec"]["taints"]] == ["set-by"]
    lab.assert_no_secret_was_shown(bmcs.password, answers.host_key.splitlines()[3])


def test_a_host_that_never_returns_stops_the_rollout_and_a_sigkill_after_the_wipe_does_not(lab):
    before = systems(lab)
    command = ("--limit", "w1,w2", "--yes", *PXE)
    with running_bmcs(lab) as bmcs:
        bmcs.never_returns.add("w1")
        stopped = lab.run("reimage", *command, "-e", "reimage_timeout=5", expect=1)

        assert results(stopped) == {"w1": "failed", "w2": "pending"}
        assert "Its power is on" in stopped["hosts"]["w1"]["error"]
        assert "`bootstrap reimage`" in lab.run("status", expect=None)["hosts"]["w1"]["rollout"]["reason"]
        assert {host for host, _ in bmcs.actions} == {"w1"}

        bmcs.never_returns.clear()
        old_keys = shutil.copy(lab.dir / "known_hosts", lab.folder)
        killed = lab.start("reimage", lab.inventory, *command)
        eventually(lambda: ("w2", "network") in bmcs.actions, 400, 0.2)
        bmcs.settle()
        killed.kill()
        killed.communicate()
        wiped, actions = systems(lab), list(bmcs.actions)

        # As on another machine, which has seen neither new key.
        shutil.copy(old_keys, lab.dir / "known_hosts")
        finished = lab.run("reimage", *command)

    assert results(finished) == {"w1": "unchanged", "w2": "changed"}
    assert (systems(lab), bmcs.actions) == (wiped, actions)
    assert [host for host in HOSTS if wiped[host] != before[host]] == ["w1", "w2"]
    assert_serves(lab, "w1")
    assert_serves(lab, "w2")


def test_all_five_are_reimaged_under_a_running_service(lab):
    before, ca = systems(lab), lab.sh("cp1", CA)
    lab.kubectl("create secret generic kept --from-literal=word=rosebud")

    with busy_service(lab, caller_on="w3"):
        done = lab.run("reimage", "--limit", "all:!w3", "--yes")

    assert results(done) == dict.fromkeys(FIVE, "changed")
    assert [host for host, system in systems(lab).items() if system != before[host]] == FIVE
    assert {lab.sh(host, CA) for host in CONTROL_PLANES} == {ca}
    assert lab.get("secret kept")["data"] == {"word": "cm9zZWJ1ZA=="}
    assert lab.etcd_members() == CONTROL_PLANES
    lab.run("plan", "--exit-code")


def test_with_one_control_plane_down_only_that_one_is_reimaged(lab):
    lab.lab("stop", "cp1")
    before = lab.running("cp2")

    refused = lab.run("reimage", "--limit", "cp2", "--yes", expect=2)

    assert "etcd on cp1 is down" in refused["hosts"]["cp2"]["error"]
    assert lab.running("cp2") == before

    eventually(lambda: "cp1" not in lab.ready_nodes(on="cp2"))
    assert results(lab.run("reimage", "--limit", "cp1", "--yes")) == {"cp1": "changed"}
    assert lab.etcd_members() == CONTROL_PLANES
    assert_serves(lab, "cp1")


def test_a_control_plane_that_was_reinstalled_by_hand_needs_its_key_accepted(lab):
    lab.kubectl("taint node cp1 set-by=hand:PreferNoSchedule")
    lab.lab("wipe", "cp1")
    assert "--accept-host-key cp1" in lab.run("cluster", expect=3)["hosts"]["cp1"]["error"]

    assert results(lab.run("cluster", "--accept-host-key", "cp1"))["cp1"] == "changed"

    assert lab.sh("cp1", CA) == lab.sh("cp2", CA)
    assert lab.etcd_members() == CONTROL_PLANES
    assert lab.ready_nodes() == set(HOSTS)
    node = lab.get("node cp1")
    assert node["metadata"]["labels"]["set-by"] == "hand"
    assert "set-by" in [taint["key"] for taint in node["spec"]["taints"]]
    lab.run("plan", "--exit-code")
