"""The drain that `upgrade`, `reimage` and `remove` share, on a node whose evicted pods come straight back."""

import itertools
from types import SimpleNamespace

import pytest

from bootstrap.host.api import workloads
from bootstrap.host.api.workloads import summarise
from bootstrap.maintenance.core.drain import DrainPolicy, Occupants
from bootstrap.maintenance.core.results import Failure, Waiting
from bootstrap.maintenance.scheduler import KubernetesScheduler
from bootstrap.maintenance.store import RolloutNode
from bootstrap.state.rollout_record import Record
from tests.unit.builders import Site, make_host

TOLERATES_ALL = {"tolerations": [{"operator": "Exists"}]}
NAMES_ITS_NODE = {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}


class Node:
    def __init__(self, spec, metadata=None, kind="ReplicaSet", evict_jobs=False):
        self._spec, self._metadata, self._kind = spec, metadata or {}, kind
        self._numbers = itertools.count()
        self.pod, self.evicted, self.log = self.new_pod(), [], []
        run = SimpleNamespace(journal=SimpleNamespace(write=lambda _, line: self.log.append(line)))
        self._scheduler = KubernetesScheduler(
            run, Site().survey(), SimpleNamespace(call=self._call), DrainPolicy(evict_jobs=evict_jobs)
        )

    def new_pod(self):
        name = f"p{next(self._numbers)}"
        # Each has an owner of its own, as a CronJob's pods do.
        owners = [{"kind": self._kind, "name": name, "controller": True}]
        metadata = {"name": name, "namespace": "ns", "uid": name, "ownerReferences": owners, **self._metadata}
        return summarise({"metadata": metadata, "spec": {"containers": [], **self._spec}, "status": {}}, [])

    def _call(self, function, pods, *_):
        if function is workloads.pods:
            return {"w1": [self.pod]}
        self.evicted += [pod["name"] for pod in pods]
        self.pod = self.new_pod()
        return []

    def drain(self):
        return self._scheduler.drain(RolloutNode(make_host("w1"), Record("upgrade"), None))


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet", "Job", "SomeonesOperator"])
@pytest.mark.parametrize(
    ("spec", "metadata"),
    [
        (TOLERATES_ALL, None),
        ({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]}, None),
        ({"tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]}, None),
        ({}, NAMES_ITS_NODE),
    ],
)
def test_a_pod_that_passes_the_cordon_is_evicted_once(kind, spec, metadata):
    node = Node(spec, metadata, kind)

    assert isinstance(node.drain(), Waiting)
    assert node.drain() is None
    assert node.evicted == ["p0"] and "leaves ns/p1" in node.log[0]


@pytest.mark.parametrize("toleration", [{"operator": "Exists", "effect": "NoExecute"}, {"key": "other"}])
def test_another_newcomer_is_evicted_too(toleration):
    node = Node({"tolerations": [toleration]})

    assert isinstance(node.drain(), Waiting) and isinstance(node.drain(), Waiting)
    assert node.evicted == ["p0", "p1"]


@pytest.mark.parametrize("evict_jobs", [False, True])
@pytest.mark.parametrize("owner", ["Job/train", ""])
def test_a_gpu_job_that_starts_during_the_drain_keeps_the_node(evict_jobs, owner):
    node = Node(TOLERATES_ALL, evict_jobs=evict_jobs)
    node.drain()
    node.pod.update(gpus=8, owner=owner)

    assert isinstance(node.drain(), Failure)
    assert node.evicted == ["p0"]


@pytest.mark.parametrize(("spec", "metadata"), [(TOLERATES_ALL, None), ({}, NAMES_ITS_NODE)])
def test_a_gpu_job_that_could_be_recreated_on_the_node_is_not_evicted(spec, metadata):
    node = Node(spec, metadata, "Job", evict_jobs=True)
    node.pod["gpus"] = 8

    result = node.drain()

    assert isinstance(result, Failure) and "ns/p0" in result.reason
    assert node.evicted == []
    (shown,) = Occupants([node.pod], []).preview(DrainPolicy(evict_jobs=True))
    assert shown == f"would be set aside: {result.reason}"


def test_a_gpu_job_that_names_its_node_and_has_no_controller_is_evicted():
    node = Node({}, NAMES_ITS_NODE, evict_jobs=True)
    node.pod.update(gpus=8, owner="")

    assert isinstance(node.drain(), Waiting)
    assert node.evicted == ["p0"]


def test_a_second_drain_of_the_node_begins_afresh():
    node = Node(TOLERATES_ALL)
    for _ in range(4):
        node.drain()
    assert node.evicted == ["p0", "p1"]
