"""The format numbers in bootstrap's Node annotations."""

import json

import pytest

from bootstrap.host import probe
from bootstrap.host.api import cluster_evidence, cluster_view, kube
from bootstrap.state import node_marks, parts


def nodes(key, text):
    node = {"metadata": {"name": "w1", "annotations": {key: text}}, "spec": {}, "status": {}}
    return {"metadata": {}, "items": [node]}


@pytest.mark.parametrize("key", [node_marks.MANAGED, parts.ANNOTATION])
def test_a_newer_annotation_keeps_the_cluster_from_being_planned_or_judged(monkeypatch, key):
    listed = nodes(key, json.dumps({"format": 2}))
    refusal = f"A newer bootstrap wrote the annotation {key} of the Node w1"
    monkeypatch.setattr(kube, "request", lambda *_, **__: (200, listed))
    monkeypatch.setattr(probe.receipts, "load", dict)

    view, error, _ = probe._cluster()

    assert view is None and refusal in error
    answers = {"/version": {"gitVersion": "v1.36.4"}, "/api/v1/nodes?limit=250": listed}
    facts = cluster_evidence.gather(lambda path: (200, answers[path]) if path in answers else (404, {}))
    assert facts["nodes"] == {} and refusal in facts["errors"]["nodes"]


def test_format_1_is_still_read():
    annotations = {
        node_marks.MANAGED: '{"format": 1, "labels": ["bootstrap/pool"], "taints": []}',
        parts.ANNOTATION: '{"format": 1, "gpus": ["0000:10:00.0"], "nvlinks": {}, "ports": {}}',
    }
    cluster_view.refuse_newer_annotations("w1", annotations)
    assert node_marks.managed(annotations)["labels"] == ["bootstrap/pool"]
    assert parts.admitted({}, annotations)["gpus"] == ["0000:10:00.0"]


@pytest.mark.parametrize("text", ["", "[]", "{}", "null", '{"format": "2"}'])
def test_a_damaged_annotation_counts_as_missing(text):
    annotations = {parts.ANNOTATION: text}
    cluster_view.refuse_newer_annotations("w1", annotations)
    assert parts.admitted({}, annotations) is None
