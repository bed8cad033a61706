import json

from bootstrap.addons.catalog import catalog
from tests.unit.addons.sites import gpu_site, rendered
from tests.unit.builders import Site

PLUGIN = "nvidia-device-plugin"


def test_entries_name_only_entries_that_come_earlier():
    names = list(catalog())
    for addon in catalog().values():
        assert set(addon.after) <= set(names[: names.index(addon.name)]), addon.name
        assert bool(addon.chart) <= bool(addon.repository and addon.version and addon.namespace), addon.name


def test_the_plugin_is_for_clusters_with_gpus():
    assert rendered(PLUGIN, Site()) is None
    assert rendered(PLUGIN, gpu_site(gpu_plugin="none")) is None
    configs = rendered(PLUGIN, gpu_site()).values["config"]
    assert "sharing" not in json.loads(configs["map"][configs["default"]])
    assert json.loads(configs["map"]["slices-4"])["sharing"]["timeSlicing"]["resources"] == [
        {"name": "nvidia.com/gpu", "replicas": 4}
    ]


def test_mirrors_versions_and_overrides_apply():
    site = gpu_site(
        addon_versions={PLUGIN: "v0.20.1"},
        addon_chart_mirror="https://charts.example.test",
        addon_registries={"nvcr.io": "mirror.example.test/nv/"},
        addon_values={PLUGIN: {"image": {"tag": "own"}}},
    )
    plugin = rendered(PLUGIN, site)
    assert (plugin.version, plugin.repository) == ("0.20.1", "https://charts.example.test")
    assert plugin.values["image"] == {
        "repository": "mirror.example.test/nv/nvidia/k8s-device-plugin",
        "tag": "own",
    }
    assert plugin.values["nfd"]["image"]["repository"].startswith("registry.k8s.io/")


def test_text_stays_text():
    odd = 'x"\nkind: {{ y }} #é'
    classes = rendered("priority-classes", Site(addon_values={"priority-classes": {"low": odd}}))
    assert [each["value"] for each in classes.objects] == [1000000, odd]
