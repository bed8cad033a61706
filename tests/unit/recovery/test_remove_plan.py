import pytest

from bootstrap.adapters import role_sources
from bootstrap.errors import Refused
from bootstrap.observation import UnreachableReason
from bootstrap.recovery.plan import remove_plan
from tests.unit.builders import Site, busy


def plan(site, *names, beating=(), **options):
    survey = site.survey()
    return remove_plan.make_remove_plan(survey, remove_plan.resolve(survey, names), beating, **options)


def steps(made):
    return {r.host.name: [change.split()[0] for change in r.changes] for r in made.removals}


def refusal(site, *names, **options):
    with pytest.raises(Refused) as refused:
        plan(site, *names, **options)
    return str(refused.value)


def unlist(site, name):
    del site.hosts[name]
    site.probes.pop(name, None)
    site.absent.pop(name, None)


def test_a_live_worker_is_drained_and_reset_and_a_dead_one_only_forgotten():
    site = Site().built()
    site.lose("w2")
    site.view["rollout"]["w2"] = {"command": "upgrade", "step": "stuck"}
    made = plan(site, "W1", "w2", "w1")
    assert steps(made) == {"w1": ["drain", "reset", "delete"], "w2": ["delete", "delete"]}
    assert made.balancers == []
    told = [" ".join(remove_plan.afterword(site.survey(), removal)) for removal in made.removals]
    assert [("out of the inventory" in text, "keeps its keys" in text) for text in told] == [
        (True, False),
        (True, True),
    ]


def test_a_worker_that_the_inventory_lacks_is_drained_if_its_kubelet_runs():
    site = Site().built()
    unlist(site, "w2")
    assert steps(plan(site, "w2", beating={"w2"})) == {"w2": ["drain", "delete"]}
    assert steps(plan(site, "w2")) == {"w2": ["delete"]}


def test_a_dead_control_plane_leaves_the_balancers_as_cluster_would_write_them():
    site = Site().built()
    site.lose("cp1")
    unlist(site, "cp1")
    made = plan(site, "cp1")
    assert steps(made) == {"cp1": ["remove", "delete"]}
    assert [host.name for host in made.balancers] == ["cp2", "cp3"]

    site.view["etcd"].pop(0)
    for host in made.balancers:
        given = remove_plan.balancer_variables(site.survey(), role_sources.catalog(), host, site.view["etcd"])
        site.probes[host.name]["receipts"]["api_endpoint"] |= given["bootstrap_receipts"]["api_endpoint"]
    assert busy(site.plan()) == set()
    # The run was killed before it deleted the Node.
    again = plan(site, "cp1")
    assert (steps(again), again.balancers) == ({"cp1": ["delete"]}, [])


def test_quorum_is_kept_by_taking_the_dead_out_first():
    site = Site().built()
    site.lose("cp3")
    assert "cp2: Without it etcd would have no quorum, since cp3 is down" in refusal(site, "cp2")
    assert list(steps(plan(site, "cp2", "cp3"))) == ["cp3", "cp2"]


def test_the_last_control_plane_stays():
    assert "no working control plane" in refusal(Site(1, 1).built(), "cp1")
    assert "no working control plane" in refusal(Site().built(), "cp1", "cp2", "cp3")


def test_without_quorum_restore_is_named():
    site = Site().built()
    site.lose("cp1")
    site.lose("cp2")
    assert "`restore`" in refusal(site, "cp1")


def test_a_running_control_plane_that_cannot_be_reset_would_keep_the_virtual_ip():
    site = Site().built()
    unlist(site, "cp3")
    assert "would claim the virtual IP" in refusal(site, "cp3")


def test_the_sites_own_load_balancer_is_mentioned_and_the_endpoint_itself_stays():
    site = Site(api_vip="", api_endpoint="192.0.2.11").built()
    assert "Take 192.0.2.13 out of the load balancer" in str(plan(site, "cp3").warnings)
    assert "Every node reaches the API at its address" in refusal(site, "cp1")


def test_mistakes_are_refused():
    site = Site().built()
    site.lose("w1", UnreachableReason.UNUSABLE)
    site.wipe("w2")
    assert "Neither the inventory nor the cluster has w9" in refusal(site, "w9")
    assert "w1: It is UNUSABLE" in refusal(site, "w1")
    assert "another machine runs the node w2" in refusal(site, "w2", beating={"w2"})


def test_gpu_work_is_not_ended_unasked_where_there_is_no_node_to_drain():
    site = Site().built()
    del site.view["nodes"]["w1"]
    site.probes["w1"]["gpu_processes"] = ["train (pid 7)"]
    assert "--evict-jobs" in refusal(site, "w1")
    assert steps(plan(site, "w1", evict_jobs=True)) == {"w1": ["reset"]}


def test_a_host_that_never_joined_has_nothing_to_lose():
    site = Site().built()
    site.add("w3")
    assert steps(plan(site, "w3")) == {"w3": []}
