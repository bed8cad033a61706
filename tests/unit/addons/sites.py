"""Helpers that build test sites with GPUs, and render or install add-ons for those sites."""

from bootstrap.adapters import role_sources
from bootstrap.addons.catalog import catalog
from bootstrap.addons.plan import addon_facts, addon_plan
from bootstrap.addons.render import digest, is_wanted, render
from tests.unit.builders import Site
from tests.unit.gpu.hardware import board, state

DRIVER = "580.178.04"


def gpu_site(control_planes=1, workers=2, **settings):
    site = Site(control_planes, workers, nvidia_driver_version=DRIVER, **settings)
    for name in site.hosts:
        if name.startswith("w"):
            site.probes[name]["gpu"] = state(board(), DRIVER)
    return site


def facts_of(site):
    return addon_facts.facts(site.survey(), role_sources.catalog())


def rendered(name, site):
    """Renders the add-on for the site. Returns None if the inventory does not ask for the add-on."""
    addon, facts = catalog()[name], facts_of(site)
    return render(addon, facts) if is_wanted(addon, facts) else None


def refusals(name, site):
    return [str(problem) for problem in catalog()[name].ask("problems", facts_of(site)) or ()]


def installed(site):
    """Puts the site's hosts and add-ons in the state that a successful `cluster` run leaves."""
    view = site.built().view["addons"]
    for name, plan in site.plan(addons=True).addons.items():
        objects = {
            key: {"path": key, "digest": digest(each), "fields": "ours", "kept": key.startswith("Namespace")}
            for key, each in addon_plan.objects_of(plan.rendered).items()
        }
        record = {
            "scope": addon_plan.scope_of(plan.rendered), "version": plan.rendered.version, "revision": 1,
            "digest": addon_plan.chart_digest(plan.rendered), "objects": objects, "workloads": [],
            "remember": addon_plan.to_remember(plan.rendered), "ready": True, "has_worked": True,
        }  # fmt: skip
        view["installed"][name] = {
            "record": record,
            "drifted": [],
            "missing": [],
            "short": [],
            "outdated_nodes": [],
        }
        if plan.addon.chart:
            view["releases"][f"{plan.addon.namespace}/{name}"] = {
                "status": "deployed",
                "revision": 1,
                "ours": True,
            }
    return site


def work(site, limit=None, **options):
    """Maps each add-on that needs work to its steps, whether they would run now or are pending."""
    return {
        n: plan.steps for n, plan in site.plan(limit, addons=True, **options).addons.items() if plan.steps
    }
