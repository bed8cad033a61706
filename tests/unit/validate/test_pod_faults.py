"""Tests how `validate` reports a node that cannot run pods, against a mock API."""

import json

import pytest

from bootstrap.health.checks.verdict import CLUSTER
from bootstrap.host.api import cluster_evidence, pod_faults
from bootstrap.validate.evidence_folder import Evidence
from tests.unit.validate.server import flaws
from tests.unit.validate.standin_api import StandinApi

MESSAGE = 'failed to set bridge addr: "cni0" already has an IP address different from 10.244.4.1/24'
FAULTY = ["fail w2 cluster.node pods"]
NOON = 1767268800


def at(seconds):
    return f"2026-01-01T12:{seconds // 60:02}:{seconds % 60:02}Z"


def add_pod(api, name, has_sandbox, since, **spec):
    api.add_pod(f"default/{name}", f"app={name}", ready=has_sandbox, node="w2")
    pod = api.pods[f"default/{name}"]
    pod["metadata"]["uid"] = name
    pod["spec"].update(spec)
    pod["status"]["conditions"].append(
        {"type": "PodReadyToStartContainers", "status": str(has_sandbox), "lastTransitionTime": at(since)}
    )


def stuck(seconds=45, **spec):
    """The pod `job` has got no sandbox on w2 since 12:01:00."""
    api = StandinApi()
    add_pod(api, "job", False, 60, **spec)
    for second in range(60, 61 + seconds, 15):
        times = {"firstTimestamp": at(second), "lastTimestamp": at(second)}
        api.events.append(
            {"involvedObject": {"uid": "job"}, "source": {"host": "w2"}, "message": MESSAGE, **times}
        )
    return api


def checked(api, second, stage="", fault=""):
    record = {"format": 1, "time": NOON + second, "stage": stage, "fault": fault}
    api.nodes["w2"]["metadata"]["annotations"] = {pod_faults.ANNOTATION: json.dumps(record)}
    return api


def judged(api):
    return flaws(Evidence(CLUSTER, {"cluster.json": json.dumps(cluster_evidence.gather(api.get))}))


def test_a_pod_that_keeps_getting_no_sandbox_is_its_nodes_fault():
    api = stuck()
    add_pod(api, "older", True, 0)
    add_pod(api, "on-the-hosts-network", True, 90, hostNetwork=True)

    assert judged(api) == FAULTY
    assert cluster_evidence.gather(api.get)["pod_faults"] == {
        "w2": f"It cannot start pods, such as default/job: {MESSAGE}."
    }


@pytest.mark.parametrize("special", [{"runtimeClassName": "kata"}, {"hostUsers": False}])
def test_a_pod_that_asks_for_a_special_sandbox_is_not(special):
    assert judged(stuck(**special)) == []


@pytest.mark.parametrize("annotation", ["cni.projectcalico.org/ipAddrs", "ipam.cilium.io/ip-pool"])
def test_a_pod_that_chooses_its_address_is_not(annotation):
    api = stuck()
    api.pods["default/job"]["metadata"]["annotations"] = {annotation: "taken"}
    assert judged(api) == []


def test_a_pod_whose_memory_limit_is_too_low_for_a_sandbox_is_not():
    api = stuck()
    for event in api.events:
        event["message"] = "runc create failed: container init was OOM-killed (memory limit too low?)"
    assert judged(api) == []


def test_a_few_failures_at_boot_are_no_fault():
    assert judged(stuck(seconds=15)) == []


def test_the_fault_ends_once_any_pod_has_started():
    recovered, other = stuck(), stuck()
    add_pod(recovered, "job", True, 120)
    add_pod(other, "later", True, 70)
    assert judged(recovered) == judged(other) == judged(checked(stuck(), 120)) == []
    assert judged(checked(stuck(), 30)) == FAULTY


@pytest.mark.parametrize(("stage", "after_a_start"), [("start", []), ("dns", FAULTY)])
def test_a_failed_pod_check_stands_until_it_is_disproved(stage, after_a_start):
    api = checked(StandinApi(), 0, stage, "It failed.")
    assert judged(api) == FAULTY
    add_pod(api, "later", True, 10)
    assert judged(api) == after_a_start


def test_credentials_that_may_not_list_events_still_show_a_failed_check():
    api = checked(StandinApi(), 0, "dns", "It failed.")
    api.refusals["/events"] = 403
    assert judged(api) == FAULTY


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": "x"}'])
def test_a_damaged_record_is_no_fault(text):
    api = StandinApi()
    api.nodes["w2"]["metadata"]["annotations"] = {pod_faults.ANNOTATION: text}
    assert judged(api) == []


def test_evidence_that_an_earlier_release_collected_still_opens():
    facts = cluster_evidence.gather(StandinApi().get)
    del facts["pod_faults"]
    assert flaws(Evidence(CLUSTER, {"cluster.json": json.dumps(facts)})) == []
