"""Which nodes the load checks compare with each other when there is no inventory."""

import pytest

from bootstrap.health.checks.verdict import CLUSTER
from bootstrap.load.checks.record import POD_MTU, Record
from bootstrap.validate.evidence_folder import Evidence
from tests.unit.load.outputs import files
from tests.unit.validate.server import flaws
from tests.unit.validate.standin_api import GKE, StandinApi
from tests.unit.validate.test_cluster_checks import seen


def measured(**mtus):
    return [Evidence(host, files(Record(POD_MTU, output=f"mtu {mtu}\n"))) for host, mtu in mtus.items()]


@pytest.mark.parametrize(
    "label", ["bootstrap/pool", "cloud.google.com/gke-nodepool", "cloud.google.com/gke-accelerator"]
)
def test_a_node_is_compared_only_with_nodes_of_its_pool_and_gpu_model(label):
    api = StandinApi()
    api.add_node("w4", labels={**GKE, label: "other"})
    api.add_pod("monitoring/exporter-w4", "app=nvidia-dcgm-exporter", node="w4")
    api.scraped.append("w4")
    assert flaws(seen(api), *measured(w1=9000, w2=9000, w3=9000, w4=1500)) == []
    assert flaws(seen(api), *measured(w1=9000, w2=1500, w3=9000, w4=1500)) == ["fail w2 load.pod_mtu"]


@pytest.mark.parametrize("cluster", [[], [Evidence(CLUSTER, {"cluster.json": "{"})]])
def test_without_the_nodes_labels_all_hosts_are_peers(cluster):
    assert "fail w2 load.pod_mtu" in flaws(*cluster, *measured(w1=9000, w2=1500, w3=9000))
