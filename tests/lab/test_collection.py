"""The collection, installed from its archive and run by plain `ansible-playbook`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.driver import SECRET_SHAPES, eventually, pod, results

pytestmark = pytest.mark.in_order

LAB_OPTIONS = ("--control-plane", 2, "--workers", 1, "--gpus", 1, "--gpu-model", "l4")
HOSTS = ("cp1", "cp2", "w1")
BUILD = Path(__file__).parents[2] / "scripts/build_collection.py"


def call(lab, *command, expect=0):
    """Runs the command outside the checkout, so that Ansible can find only the installed collection."""
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_HOME": str(lab.folder / "ansible"),
        "ANSIBLE_PIPELINING": "True",
    }
    done = subprocess.run(
        command, cwd=lab.folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == expect, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stdout


def build(lab, *arguments, **options):
    return call(
        lab, "ansible-playbook", "-v", "-i", lab.inventory, "bootstrap.cluster.build", *arguments, **options
    )


def with_collection(lab):
    call(lab, sys.executable, BUILD, "dist")
    call(lab, "ansible-galaxy", "collection", "install", *lab.folder.glob("dist/*.tar.gz"))
    lab.set(time_sync="False")
    return lab


@pytest.fixture(scope="module")
def lab(shared_lab):
    return with_collection(shared_lab)


def test_nothing_joins_if_the_first_control_plane_fails(new_lab):
    lab = with_collection(new_lab("--control-plane", 1, "--workers", 1))
    lab.sh("cp1", """echo 'DPkg::Pre-Invoke {"false";};' >/etc/apt/apt.conf.d/99fault""")

    output = build(lab, expect=2)

    assert "cp1 was to start the cluster, and has failed" in output
    assert "Get credentials" not in output


def test_no_cluster_is_started_without_a_look_at_every_host(lab):
    before = [lab.contents(host) for host in HOSTS]

    assert "Leave out --limit" in build(lab, "--limit", "control_plane", expect=2)

    assert [lab.contents(host) for host in HOSTS] == before


def test_bare_hosts_become_a_cluster(lab):
    output = build(lab)

    eventually(lambda: lab.ready_nodes() == set(HOSTS))
    assert lab.etcd_members() == ["cp1", "cp2"]
    assert lab.sh("w1", "nvidia-smi --query-gpu=driver_version --format=csv,noheader") == "580.178.04"
    lab.serve("web", node="w1")
    lab.create(pod("client", nodeName="cp2"))
    assert eventually(lambda: lab.fetch("client", "web")) == "web"
    assert lab.sh("cp1", "kubeadm token list") == ""
    assert not SECRET_SHAPES.findall(output)


def test_a_rerun_leaves_members_alone_even_with_a_new_driver(lab):
    before = [lab.running(host) for host in HOSTS]

    output = build(lab, "-e", "nvidia_driver_version=595.91.07")

    assert re.findall(r"changed=(\d+)", output) == ["0"] * len(HOSTS)
    assert [lab.running(host) for host in HOSTS] == before


def test_the_command_takes_over_with_nothing_pending(lab):
    hosts = lab.run("cluster")["hosts"]

    assert [host["pending"] for host in hosts.values()] == [[]] * len(HOSTS)
    assert set(results(lab.run("cluster")).values()) == {"unchanged"}
    assert lab.fetch("client", "web") == "web"


@pytest.mark.parametrize("joining", [["w2"], ["w2", "w3"]], ids=["alone", "beside_another"])
def test_a_failed_join_leaves_no_token_and_spoils_no_other(lab, joining):
    lab.lab("up", "--workers", 1 + len(joining))
    standin = '#!/bin/sh\n[ "$1" != join ] && exec /usr/bin/kubeadm "$@"\n'
    lab.sh("w2", "cd /usr/local/bin; cat >kubeadm; chmod +x kubeadm", stdin=standin)

    assert "Revoke the credentials" in build(lab, expect=2)

    assert lab.sh("cp1", "kubeadm token list") == ""
    eventually(lambda: lab.ready_nodes() == {*HOSTS, *joining} - {"w2"})
