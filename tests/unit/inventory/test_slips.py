"""Mistakes that Ansible accepts silently, and reads differently from what the inventory's author meant."""

import json
import shlex

import pytest

from bootstrap.errors import Refused
from bootstrap.inventory.variables import Variables
from tests.unit.inventory.conftest import HOSTS, VERSIONS

KUBESPRAY = "[kube_control_plane]\ncp1\n[etcd:children]\nkube_control_plane\n[kube_node]\nw1\n"


def with_yaml(site, text, **options):
    site.write("group_vars/all.yml", text)
    return site.cluster(**options)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("pod_subnets", "pod_subnet"),
        ("reimage_disc", "reimage_disk"),
        ("kuberentes_version", "kubernetes_version"),
        ("kubernets_verison", "kubernetes_version"),
        ("API_VIP", "api_vip"),
        ("gpuCount", "gpu_count"),
        ("gpu-count", "gpu_count"),
        ("vip_api", "api_vip"),
        ("CNI", "cni"),
        ("ansible_usr", "ansible_user"),
        ("ansibel_host", "ansible_host"),
    ],
)
def test_a_near_miss_is_refused_unless_it_is_declared(site, name, meant):
    told = site.blockers(f"{name}=hunter2")
    assert f"Did you mean {meant}?" in told and "hunter2" not in told
    declared = site.cluster(f"{name}=x\nslurm_user=x\nother_variables={name},slurm_*")
    assert (declared.blockers, declared.warnings) == ((), ())


@pytest.mark.parametrize(
    "name", ["rank", "ip6", "team", "kubeadm_patches_dir", "ansible_scp_extra_args", "ansible_su_pass"]
)
def test_another_word_is_no_near_miss(site, name):
    assert not site.blockers(f"{name}=x")


@pytest.mark.parametrize(
    "file",
    [
        *("group_vars/Workers.yml", "group_vars/wokers.yml", "group_vars/all.YML", "group_vars/all.yml.txt"),
        *(
            "group_vars/all.ini",
            "group_vars/all/main.txt",
            "host_vars/W1.yml",
            "host_vars/w1.example.test.yml",
        ),
    ],
)
def test_a_file_that_is_never_read_is_named(site, file):
    site.write(file, "gpu_count: 8\n")
    inventory = site.cluster()
    (warning,) = inventory.warnings
    assert file in warning
    assert inventory.hosts["w1"].settings["gpu_count"] == 0


@pytest.mark.parametrize("folder", ["group_var", "group-vars", "Group_vars", "hostvars"])
def test_a_folder_that_is_never_read_is_named(site, folder):
    site.write(f"{folder}/all.yml", "gpu_count: 8\n")
    assert f"The folder {folder} is never read" in site.cluster().warnings[0]


@pytest.mark.parametrize(("read", "unread"), [("all.yml", "all.yaml"), ("all/vault.yml", "all.yml")])
def test_a_file_that_another_hides_is_named(site, read, unread):
    site.write(f"group_vars/{read}", "rack: read\n")
    site.write(f"group_vars/{unread}", "rack: unread\n")
    inventory = site.cluster()
    assert inventory.settings["rack"] == "read"
    assert f"group_vars/{unread} is never read" in inventory.warnings[0]


def test_files_that_are_read_and_notes_are_not_named(site):
    files = ("all/a.yml", "all/more/b", "all/.c.yml.swp", "README.md", "workers", "control_plane.json")
    for file in (*(f"group_vars/{name}" for name in files), "host_vars/nas.example.test.yaml"):
        site.write(file, "{}")
    assert site.cluster(hosts=f"nas.example.test\n{HOSTS}").warnings == ()


@pytest.mark.parametrize("hosts", [KUBESPRAY, "[kube-master]\ncp1\n[kube-node]\nw1\n"])
def test_the_groups_that_kubespray_makes_carry_their_variables(site, hosts):
    site.write("group_vars/k8s_cluster/net.yml", "pod_subnet: 10.233.64.0/18\nrack: cluster\n")
    site.write("group_vars/kube_node.yml", "rack: node\n")
    inventory = site.cluster(hosts=hosts, limit="k8s_cluster")
    assert (inventory.settings["pod_subnet"], inventory.warnings) == ("10.233.64.0/18", ())
    found = {name: (host.settings["rack"], host.worker, host.pools) for name, host in inventory.hosts.items()}
    assert found == {"cp1": ("cluster", False, ()), "w1": ("node", True, ())}


