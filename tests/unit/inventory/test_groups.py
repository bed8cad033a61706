import pytest


def roles(inventory):
    return [host.name for host in inventory.control_planes], [host.name for host in inventory.workers]


@pytest.mark.parametrize(
    ("control", "workers"),
    [
        ("kube_control_plane", "kube_node"),
        ("Control-Plane", "Worker"),
        ("controlplane", "nodes"),
        ("K8sMasters", "K8sWorkers"),
        ("master_nodes", "worker_nodes"),
        ("kubernetes-master-nodes", "kubernetes-worker-nodes"),
        ("kubemaster", "kubeminions"),
        ("k8s_cp", "gpu_nodes"),
        ("controllers", "compute"),
        ("rke2_servers", "rke2_agents"),
        ("prod_masters", "prod_workers"),
        ("first_master", "workers_gpu"),
    ],
)
def test_names_for_the_roles(site, control, workers):
    assert roles(site.read(f"[{control}]\na\n[{workers}]\nb\n")) == (["a"], ["b"])


@pytest.mark.parametrize(
    "group",
    ["slurm-master", "slurm-node", "new-worker", "del-master", "controller", "servers", "build_workers"],
)
def test_other_systems_hosts_are_left_alone(site, group):
    inventory = site.read(f"[masters]\na\n[workers]\nb\n[{group}]\nc\n")
    assert inventory.untouched == ("c",)


def test_a_group_that_looks_like_a_role_is_named(site):
    assert "build_workers" in site.read("[masters]\na\n[workers]\nb\n[build_workers]\nc\n").warnings[0]


def test_nodes_as_the_whole_cluster_gives_no_role(site):
    inventory = site.read("[masters]\na\n[workers]\nb\n[k8s_nodes:children]\nmasters\nworkers\n")
    assert roles(inventory) == (["a"], ["b"])


def test_pools_put_the_most_specific_first(site):
    inventory = site.read(
        "[masters]\na\n[h100]\nb\n[gpu:children]\nh100\n[workers:children]\ngpu\nmasters\n[cpu_workers]\nc\n"
    )
    assert {host.name: host.pools for host in inventory.workers} == {
        "a": (),
        "b": ("h100", "gpu"),
        "c": ("cpu_workers",),
    }


def test_a_host_named_like_its_group_keeps_its_variables_to_itself(site):
    inventory = site.read("[master]\nmaster ansible_host=192.0.2.1\nother\n")
    assert [host.connection.address for host in inventory.hosts.values()] == ["192.0.2.1", "other"]


def test_two_clusters_are_not_merged(site):
    hosts = "[prod_masters]\na\n[test_masters]\nb\n"
    assert "different clusters" in site.blockers(hosts=hosts)
    assert "different" not in site.blockers(hosts=f"{hosts}[masters:children]\nprod_masters\ntest_masters")


def test_separate_etcd_hosts_block(site):
    assert "kv: Separate etcd hosts" in site.blockers(hosts="[masters]\na\n[etcd]\nkv\n")


@pytest.mark.parametrize(
    ("limit", "selected"),
    [("workers", {"w1", "w2"}), ("all:!w1", {"cp1", "w2"}), ("w*,&w2", {"w2"}), ("workers[0]", {"w1"})],
)
def test_limit(site, limit, selected):
    inventory = site.cluster(limit=limit)
    assert inventory.selected == selected
    assert len(inventory.hosts) == 3


def test_the_terms_of_a_limit_that_name_no_host_are_kept(site):
    assert site.cluster(limit="w1,w9,control_plane,x*").unmatched == ("w9", "x*")


@pytest.mark.parametrize("limit", ["nobody", "", ",", "localhost", "~(", "@absent"])
def test_a_limit_that_selects_nothing_is_refused(site, limit):
    assert "--limit" in site.refusal(limit=limit)
