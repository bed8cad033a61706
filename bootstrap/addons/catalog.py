"""The add-ons: each folder in `entries/` is one, named as the folder is, with - for _.

addon.yml       the fields of `Addon`
values.yml.j2   optional: the chart's values, over which `addon_values` is laid
objects.yml.j2  optional: objects of our own, as YAML documents, applied after the chart
rules.py        optional: any of these pure functions, each taking `Facts`
                  problems   yields a `Problem` for each reason to refuse; asked even if the add-on is off
                  warnings   yields text
                  context    returns more variables for the templates
                  remember   returns JSON that later runs get as `facts.remembered`
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import yaml

from bootstrap.addons.facts import Facts

ENTRIES = Path(__file__).with_name("entries")


@dataclass(frozen=True)
class Addon:
    name: str
    # None for one of the site's own charts.
    folder: Path | None
    # A Jinja expression over the templates' variables: whether the inventory asks for it.
    when: str
    # Made if it is missing, open to privileged pods, and never deleted. Each object names its own.
    namespace: str = ""
    # Of the chart or, without one, of whatever the templates use `version` for.
    version: str = ""
    # The release takes the add-on's name. The repository is https:// or oci://.
    chart: str = ""
    repository: str = field(default="", repr=False)
    # A chart of the same repository and version that holds only CRDs, which are applied first.
    crds_chart: str = ""
    # For a project with no chart: this folder of REPOSITORY/VERSION.tar.gz is built with Kustomize, under the
    # values as a kustomization, and installed as a chart.
    kustomization: str = ""
    # Helm applies on the client's side, for a chart that leaves a null which server-side apply refuses.
    client_side: bool = False
    # Add-ons that have to be ready first, if they are wanted at all.
    after: Sequence[str] = ()
    # Add-ons that have to be removed before this one is installed.
    excludes: Sequence[str] = ()
    # A DaemonSet that is not ours and runs an image of such a name shows that someone else has installed it.
    foreign_images: Sequence[str] = ()
    # Namespaces in which its operator makes workloads. They are waited for like the chart's own.
    operands: Sequence[str] = ()
    # Workloads, as "KIND NAMESPACE/NAME", that its operator must have made before it counts as ready.
    expects: Sequence[str] = ()
    timeout: int = 600
    # Values, as dotted paths, that `addon_values` may not set.
    fixed_values: Sequence[str] = ()
    # Values, as dotted paths, whose change restarts no node's own pod. `cluster` need not hold those back.
    harmless_values: Sequence[str] = ()
    # By the chart's minor version, the oldest and the newest Kubernetes that its makers test it with.
    tested_kubernetes: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)
    # An expression like `when`: whether its OnDelete DaemonSets disturb a node, so that `upgrade` restarts them.
    restarts_in_drain: str = ""
    # It goes in before nodes can be Ready, and a change of it is for `upgrade`.
    pod_network: bool = False
    advertises_gpus: bool = False
    # A failed change goes back to the release before. Not for what migrates data.
    rolls_back: bool = False
    # Its objects follow the inventory even once `when` is false, as for the last item of a list.
    empties: bool = False
    # `upgrade` brings it along with the control plane.
    follows_kubernetes: bool = False
    # Why --remove-addon is refused, and what to do instead.
    not_removable: str = ""
    # For a site's chart, the Helm values from its entry in `site_charts`.
    site_values: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    # Once the add-on has worked, `cluster` leaves every change of its release to `upgrade`.
    changes_wait_for_upgrade: bool = False

    @property
    def is_site_chart(self) -> bool:
        return self.folder is None

    def ask(self, question: str, facts: Facts) -> Any:
        """What that function in its rules.py returns; None without one."""
        rule = _rule(self.folder, question) if self.folder else None
        return rule(facts) if rule else None


@cache
def _rule(folder: Path, name: str) -> Callable[[Facts], Any] | None:
    if not (folder / "rules.py").exists():
        return None
    return getattr(importlib.import_module(f"{__package__}.entries.{folder.name}.rules"), name, None)


@cache
def catalog() -> Mapping[str, Addon]:
    """In the order in which they are installed."""
    found = {}
    for path in sorted(ENTRIES.glob("*/addon.yml")):
        name = path.parent.name.replace("_", "-")
        found[name] = Addon(name, path.parent, **yaml.load(path.read_bytes(), Loader=yaml.CSafeLoader))
    order = TopologicalSorter({name: addon.after for name, addon in found.items()}).static_order()
    return {name: found[name] for name in order if name in found}
