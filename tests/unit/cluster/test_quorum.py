"""When etcd's quorum is gone, every command names `restore` without waiting."""

import pytest

from bootstrap.cluster.planning import as_outcome
from bootstrap.observation import UnreachableReason
from bootstrap.state import cluster_checks
from bootstrap.status.command import of_survey
from tests.unit.builders import Site

LOST = "cp2, cp3: etcd has lost its quorum for good: 2 of its 3 members have been wiped."


def two_wiped():
    site = Site().built()
    site.wipe("cp2")
    site.wipe("cp3")
    return site


@pytest.mark.parametrize("limit", [None, ["w1"]])
def test_two_of_three_wiped_is_refused_before_any_wait(limit):
    site = two_wiped()
    for said in (site.refusal(limit), *of_survey(site.survey(limit)).warnings):
        assert said.startswith(LOST) and "`bootstrap restore`" in said
    assert str(*cluster_checks.without_api(site.survey())).startswith(LOST)


def test_status_names_restore_and_not_cluster_while_the_new_host_keys_are_untrusted():
    site = Site().built()
    site.lose("cp2", UnreachableReason.KEY_CHANGED)
    site.lose("cp3", UnreachableReason.KEY_CHANGED)
    found = of_survey(site.survey())
    assert "`bootstrap restore`" in found.warnings[0]
    assert "`bootstrap restore` with --accept-host-key cp2" in found.hosts["cp2"].error


def test_new_control_planes_beside_one_whose_api_is_down_are_no_lost_quorum():
    site = Site(control_planes=1).built()
    site.add("cp2")
    site.add("cp3")
    site.stop_api()
    site.probes["cp1"]["receipts"]["control_plane"]["stopped"] = ["kubelet.service"]
    assert "start kubelet.service" in site.plan().hosts["cp1"].changes
    assert of_survey(site.survey()).warnings == []


def test_without_etcds_own_list_it_is_a_warning_and_the_survivor_is_mended():
    site = two_wiped()
    site.probes["cp1"]["etcd_voters"] = []
    assert "`bootstrap restore`" in as_outcome(site.plan()).warnings[-1]


def test_one_wiped_control_plane_takes_no_restore():
    site = Site().built()
    site.wipe("cp3")
    site.stop_api()
    assert "restore" not in str([of_survey(site.survey()), as_outcome(site.plan())])
