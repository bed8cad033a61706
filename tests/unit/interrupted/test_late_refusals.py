"""A command that has changed something fails, and does not report "Refused, with nothing changed"."""

from unittest.mock import Mock

import pytest

from bootstrap.errors import Failed, Refused
from bootstrap.host.kubernetes import etcd
from bootstrap.offline import delivery
from bootstrap.offline.plan.deliveries import BundleWork
from bootstrap.upgrade import command
from bootstrap.upgrade.addon_upgrade import AddonUpgrade, RestartRefused
from tests.unit.interrupted import commands
from tests.unit.interrupted.mock_cluster import MockCluster, pod


@pytest.fixture
def cluster(monkeypatch):
    """A site chart's change is due. So is a change of the only control plane, which needs an etcd snapshot."""

    def with_chart(*arguments):
        addons = AddonUpgrade(*arguments)
        addons.due = {"web": Mock(steps=["upgrade it"])}
        return addons

    monkeypatch.setattr(command, "AddonUpgrade", with_chart)
    cluster = MockCluster(1, 1, containerd_version="2.1.3")
    cluster.site.set(containerd_version="2.1.4")
    return cluster


def start_job(cluster):
    cluster.pods_on("w1").append(pod("train", gpus=1))


def test_a_job_that_starts_after_the_plan_is_shown_refuses_before_any_change(cluster):
    snapshots = []
    with pytest.raises(RestartRefused):
        commands.upgrade(cluster, confirm=lambda _: start_job(cluster), on={etcd.snapshot: snapshots.append})
    assert snapshots == []


def test_a_job_that_starts_during_the_delivery_of_the_bundle_fails_the_upgrade(cluster, monkeypatch):
    monkeypatch.setattr(
        delivery, "plan_delivery", lambda *_: BundleWork(hosts={"w1": Mock(change="deliver")})
    )
    monkeypatch.setattr(delivery, "deliver", lambda *_, most_lost: start_job(cluster) or [])
    with pytest.raises(Failed, match=r"(?s)default/train.*Apart from the offline bundle"):
        commands.upgrade(cluster)


def test_a_job_that_starts_during_the_etcd_snapshot_fails_the_upgrade(cluster):
    with pytest.raises(Failed, match=r"(?s)default/train.*No add-on was changed"):
        commands.upgrade(cluster, on={etcd.snapshot: lambda _: start_job(cluster)})


def test_a_delivery_that_refuses_after_the_data_is_restored_fails_the_restore(tmp_path, monkeypatch):
    cluster = MockCluster()
    backup = commands.backup(cluster, tmp_path)
    monkeypatch.setattr(
        delivery, "deliver", Mock(side_effect=[[], Refused("It has no room for the bundle.")])
    )
    with pytest.raises(Failed, match=r"(?s)no room.*The data is restored"):
        commands.restore(cluster, backup, roll_back=True)
