"""Refuses a bundle that is damaged, or that lacks something which the inventory needs."""

from dataclasses import replace

from bootstrap.errors import Problem, Refused
from bootstrap.inventory import offline_settings
from bootstrap.model import Inventory
from bootstrap.offline.inventory_needs import needs_of
from bootstrap.offline.plan import deliveries, needs
from bootstrap.offline.stored_bundle import StoredBundle
from bootstrap.state.survey import Survey
from bootstrap.waits import waiting

_MOST_LISTED = 8


def _listed(lines: list[str]) -> str:
    rest = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
    return "; ".join([*lines[:_MOST_LISTED], *rest])


def _with_version(inventory: Inventory, version: str) -> Inventory:
    hosts = {
        name: replace(host, settings={**host.settings, "kubernetes_version": version})
        for name, host in inventory.hosts.items()
    }
    return replace(inventory, hosts=hosts)


def _gaps(bundle: StoredBundle, inventory: Inventory, survey: Survey | None) -> list[Problem]:
    probed, cni, running = {}, "", inventory.settings["kubernetes_version"]
    if survey:
        probed = {
            host.name: [system] for host in survey.answered if (system := deliveries.system_of(survey, host))
        }
        # During an upgrade, `survey` itself gives the version that the cluster is to get.
        cni, running = survey.cni, Survey(inventory, survey.observation).running_version

    def lacking(wanted: Inventory) -> list[str]:
        return needs.lacking(needs_of(wanted, bundle.manifest["installers"], probed, cni), bundle.manifest)

    step = "On a connected machine, run `bootstrap bundle` with this inventory and this bundle as its output"
    if gaps := lacking(inventory):
        advice = "." if not any("all packages" in gap for gap in gaps) else ", with that OS in bundle_os."
        return [Problem(f"The bundle {bundle.folder} lacks {_listed(gaps)}.", step + advice)]
    if running != inventory.settings["kubernetes_version"] and (
        gaps := lacking(_with_version(inventory, running))
    ):
        found = f"The cluster still runs Kubernetes {running}, and the bundle {bundle.folder} lacks {_listed(gaps)}."
        return [Problem(found, f"{step}, and with -e kubernetes_version={running}.")]
    return []


def checked_bundle(inventory: Inventory, survey: Survey | None = None) -> StoredBundle | None:
    """Returns the bundle that offline_bundle names, or None if that is not set.

    Raises `Refused` unless the bundle is whole and has all that the inventory needs. With `survey`, the bundle must
    also suit the systems that the hosts really run, and the Kubernetes version that the cluster runs.
    """
    if not (folder := offline_settings.bundle_folder(inventory)):
        return None
    bundle = StoredBundle(folder)
    problems = _gaps(bundle, inventory, survey)
    with waiting("the check of the offline bundle's files"):
        faults = [f"{path} {fault}" for path, fault in bundle.faults().items()]
    if faults:
        step = "Copy the bundle again, or run `bootstrap bundle` on a connected machine to fetch those files again."
        problems.insert(0, Problem(f"The bundle {folder} is damaged: {_listed(faults)}.", step))
    if problems:
        raise Refused(*problems)
    return bundle
