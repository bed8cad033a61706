"""What `cluster` makes of the pod check's results."""

from unittest.mock import MagicMock, Mock

from bootstrap.cluster import verify
from bootstrap.cluster.phases import apply_plan
from bootstrap.health import pod_check
from bootstrap.host.api import node_edits
from bootstrap.state.survey import UNVERIFIED
from tests.unit.builders import Site


def test_only_a_node_that_passes_loses_its_taint_and_none_in_service_gains_one(monkeypatch):
    site = Site(workers=5).built()
    for name in ("w1", "w2"):
        site.view["nodes"][name]["taints"].append(UNVERIFIED)
    site.view["pod_faults"] = dict.fromkeys(("w3", "w4"), "It cannot start pods.")
    checked = []

    def check(_run, _api, hosts, _seconds, on_pass):
        checked.extend(host.name for host in hosts)
        on_pass(site.hosts["w1"])
        on_pass(site.hosts["w3"])
        return dict.fromkeys(("w2", "w4"), "No DNS.")

    monkeypatch.setattr(pod_check, "check", check)
    monkeypatch.setattr(verify, "wait_for_nodes", lambda *_: {})
    monkeypatch.setattr(verify, "wait_for_services", lambda *_: None)
    api = Mock()
    outcome = apply_plan(
        MagicMock(open_api=lambda *_: api, **{"journal.scrub": str}), site.survey(), site.plan()
    )

    assert checked == ["w1", "w2", "w3", "w4"]
    results = [outcome.hosts[f"w{number}"].result for number in range(1, 6)]
    assert results == ["changed", "failed", "changed", "failed", "unchanged"]
    edits = [call.args for call in api.call.call_args_list]
    assert edits == [(node_edits.edit, "w1", {"remove_taints": [UNVERIFIED]})]
