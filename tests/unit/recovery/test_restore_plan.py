import copy

import pytest

from bootstrap.adapters import role_sources
from bootstrap.errors import Refused
from bootstrap.host.kubernetes.restoration import revision_bump
from bootstrap.observation import UnreachableReason
from bootstrap.recovery.plan.reset_plan import hosts_to_reset
from bootstrap.recovery.plan.restore_plan import make_restore_plan, once_seeded
from bootstrap.state import cluster_checks
from tests.unit.builders import VIP, Site
from tests.unit.recovery.backups import a_backup

CONTROL_PLANES = ("cp1", "cp2", "cp3")
BACKUP = a_backup()


def plan(site, backup=BACKUP, roll_back=False, limit=None):
    return make_restore_plan(site.survey(limit), role_sources.catalog(), backup, roll_back)


def names(hosts):
    return [host.name for host in hosts]


def wiped():
    site = Site().built()
    for name in CONTROL_PLANES:
        site.wipe(name)
    return site


def seeded(*lost):
    """cp1 serves the backup's data, and the others have been reset."""
    site = Site().built()
    site.view["etcd"] = site.view["etcd"][:1]
    site.probes["cp1"]["membership"]["restoring"] = {"backup": BACKUP["id"], "seeded": True}
    for name in ("cp2", "cp3"):
        (site.lose if name in lost else site.wipe)(name)
    return site


def test_wiped_hosts_get_the_backups_version_and_no_worker_is_touched():
    made = plan(wiped(), a_backup(kubernetes_version="1.33.4"))
    assert [(host_plan.host.name, host_plan.enters_by) for host_plan in made.rebuilt] == [
        ("cp1", "init"),
        ("cp2", "join"),
        ("cp3", "join"),
    ]
    assert made.cleared == []
    assert {host_plan.variables["kubernetes_version"] for host_plan in made.rebuilt} == {"1.33.4"}
    assert "bootstrap upgrade" in str(made.warnings)


def test_a_cluster_without_an_encryption_key_comes_back_without_one():
    keys = {name: text for name, text in BACKUP["keys"].items() if name != "encryption.yaml"}
    assert not plan(wiped(), a_backup(keys=keys)).rebuilt[0].variables["bootstrap_encrypt_secrets"]


def test_the_one_survivor_is_seeded_though_it_holds_the_virtual_ip():
    site = Site().built()
    site.lose("cp1")
    site.lose("cp2")
    site.probes["cp3"]["network"]["addresses"].append({"interface": "eth0", "address": VIP, "prefix": 32})
    made = plan(site)
    assert (made.seed.name, names(made.cleared)) == ("cp3", ["cp3"])
    assert list(made.rebuilt[0].roles) == ["api_endpoint", "control_plane", "pod_network"]
    assert made.rebuilt[0].variables["bootstrap_control_plane_addresses"] == ["192.0.2.13"]


def test_a_serving_cluster_goes_back_only_when_asked():
    with pytest.raises(Refused, match="--roll-back"):
        plan(Site().built())
    assert names(plan(Site().built(), roll_back=True).cleared) == list(CONTROL_PLANES)


def test_another_clusters_backup_is_refused_even_if_only_workers_remain():
    with pytest.raises(Refused, match="w1, w2: The backup is of another cluster"):
        plan(wiped(), a_backup(ca="b" * 64), roll_back=True)


def test_an_inventory_that_contradicts_the_backup_is_refused():
    site = wiped()
    site.set(api_vip="192.0.2.99")
    with pytest.raises(Refused, match=f"backup's cluster ran with {VIP}"):
        plan(site)


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (UnreachableReason.KEY_CHANGED, "--accept-host-key cp2"),
        (UnreachableReason.UNUSABLE, "cp2: It is UNUSABLE"),
    ],
)
def test_a_control_plane_that_is_up_is_not_done_without(kind, said):
    site = wiped()
    site.lose("cp2", kind)
    with pytest.raises(Refused, match=said):
        plan(site)


def test_preflight_and_limit_refuse_before_anything_is_cleared():
    site = wiped()
    with pytest.raises(Refused, match="Drop --limit"):
        plan(site, limit=["cp1"])
    site.probes["cp2"]["membership"]["leftovers"] = ["/var/lib/rancher/k3s"]
    with pytest.raises(Refused, match="cp2: Another cluster left"):
        plan(site)


