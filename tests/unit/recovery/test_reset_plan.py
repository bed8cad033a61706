import pytest

from bootstrap.errors import Refused
from bootstrap.observation import UnreachableReason
from bootstrap.recovery.plan.reset_plan import hosts_to_reset
from tests.unit.builders import Site


def erased(site, limit=None):
    return [host.name for host in hosts_to_reset(site.survey(limit))]


def test_every_member_that_answers_is_erased_even_without_quorum():
    site = Site().built()
    site.add("w3")
    site.lose("cp1")
    site.lose("cp2")
    assert erased(site) == ["cp3", "w1", "w2"]


def test_leftovers_and_unfinished_attempts_are_erased():
    site = Site()
    assert erased(site) == []
    site.probes["cp2"]["membership"]["unfinished"] = "init"
    site.probes["w1"]["membership"]["leftovers"] = ["/var/lib/etcd"]
    assert erased(site) == ["cp2", "w1"]


@pytest.mark.parametrize("limit", [["w1"], ["cp1", "cp2"]])
def test_part_of_a_live_cluster_is_refused(limit):
    with pytest.raises(Refused, match="would live on"):
        erased(Site().built(), limit)


def test_a_stray_is_erased_only_by_itself():
    site = Site().built()
    site.probes["w2"]["membership"]["ca"] = "b" * 64
    with pytest.raises(Refused, match="different clusters"):
        erased(site)
    assert erased(site, ["w2"]) == ["w2"]


def test_a_failed_login_is_refused():
    site = Site().built()
    site.lose("w1", UnreachableReason.UNUSABLE)
    with pytest.raises(Refused, match="w1"):
        erased(site)


def test_no_answer_at_all_is_refused():
    site = Site(1, 0)
    site.lose("cp1")
    with pytest.raises(Refused, match="cp1"):
        erased(site)
