"""With the API down, `cluster` fixes the control planes first, and then plans the rest."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from bootstrap.cluster import command as module
from bootstrap.cluster.plan.types import PlanOptions
from bootstrap.errors import Exit, Refused
from bootstrap.outcome import HostOutcome, Outcome


def refused_after(changes, monkeypatch):
    plans = [SimpleNamespace(api_down=["down"]), Refused("w1 has no disk space.")]
    monkeypatch.setattr(module, "plan_for", Mock(side_effect=plans))
    monkeypatch.setattr(module, "_wait_for_api", Mock())
    monkeypatch.setattr(module, "_carry_out", lambda *_: Outcome({"cp1": HostOutcome(changes)}))
    run = Mock(**{"inventory.blockers": [], "journal.scrub": str})
    return module.cluster(run, PlanOptions(), [], Mock())


def test_a_refusal_after_the_mend_is_a_failure_that_keeps_the_changes(monkeypatch):
    outcome = refused_after(["start kubelet.service"], monkeypatch)

    assert outcome.exit_code == Exit.FAILED
    assert "w1 has no disk space." in outcome.error
    assert outcome.hosts["cp1"].changes == ["start kubelet.service"]


def test_it_stays_a_refusal_if_the_api_came_back_by_itself(monkeypatch):
    with pytest.raises(Refused, match="no disk space"):
        refused_after([], monkeypatch)
