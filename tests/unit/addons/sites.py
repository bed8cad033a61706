"""Sites with GPUs, and what an add-on makes of a site."""

from bootstrap.adapters import role_sources
from bootstrap.addons.catalog import catalog
from bootstrap.addons.render import is_wanted, render
from bootstrap.plan import addon_facts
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