@pytest.mark.parametrize(("enabled", "servers"), [("true", ["a.example.test"]), ("false", [])])
def test_kubespray_s_stock_settings(site, enabled, servers):
    stock = f"ntp_enabled: {enabled}\nntp_servers: [a.example.test iburst]\nkubeadm_patches: []\n"
    inventory = with_yaml(site, stock, hosts=KUBESPRAY)
    assert (inventory.blockers, inventory.settings["ntp_servers"]) == ((), servers)


@pytest.mark.parametrize("opening", ["", "--- "], ids=["json", "yaml"])
def test_versions_keep_their_digits_in_free_form_values(site, opening):
    values = '{"calico": {"image": {"tag": 1.30}, "ratio": 0.50, "scale": 2.0, "replicas": 2}}'
    settings = with_yaml(
        site, f'{opening}{{"os_packages": {{"foo": 2.10}}, "addon_values": {values}}}'
    ).settings
    assert settings["os_packages"] == {"foo": "2.10"}
    assert settings["addon_values"]["calico"] == {
        "image": {"tag": "1.30"},
        "ratio": 0.5,
        "scale": 2,
        "replicas": 2,
    }


def test_a_number_that_may_be_a_version_is_refused(site):
    assert "Quote it" in str(with_yaml(site, "addon_values: {calico: {channel: 1.30}}").blockers)


@pytest.mark.parametrize("quote", ['"', "'"], ids=["json", "python"])
def test_versions_keep_their_digits_in_an_ini_files_lists_and_mappings(site, quote):
    def everywhere(name, value):
        line = f"{name}={value}".replace('"', quote)
        return (
            site.cluster(line),
            site.cluster(hosts=f"[masters]\ncp1 {shlex.quote(line)}\n"),
            site.cluster(extra_vars=(json.dumps(dict([line.split("=")])),)),
        )

    values = '{"calico": {"é": "{{ 1 + 1 }}", "tag": 1.30, "name": [2.10], "ratio": -0.50, "replicas": 2}}'
    for inventory in everywhere("addon_values", values)[:2]:
        expected = {"é": 2, "tag": "1.30", "name": ["2.10"], "ratio": -0.5, "replicas": 2}
        assert inventory.settings["addon_values"]["calico"] == expected
    for inventory in everywhere("os_packages", '{"foo": 2.10}'):
        assert inventory.settings["os_packages"] == {"foo": "2.10"}
    for inventory in everywhere("addon_values", '{"calico": {"channel": 1.30}}'):
        assert "Quote it" in str(inventory.blockers)


def test_prices_are_not_read_as_octal_or_in_base_60(site):
    prices = with_yaml(site, "gpu_prices:\n  H100: 010\n  L4: 2:50\n").settings["gpu_prices"]
    assert prices == {"H100": "010", "L4": "2:50"}


def test_whole_numbers_are_read_as_ansible_reads_them_or_refused(site):
    assert with_yaml(site, "reboot_timeout: 1_800").settings["reboot_timeout"] == 1800
    assert "octal" in str(with_yaml(site, "gpu_count: 010").blockers)


def test_off_needs_no_quotes(site):
    inventory = with_yaml(site, "mig_layout: off")
    assert (inventory.blockers, inventory.settings["mig_layout"]) == ((), ["off"])


@pytest.mark.parametrize("separator", [" ", ";", "; ", ", "])
def test_ports_are_split_at_any_separator(site, separator):
    settings = site.cluster(f"infiniband_ports=mlx5_0{separator}mlx5_1:2").settings
    assert settings["infiniband_ports"] == ["mlx5_0", "mlx5_1:2"]


def test_one_name_with_two_addresses_is_refused_within_a_file(site):
    twice = "[control_plane]\ncp1\n[workers]\nw1 ansible_host=192.0.2.1\nw1 ansible_host=192.0.2.{}\n"
    assert "w1: It is listed with different addresses" in site.blockers(hosts=twice.format(2))
    assert not site.blockers(hosts=twice.format(1))


def test_a_group_that_is_listed_as_a_host_is_refused(site):
    hosts = "[control_plane]\ncp1\n[training]\ngpu1\n[workers]\ntraining\n"
    assert "list it under [workers:children]" in site.blockers(hosts=hosts)


