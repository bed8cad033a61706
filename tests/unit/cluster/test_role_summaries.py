"""A plan says what a role will do on a host where it has never run."""

import pytest

from bootstrap.cluster.plan.role_summaries import summary
from bootstrap.cluster.plan.role_work import ROLES
from bootstrap.observation import RoleEffect
from tests.unit.builders import HARMLESS, Site


def test_a_new_nodes_plan_names_the_work_and_the_versions():
    changes = Site(1, 0, containerd_version="2.3.7").plan().hosts["cp1"].changes

    assert "containerd: install and configure containerd 2.3.7" in changes
    assert "kubernetes_packages: install kubeadm, kubectl and the kubelet 1.34.3" in changes
    assert "api_endpoint: serve the API at 192.0.2.10:8443 with HAProxy and keepalived" in changes


@pytest.mark.parametrize("role", ROLES)
def test_every_role_has_a_summary(role):
    variables = Site(1, 0).plan().hosts["cp1"].variables
    given = {"os_packages": {"jq": ""}, "local_disks": ["/dev/disk/by-id/a"]}

    assert len(summary(role, {**variables, **given}).split()) > 1


def test_the_disks_that_would_be_formatted_are_named():
    disks = {"local_disks": ["/dev/disk/by-id/a"], "ceph_disks": []}

    assert summary("storage_disks", disks) == "format /dev/disk/by-id/a if empty, and mount under /mnt/local"


@pytest.mark.parametrize(
    ("rehearsal", "said"), [(RoleEffect(), "record what is already in place"), (HARMLESS, "Write a file")]
)
def test_an_adopted_node_is_not_said_to_get_what_it_has(rehearsal, said):
    site = Site(1, 1).built()
    site.probes["w1"]["membership"]["record"] = None
    site.probes["w1"]["receipts"] = {}

    roles = site.plan(adopt=True, rehearsal=rehearsal).hosts["w1"].roles

    assert (roles["containerd"], roles["node_join"]) == ([said], ["record what is already in place"])
