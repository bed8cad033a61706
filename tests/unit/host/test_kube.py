"""How the API's answers become results and errors."""

import pytest

from bootstrap.host.api import (
    cluster_records,
    cluster_view,
    kube,
    node_edits,
    node_metadata,
    rollout_records,
    workloads,
)
from bootstrap.host.kubernetes import credentials, restoration
from bootstrap.host.shell import HostError

THROTTLED = "Too many requests, please try again later."
LOOKUPS = [cluster_view.node_if_any, node_metadata.read, cluster_records.load]
DELETIONS = [node_edits.delete, rollout_records.remove]


@pytest.fixture
def answer(monkeypatch):
    return lambda *reply: monkeypatch.setattr(kube, "request", lambda *_, **__: reply)


def test_a_missing_object_is_no_error(answer):
    answer(404, {"message": "not found"})
    assert cluster_view.node_if_any("w1") is None
    assert not any(node_metadata.read("w1").values())
    assert cluster_records.load(cluster_records.PROGRESS) == {}
    for delete in DELETIONS:
        delete("w1")


def test_a_node_that_is_deleted_during_an_edit_does_not_stop_the_edits_of_the_others(monkeypatch):
    asked = []

    def request(method, path, *_):
        name = path.rpartition("/")[2]
        asked.append(f"{method} {name}")
        is_gone = name == "w1" or (name, method) == ("w2", "PATCH")
        return (404, {}) if is_gone else (200, {"metadata": {"resourceVersion": "1"}, "spec": {}})

    monkeypatch.setattr(kube, "request", request)
    node_edits.edit_each(["w1", "w2", "w3"], {"unschedulable": True})
    assert asked == ["GET w1", "GET w2", "PATCH w2", "GET w3", "PATCH w3"]
    with pytest.raises(HostError, match="w2: the cluster has no such Node"):
        node_edits.edit("w2", {"unschedulable": True})


def test_an_object_that_is_there_is_read(answer):
    answer(200, {"metadata": {"labels": {"a": "b"}}, "spec": {}, "status": {}, "data": {"w1": "due"}})
    assert cluster_view.node_if_any("w1")["labels"] == node_metadata.read("w1")["labels"] == {"a": "b"}
    assert cluster_records.load(cluster_records.PROGRESS) == {"w1": "due"}


@pytest.mark.parametrize("function", [*LOOKUPS, *DELETIONS])
def test_a_refusal_is_not_taken_for_a_missing_object(answer, function):
    answer(429, f"{THROTTLED}\n")
    with pytest.raises(HostError, match=f"with 429: {THROTTLED}"):
        function("w1")


@pytest.mark.parametrize("function", [credentials.revoke, lambda: restoration.mark_away(["cp2"])])
def test_a_refused_deletion_is_not_taken_for_done(monkeypatch, function):
    monkeypatch.setattr(cluster_view, "our_tokens", lambda: ["bootstrap-token-abcdef"])
    monkeypatch.setattr(
        kube, "request", lambda method, *_: (429, THROTTLED) if method == "DELETE" else (200, {})
    )
    with pytest.raises(HostError, match=r"DELETE .* with 429"):
        function()


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ({"message": "Cannot evict.", "details": {"causes": [{"message": "web needs 2"}]}}, "web needs 2"),
        ({"message": "Cannot evict."}, "Cannot evict."),
        (f"{THROTTLED}\n", THROTTLED),
    ],
)
def test_a_refused_eviction_gives_its_reason(answer, reply, reason):
    answer(429, reply)
    assert workloads.evict([{"namespace": "a", "name": "b", "uid": "1"}], False) == [f"a/b: {reason}"]
