"""Sites with GPUs, and what an add-on makes of a site."""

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
    """None if the inventory does not ask for it."""
    addon, facts = catalog()[name], facts_of(site)
    return render(addon, facts) if is_wanted(addon, facts) else None


def refusals(name, site):
    return [str(problem) for problem in catalog()[name].ask("problems", facts_of(site)) or ()]


def installed(site):
    """As `cluster` leaves the hosts and the add-ons."""
    view = site.built().view["addons"]
    for name, its in site.plan(addons=True).addons.items():
        objects = {
            key: {"path": key, "digest": digest(each), "fields": "ours", "kept": key.startswith("Namespace")}
            for key, each in addon_plan.objects_of(its.rendered).items()
        }
        record = {
            "scope": addon_plan.scope_of(its.rendered), "version": its.rendered.version, "revision": 1,
            "digest": addon_plan.chart_digest(its.rendered), "objects": objects, "workloads": [],
            "remember": addon_plan.to_remember(its.rendered), "ready": True, "has_worked": True,
        }  # fmt: skip
        view["installed"][name] = {
            "record": record,
            "drifted": [],
            "missing": [],
            "short": [],
            "outdated_nodes": [],
        }
        if its.addon.chart:
            view["releases"][f"{its.addon.namespace}/{name}"] = {
                "status": "deployed",
                "revision": 1,
                "ours": True,
            }
    return site


def work(site, limit=None, **options):
    """By add-on, what would change or is pending."""
    return {n: its.steps for n, its in site.plan(limit, addons=True, **options).addons.items() if its.steps}
