import pytest

from bootstrap.addons.secrets import masked
from bootstrap.upgrade.plan.options import UpgradeOptions
from bootstrap.upgrade.plan.planner import make_upgrade_plan
from tests.unit.addons.sites import gpu_site, installed, rendered, work
from tests.unit.builders import Site, busy

PLUGIN = "nvidia-device-plugin"


def set_mtu(site, mtu, *names):
    for name in names or site.probes:
        site.probes[name]["network"]["addresses"][0]["mtu"] = mtu


def test_only_a_cluster_with_a_chart_gets_helm():
    assert "helm" not in Site().plan(addons=True).hosts["cp1"].roles
    hosts = gpu_site().plan(addons=True).hosts
    assert "helm" in hosts["cp1"].roles and "helm" not in hosts["w1"].roles
    assert "addon_values" not in hosts["cp1"].variables


def test_a_rerun_changes_nothing_even_with_hosts_absent():
    site = gpu_site(1, 10, cni="calico")
    set_mtu(site, 9000)
    set_mtu(site, 4000, "w1")
    installed(site)
    assert rendered("calico", site).values["installation"]["calicoNetwork"]["mtu"] == 3950

    site.lose("w1")
    assert not site.plan(addons=True).has_changes and work(site) == {}


def test_other_commands_neither_check_nor_touch_addons():
    assert gpu_site(addon_versions={"nothing": "1"}).plan().addons == {}


def test_limit_without_a_control_plane_leaves_addons_waiting():
    site = gpu_site().built()
    assert work(site, ["w1"]) == {}
    assert PLUGIN in site.plan(["w1"], addons=True).warnings[-1]
    assert PLUGIN in work(site, ["cp1"])


@pytest.mark.parametrize(
    ("state", "step"),
    [
        ({"status": "pending-upgrade", "revision": 2}, "recover its release"),
        ({"revision": 2}, "undo Helm revision 2"),
    ],
)
def test_a_failed_or_edited_release_is_fixed(state, step):
    site = installed(gpu_site())
    site.view["addons"]["releases"][f"{PLUGIN}/{PLUGIN}"].update(state)
    assert work(site)[PLUGIN][0].startswith(step)


@pytest.mark.parametrize(
    "foreign_install",
    [
        {"releases": {f"{PLUGIN}/{PLUGIN}": {"status": "deployed", "revision": 3, "ours": False}}},
        {"other_daemon_sets": {"kube-system/gpus": ["mirror.test:5000/nvidia/k8s-device-plugin:v0.17.0"]}},
    ],
)
def test_someone_elses_plugin_is_left_alone(foreign_install):
    site = gpu_site().built()
    site.view["addons"].update(foreign_install)
    site.set(gpu_time_slices=2)

    plan = site.plan(addons=True)

    assert PLUGIN not in plan.addons and not busy(plan)
    assert any("someone else" in warning for warning in plan.warnings)


def test_a_plugin_of_any_name_that_offers_gpus_blocks_a_second_plugin():
    site = gpu_site().built()
    site.view["nodes"]["w1"]["gpus"] = 80

    plan = site.plan(addons=True)

    assert PLUGIN not in plan.addons
    assert any("offers the GPUs of w1" in warning for warning in plan.warnings)
    site.view["nodes"]["w1"]["ready"] = False
    assert PLUGIN in work(site)


def test_our_own_plugins_gpus_do_not_keep_the_operator_out():
    site = installed(gpu_site())
    site.view["nodes"]["w1"]["gpus"] = 8
    site.set(gpu_plugin="operator")
    assert set(work(site, remove_addons=(PLUGIN,))) == {PLUGIN, "gpu-operator"}


@pytest.mark.parametrize(("setting", "waits"), [("gpu_mps_clients", True), ("gpu_time_slices", False)])
def test_the_plugin_is_not_restarted_under_mps_jobs(setting, waits):
    site = installed(gpu_site(**{setting: 4}))
    site.probes["w1"]["gpu_pods"] = ["serving"]
    assert work(site) == {} and not site.plan(addons=True).warnings

    site.set("w2", node_taints=["example.test/pool=a:NoSchedule"])

    assert (PLUGIN not in work(site)) == waits
    assert any("MPS under the GPU pods on w1" in each for each in site.plan(addons=True).warnings) == waits
    site.probes["w1"]["gpu_pods"] = []
    assert work(site)[PLUGIN] == ["apply changed values"]


