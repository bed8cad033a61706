"""`upgrade` with the GPU Operator's own drivers, on nodes that run MPS."""

from unittest.mock import Mock

import pytest

from bootstrap.errors import Refused
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.upgrade.addon_upgrade import AddonUpgrade
from bootstrap.upgrade.plan.options import UpgradeOptions
from tests.unit.addons.sites import gpu_site, installed

JOB = {
    "namespace": "ml", "name": "serving", "uid": "1", "owner": "ReplicaSet/serving", "job": "ml/serving", "gpus": 1,
    "daemon_set": False, "stays": False, "passes_cordon": False, "ready": True, "terminating": False, "budgets": [],
}  # fmt: skip


@pytest.fixture
def site():
    site = gpu_site(gpu_plugin="operator", gpu_operator_drivers=True, containerd_version="2.3.4")
    site.set("w1", gpu_mps_clients=4)
    return installed(site)


def shown(site, busy):
    survey = site.survey()
    api = Mock(call=lambda _, nodes: {node: [JOB] if node == busy else [] for node in nodes})
    upgrade = AddonUpgrade(
        Mock(inventory=survey.inventory), api, survey, site.plan(addons=True), UpgradeOptions()
    )
    return upgrade.shown(DrainPolicy())["gpu-operator"]


def test_a_change_of_the_plugin_waits_for_the_jobs_on_mps_nodes_alone(site):
    site.set("w2", node_taints=["example.test/pool=a:NoSchedule"])
    with pytest.raises(Refused, match="restarts MPS"):
        shown(site, busy="w1")
    assert "restarts MPS" in shown(site, busy="w2").disturbs[0]


def test_a_new_driver_alone_goes_node_by_node(site):
    site.set(nvidia_driver_version="595.91.07")
    assert shown(site, busy="w1").changes and not shown(site, busy="w1").disturbs
