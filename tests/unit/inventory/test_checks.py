import pytest


def test_a_sound_inventory_has_no_findings(site):
    inventory = site.cluster()
    assert inventory.warnings == inventory.blockers == ()
    assert inventory.settings["ip"] == inventory.settings["node_name"] == ""


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("kubernetes_version=", "kubernetes_version is not set"),
        ("kubernetes_version=1.30", "is '1.30', but must be an exact version"),
        ("kubernetes_version=1.32.9", "only 1.33 to 1.38"),
        ("containerd_version=latest", "exact version"),
        ("containerd_version=\ncontainerd_source=archive", "needs containerd_version"),
        ("cni=bridge # simple", "trailing comment"),
        ("cni=flannel", "one of auto, calico, cilium, bridge, none"),
        ("time_sync=maybe", "true or false"),
        ("api_vip=192.0.2.1/24", "IPv4 address"),
        ("api_vip=10.244.0.1", "overlaps api_vip"),
        ("api_vip=192.0.2.1\napi_endpoint=lb.test", "Both"),
        ("api_endpoint=https://lb.test", "no https://"),
        ("api_vip_port=6443", "API servers' own"),
        ("api_vip_router_id=256", "1 to 255"),
        ("pod_subnet=10.96.0.0/16", "overlaps service_subnet"),
        ("pod_subnet=10.1.0.1/16", "Did you mean 10.1.0.0/16"),
        ("pod_subnet=10.1.0.0/23", "room for 2 nodes"),
        ("etcd_data_dir=/", "would erase"),
        ("etcd_data_dir=/var/lib/", "would erase"),
        ("etcd_data_dir=/etc/ssh", "would erase"),
        ("etcd_data_dir=/data/../etc", "absolute path"),
        ("etcd_data_dir=/var/lib/kubelet/etcd", "overlaps"),
        ("http_proxy=me:hunter2@proxy.test:3128", "URL"),
        ("http_proxy=http://me:hunter2/x@proxy.test", "URL"),
        ("kubernetes_apt_key_fingerprints=ABCD", "fingerprint"),
        ("node_labels=a b=c", "has the key"),
        ("node_taints=gpu=true", "Effect"),
        ('cluster_name="a\\nb"', "line break"),
        ('kubeadm_patches={"Cluster": {}}', "its keys are"),
        ('registry_mirrors=[{"registry": "a.test", "pasword": "hunter2"}]', "Did you mean password"),
        ('registry_mirrors=[{"registry": "../x", "url": "https://a.test"}]', "key registry"),
        ('teams=[{"name": "a"}, {"name": "b", "gpus": "hunter2"}]', "entry 2 of 2"),
        ("ansible_connection=local", "only ssh"),
        ("ansible_become_method=su", "only sudo"),
    ],
)
def test_a_bad_value_is_reported_once(site, line, told):
    (blocker,) = site.cluster(line).blockers
    assert told in str(blocker)
    assert "hunter2" not in str(blocker)


@pytest.mark.parametrize(
    ("hosts", "told"),
    [
        ("a\nb\nc", "need one address"),
        ("a\n[workers]\nA ansible_host=192.0.2.1", "a, A: Duplicate node name"),
        ("a ansible_host=192.0.2.1\n[workers]\n192.0.2.1", "Duplicate address"),
        ("a ip=192.0.2.1\n[workers]\nb ip=192.0.2.1", "Duplicate address"),
        ("gpu_1", "gpu_1: Not a valid node name"),
        ("a ip=10.96.0.5", "overlaps the hosts' addresses"),
        ("192.0.2.1 api_vip=192.0.2.1", "own address"),
        ("a cni=none\n[workers]\nb", "differs between a and b"),
        ("a\n[workers:children]\n_x\n[_x]\nb", "cannot be a label"),
    ],
)
def test_faults_between_hosts(site, hosts, told):
    assert told in site.blockers(hosts=f"[masters]\n{hosts}\n[workers]\nlast")


def test_hosts_behind_one_address_differ_by_port(site):
    hosts = "[masters]\na ansible_port=2201\n[workers]\nb ansible_port=2202"
    assert site.blockers("ansible_host=192.0.2.1", hosts) == ""


def test_an_even_number_of_control_planes_only_warns(site):
    inventory = site.cluster("api_vip=192.0.2.1", "[masters]\na\nb")
    assert "even number" in inventory.warnings[0]
    assert not inventory.blockers
