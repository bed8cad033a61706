import json

import pytest

from bootstrap.host.gpu import gpu_pods
from bootstrap.host.os import processes


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_pods, "CHECKPOINT", tmp_path / "checkpoint")
    monkeypatch.setattr(processes, "pod_uids", lambda: {"whole", "mig", "rdma"})
    return gpu_pods.CHECKPOINT


def test_only_live_pods_with_a_gpu_count(checkpoint):
    given = {
        "whole": "nvidia.com/gpu",
        "mig": "nvidia.com/mig-1g.10gb",
        "rdma": "rdma/fabric",
        "ended": "nvidia.com/gpu",
    }
    entries = [{"PodUID": uid, "ContainerName": "main", "ResourceName": name} for uid, name in given.items()]
    checkpoint.write_text(json.dumps({"Data": {"PodDeviceEntries": entries}, "Checksum": 1}))
    assert gpu_pods.running() == ["mig", "whole"]


@pytest.mark.parametrize("content", [None, '{"Data": {"PodDeviceEntries": null}}', '{"Data": {"Pod', "[]"])
def test_without_a_readable_checkpoint_there_are_none(checkpoint, content):
    if content:
        checkpoint.write_text(content)
    assert gpu_pods.running() == []
