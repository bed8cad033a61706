"""The problems that `inventory` finds in the add-ons' settings without connecting to any host."""

import pytest

from bootstrap.authoring.inventory import checked


@pytest.mark.parametrize(
    ("variables", "found"),
    [
        ("gpu_time_slices=4\ngpu_mps_clients=4", "w1, w2: It has both"),
        ("gpu_mps_clients=4\nmig_layout=1g.10gb*7", "MPS does not work with MIG"),
        ("mig_strategy=single\nmig_layout=1:3g.40gb*2", "needs one profile"),
        ("mig_strategy=single\nmig_layout=0-3:3g.40gb*2\ngpu_count=8", "needs one profile"),
        ("mig_layout=3-1:3g.40gb\naddon_versions=calico=latest", "an exact version"),
        ("gpu_operator_drivers=true", "needs gpu_plugin=operator"),
        ('addon_values={"calcio": {}}', "Did you mean calico?"),
        ('addon_values={"teams": "x"}', "must be a mapping"),
        ('addon_values={"priority-classes": {"hihg": 5}}', "no key hihg. It has high, low."),
        ('addon_values={"teams": {"ingressFrom": null}}', "ingressFrom of teams must be a list"),
        ('addon_values={"teams": {"ingressFrom": "ingress"}}', "ingressFrom of teams must be a list"),
        ('addon_values={"teams": {"clusterRole": 1}}\nteams=[{"name": "a", "mig": {"x": "y"}}]', "MIG quota"),
        ('addon_values={"rdma-device-plugin": {"x": 1}}\naddon_registries={"ghcr.io": 1}', "HOST[:PORT]"),
        ("training_operator=true\naddon_chart_mirror=oci://m.example.test", "source archive"),
        ('teams=[{"name": "kube-system"}]', "a namespace that the cluster needs"),
        ("local_disks=/dev/sda", "no stable name"),
    ],
)
def test_what_cluster_would_refuse_is_a_blocker(site, variables, found):
    assert found in "\n".join(map(str, checked(site.cluster(variables)).blockers))


@pytest.mark.parametrize(
    "variables",
    [
        "gpu_mps_clients=4\nmig_layout=off",
        "mig_strategy=single\nmig_layout=0-3:3g.40gb*2",
        "gpu_time_slices=4\ngpu_mps_clients=4\ngpus_ignored=true",
        'addon_values={"gpu-scheduler": {"replicas": 3}, "calico": {"any": 1}, "teams": null}',
        "training_operator=true\naddon_chart_mirror=oci://m.example.test\n"
        "addon_repositories=training-operator=https://m.example.test",
    ],
)
def test_what_may_work_passes(site, variables):
    assert checked(site.cluster(variables)).blockers == ()


def test_a_faulty_price_is_only_a_warning(site):
    inventory = checked(site.cluster("gpu_prices=H100=$2"))
    assert inventory.blockers == ()
    assert "gpu_prices gives '$2'" in inventory.warnings[-1]