def test_cluster_starts_no_new_ca_once_a_restore_has_begun_and_reset_gives_it_up():
    site = Site()
    site.probes["cp3"]["membership"]["restoring"] = {"backup": "one", "seeded": False}
    assert "cp3: A restore was begun" in site.refusal()
    assert plan(site).seed.name == "cp1"
    assert names(hosts_to_reset(site.survey())) == ["cp3"]


def test_a_seeded_restore_is_finished_by_its_own_file_only():
    site = seeded()
    assert plan(site).rebuilt == []
    assert "A restore was begun" in site.refusal()
    with pytest.raises(Refused, match="--roll-back"):
        plan(site, a_backup(id="two"))


def test_the_others_then_join_and_a_worker_newer_than_the_backup_registers():
    site = seeded()
    del site.view["nodes"]["w2"]
    rest = site.plan_from(once_seeded(site.survey())).hosts
    assert {name: host_plan.enters_by for name, host_plan in rest.items()} == {
        "cp1": "",
        "cp2": "join",
        "cp3": "join",
        "w2": "",
    }
    assert rest["w2"].register


def test_a_dead_majority_does_not_stop_the_rest():
    site = seeded("cp2", "cp3")
    assert list(site.plan_from(once_seeded(site.survey())).hosts) == ["cp1"]


def test_a_control_plane_that_comes_back_with_its_old_etcd_is_named_and_can_be_reset():
    site = Site().built()
    site.view["etcd"].pop()
    site.probes["cp3"]["cluster"] = None
    assert "reset --limit cp3" in site.refusal()
    assert names(hosts_to_reset(site.survey(["cp3"]))) == ["cp3"]
    with pytest.raises(Refused, match="bootstrap remove"):
        hosts_to_reset(site.survey(["cp2"]))


def restored_onto(name):
    """`name` serves the restored etcd alone, and the other two control planes serve the old one."""
    site = Site().built()
    restored = site.probes[name]["cluster"] = copy.deepcopy(site.view)
    restored["etcd"] = [{**member, "id": "999"} for member in restored["etcd"] if member["name"] == name]
    return site


@pytest.mark.parametrize("restored", CONTROL_PLANES)
def test_an_old_majority_that_serves_beside_the_restored_cluster_is_named_and_can_be_reset(restored):
    site, old = restored_onto(restored), [name for name in CONTROL_PLANES if name != restored]
    assert f"{', '.join(old)}: They serve another etcd than {restored}" in site.refusal()
    assert f"reset --limit {','.join(old)}`" in site.refusal()
    assert names(hosts_to_reset(site.survey(old))) == old
    with pytest.raises(Refused, match=f"reset --limit {','.join(old)}`"):
        hosts_to_reset(site.survey([restored]))


def test_neither_side_is_picked_after_a_restore_onto_a_host_that_the_old_etcd_never_had():
    site = restored_onto("cp3")
    site.view["etcd"].pop()
    (problem,) = cluster_checks.one_cluster(site.survey())
    assert not problem.hosts and "cp1, cp2; cp3" in problem.found and "cp" not in problem.next_step
    assert names(hosts_to_reset(site.survey(["cp1", "cp2"]))) == ["cp1", "cp2"]


def test_the_smaller_of_two_clusters_with_control_planes_is_not_picked():
    site = Site().built()
    site.probes["cp3"]["membership"]["ca"] = "b" * 64
    (problem,) = cluster_checks.one_cluster(site.survey())
    assert not problem.hosts and "cp1, cp2" in problem.found and "cp3" in problem.found


def test_every_restore_starts_above_what_clients_saw_after_the_one_before():
    now, seen = 1.8e9, 5000
    # The same backup twice, then one taken after that, then the old one again.
    for taken_at in (1000, 1000, None, 1000):
        revision = taken_at or seen
        start = revision + revision_bump(revision, now)
        assert start > seen
        now, seen = now + 60, start + 60 * 20_000


def etcd_tag(tag):
    return {"ClusterConfiguration": {"etcd": {"local": {"imageTag": tag}}}}


@pytest.mark.parametrize(("version", "patches"), [("1.34.1", {}), ("1.34.3", etcd_tag("3.6.4-0"))])
def test_an_etcd_image_that_cannot_restore_is_refused_with_a_way_out_that_works(version, patches):
    site, backup = wiped(), a_backup(kubernetes_version=version)
    site.set(kubeadm_patches=patches)
    with pytest.raises(Refused, match=r"etcd:3\.6\.4-0 has no program.*imageTag.*3\.6\.5-0"):
        plan(site, backup)

    site.set(kubeadm_patches=etcd_tag("3.6.5-0"))
    assert plan(site, backup).seed.name == "cp1"
