"""Faults and pending upgrades in the table of the fleet."""

from bootstrap.cli.output import status
from bootstrap.status.command import of_survey
from tests.unit.builders import RESTARTS, Site, busy
from tests.unit.output.test_output import shown

NO_PODS = "It cannot start pods, such as default/job: no address."


def lines(site):
    return shown(status.show, of_survey(site.survey())).splitlines()


def rows_with(word, site):
    return [line.split()[0] for line in lines(site) if word in line.split() and "192.0.2." in line]


def test_a_fleet_that_matches_its_inventory_shows_nothing_pending_or_faulty():
    text = str(lines(Site().built()))
    assert not [word for word in ("UPGRADE", "ending", "faulty", "Warning") if word in text]


def test_a_node_that_cannot_start_pods_is_faulty_and_alone_is_tested_again():
    site = Site().built()
    site.view["pod_faults"] = {"w2": NO_PODS}

    assert rows_with("faulty", site) == ["w2"]
    assert any(line.startswith(f"w2: {NO_PODS}") for line in lines(site))
    plan = site.plan()
    assert busy(plan) == {"w2"} and not plan.hosts["w2"].admit
    assert plan.hosts["w2"].changes == ["test that a pod starts on it and reaches DNS"]


def test_a_changed_version_is_pending_on_the_nodes_that_upgrade_would_drain():
    site = Site().built()
    site.set("w1", containerd_version="2.2.9")
    site.add("w3")
    site.lose("w2")

    assert rows_with("pending", site) == ["w1"]
    assert any(line.startswith("Pending on w1: containerd: ") and "to 2.2.9" in line for line in lines(site))
    plan = site.plan_from(site.survey(), RESTARTS)
    assert [name for name, host_plan in plan.hosts.items() if host_plan.pending] == ["w1"]


def test_a_kubernetes_upgrade_takes_one_line():
    site = Site().built()
    site.set(kubernetes_version="1.35.0")
    assert "Pending on cp1, cp2, cp3, w1, w2: Kubernetes 1.34.3 to 1.35.0" in lines(site)


def test_a_role_that_only_has_a_new_digest_is_not_pending():
    site = Site().built()
    site.probes["w1"]["receipts"]["containerd"]["digest"] = "of an earlier release"
    assert rows_with("pending", site) == []


def test_an_inventory_that_plan_refuses_still_gives_the_table():
    site = Site().built()
    site.set(pod_subnet="10.100.0.0/16")
    assert len(rows_with("Ready", site)) == 5
    assert "Pending upgrades are not shown" in lines(site)[-1] and "pod_subnet" in lines(site)[-1]