def test_no_break_spaces_separate_a_host_s_variables(site):
    line = "cp1 ansible_port=2222 rack=a".replace(" ", "\N{NO-BREAK SPACE}")
    host = site.cluster(hosts=f"[control_plane]\n{line} ansible_password='a\N{NO-BREAK SPACE}b'\n").hosts[
        "cp1"
    ]
    found = (host.connection.port, host.settings["rack"], host.connection.password)
    assert found == (2222, "a", "a\N{NO-BREAK SPACE}b")


def test_files_that_are_no_inventory_are_named_for_what_they_are(site):
    listing = json.dumps({"_meta": {"hostvars": {}}, "control_plane": {"hosts": ["cp1"]}})
    assert "ansible-inventory --list" in site.refusal(listing, "hosts.json")
    assert "it is empty" in site.refusal("", "hosts.json")
    assert "kubeconfig" in site.refusal("apiVersion: v1\nclusters: []\nkind: Config\n", "admin.conf")


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("kubelet_config: {maxPod: 200}", "Did you mean maxPods?"),
        ("kubelet_config: {logging: {verbocity: 3}}", "Did you mean verbosity?"),
        ("kubeadm_patches: {ClusterConfiguration: {apiserver: {}}}", "Did you mean apiServer?"),
        (
            "kubeadm_patches: {ClusterConfiguration: {scheduler: {extraArgs: [{name: v, vaule: x}]}}}",
            "value?",
        ),
        ("kubeadm_patches: {KubeProxyConfiguration: {ipvs: {strictArp: true}}}", "Did you mean strictARP?"),
        ("kubeadm_patches: {ClusterConfiguration: {certSANs: []}}", "its indentation"),
    ],
)
def test_a_misspelt_field_of_kubernetes_is_refused(site, text, told):
    (blocker,) = with_yaml(site, text, extra_vars=("kubernetes_version=1.34.3",)).blockers
    assert told in str(blocker)


def test_a_newer_kubernetes_may_have_new_fields_but_no_typos(site):
    inventory = with_yaml(site, "kubelet_config: {brandNew: 1, featureGates: {Any: true}}")
    assert (inventory.blockers, len(inventory.warnings)) == ((), 1)
    assert with_yaml(site, "kubelet_config: {maxpods: 1}").blockers


@pytest.fixture
def renderings(monkeypatch):
    done, render = [], Variables._render
    monkeypatch.setattr(Variables, "_render", lambda *given: done.append(given[1]) or render(*given))
    return done


def test_a_list_of_every_host_s_address_is_rendered_once_for_a_group(site, renderings):
    hosts = "[control_plane]\ncp1 ansible_host=192.0.2.1\n[workers]\n"
    hosts += "".join(f"w{n} ansible_host=192.0.2.{n}\n" for n in range(2, 6))
    inventory = site.cluster(
        "no_proxy={{ groups['all'] | map('extract', hostvars, 'ansible_host') | list }}", hosts
    )
    assert inventory.hosts["w5"].settings["no_proxy"] == [f"192.0.2.{n}" for n in range(1, 6)]
    assert len(renderings) == 2


def test_a_template_that_walks_a_large_fleet_for_each_host_is_refused_before_the_work(site, renderings):
    rack = "rack=r{{ groups['all'].index(inventory_hostname) // 2 }}\n"
    assert [host.settings["rack"] for host in site.cluster(rack).hosts.values()] == ["r0", "r0", "r1"]
    renderings.clear()
    with pytest.raises(Refused, match=r"rack loops over .* limit of 2,000,000"):
        site.read(f"[control_plane]\ncp1\n[workers]\nw[1:3000]\n{VERSIONS}{rack}")
    assert len(renderings) <= 1


def test_a_template_about_its_own_host_has_no_limit(site):
    rack = "rack={{ hostvars[inventory_hostname].inventory_hostname.split('-') | map('lower') | first }}"
    assert (
        site.cluster(rack, "[control_plane]\ncp1\n[workers]\nw[1:210]-a\n").hosts["w9-a"].settings["rack"]
        == "w9"
    )


def test_a_space_invents_no_entry(site):
    assert with_yaml(site, "ntp_servers: [a.test iburst prefer]").settings["ntp_servers"] == ["a.test"]
    assert with_yaml(site, "ntp_servers: [server b.test]").blockers
    assert with_yaml(site, "local_disks: [/dev/disk/by-label/a b]").settings["local_disks"] == [
        "/dev/disk/by-label/a b"
    ]