def test_under_mps_jobs_the_plugin_is_fixed_but_not_removed():
    site = installed(gpu_site(gpu_mps_clients=4))
    site.probes["w1"]["gpu_pods"] = ["serving"]
    site.view["addons"]["installed"][PLUGIN]["missing"] = ["DaemonSet a/b"]
    assert work(site) == {PLUGIN: ["bring back DaemonSet a/b"]}

    site.set(gpu_plugin="none", gpu_mps_clients=1)
    assert site.refusal(addons=True, remove_addons=(PLUGIN,)).startswith(f"w1: Removing {PLUGIN} would stop")


def test_an_addon_is_removed_only_by_name_and_once_it_is_off():
    site = installed(gpu_site())
    assert "still asks for" in site.refusal(addons=True, remove_addons=(PLUGIN,))
    assert "Did you mean calico?" in site.refusal(addons=True, remove_addons=("callico",))
    site.set(gpu_plugin="none")
    assert work(site) == {}
    assert list(work(site, remove_addons=(PLUGIN,))) == [PLUGIN]

    site.set(gpu_plugin="operator")
    assert f"--remove-addon {PLUGIN}" in site.refusal(addons=True)
    assert set(work(site, remove_addons=(PLUGIN,))) == {PLUGIN, "gpu-operator"}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"addon_versions": {"calico": 3.32}}, "an exact version"),
        ({"addon_versions": {"calico": "--post-renderer=x"}}, "an exact version"),
        ({"addon_repositories": {"calico": "me:hunter2@charts"}}, "must be a URL"),
        ({"addon_values": {"calico": "hunter2"}}, "must be a mapping"),
        ({"addon_values": {"Cilium": {}}}, "Did you mean cilium?"),
        ({"addon_values": {"cilium": {"envoy": {"updateStrategy": {}}}}}, "relies on"),
        ({"teams": [{"name": "kube-public"}]}, "that the cluster needs"),
        ({"teams": [{"name": "a"}, {"name": "a"}]}, "2 times"),
        ({"teams": [{"name": "a", "mig": {"9g.1gb": 1}}]}, "MIG quota"),
    ],
)
def test_bad_settings_are_refused(settings, said):
    refusal = Site(**settings).refusal(addons=True)
    assert said in refusal and "hunter2" not in refusal


def test_cni_is_calico_for_a_new_cluster_and_stays_bridge_for_an_old_one():
    assert "calico" in work(Site(cni="auto"))
    site = installed(Site(cni="bridge"))
    site.set(cni="auto")
    site.add("w3")

    plan = site.plan(addons=True)

    assert busy(plan) == {"w3"} and "pod_network" in plan.hosts["w3"].roles
    assert work(site) == {}


@pytest.mark.parametrize(("old", "new"), [("bridge", "calico"), ("calico", "cilium"), ("cilium", "none")])
def test_a_live_clusters_cni_cannot_change(old, new):
    site = installed(Site(cni=old))
    site.set(cni=new)
    assert f"runs cni={old}" in site.refusal()


def test_an_adopted_pod_network_is_not_overlaid():
    site = Site(cni="none").built()
    site.probes["w1"]["membership"]["cni_configs"] = ["10-flannel.conflist"]
    site.set(cni="auto")
    assert "Set cni=none" in site.refusal()


def test_a_new_node_with_a_smaller_mtu_is_refused():
    site = Site(cni="cilium")
    set_mtu(site, 9000)
    installed(site).add("w3")
    assert site.refusal(addons=True).startswith("w3: Its MTU is 1500")


@pytest.mark.parametrize(("cni", "drained"), [("calico", 0), ("cilium", 5)])
def test_a_change_of_the_pod_network_is_for_upgrade(cni, drained):
    site = installed(Site(cni=cni))
    set_mtu(site, 9000)

    plan = site.plan(addons=True)

    assert not plan.has_changes and plan.addons[cni].pending == ["apply changed values"]
    assert len(make_upgrade_plan(site.survey(), plan, UpgradeOptions()).nodes) == drained
    assert not make_upgrade_plan(site.survey(), plan, UpgradeOptions(only=("os",))).nodes


def test_without_a_pod_network_addons_with_pods_wait():
    assert list(work(gpu_site(cni="none"))) == ["priority-classes"]


def test_values_are_masked_but_images_are_not():
    values = {"image": {"tag": "v9.9.9-x"}, "auth": {"pin": 4711}, "env": [{"value": "open sesame"}]}
    assert (
        masked("pull v9.9.9-x, 4711, open sesame, b3BlbiBzZXNhbWU=", values)
        == "pull v9.9.9-x" + ", ********" * 3
    )
