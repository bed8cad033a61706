"""What the add-ons mean for one node: the labels that they go by, and the pods that wait for its drain."""

from bootstrap.addons import rdma_ports, sharing
from bootstrap.addons.catalog import catalog
from bootstrap.addons.plan import addon_plan
from bootstrap.addons.sharing import Sharing
from bootstrap.host.api.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.state import fabric, node_marks
from bootstrap.state.survey import Survey, once_per_survey

# Pending like roles, though none does them.
GPU_SHARING = "gpu_sharing"
NETWORK_PODS = "network_pods"
DRIVER_PODS = "driver_pods"
# The part of `upgrade` that changes the site's own charts. It drains no node.
SITE_CHARTS = "site charts"
_PLUGINS = {"device-plugin": "nvidia-device-plugin", "operator": "gpu-operator"}
# As the kernel cuts them short.
_NO_JOBS = ("nvidia-device-p", "gpu-feature-dis", "dcgm-exporter", "mps-control-dae", "nvidia-cuda-mps")


def gpu_jobs(probe: Probe) -> list[str]:
    return [process for process in probe["gpu_processes"] if not process.startswith(_NO_JOBS)]


def sharing_label(survey: Survey, host: Host, probe: Probe, has: str | None) -> str | None:
    """It follows the MIG instances that are there, so it is right before and after a change of layout."""
    plugin, state, settings = _PLUGINS.get(host.settings["gpu_plugin"]), probe["gpu"], host.settings
    if sharing.LABEL in settings["node_labels"]:
        return has
    if not plugin or settings["gpus_ignored"] or addon_plan.foreign(survey, catalog()[plugin]):
        return None
    layout = [gpu["mig_devices"] for gpu in state["gpus"]] if state else []
    is_unknown = not layout and not settings["gpu_operator_drivers"]
    if not state or (is_unknown and has) or (settings["gpu_mps_clients"] > 1 and any(layout)):
        return has
    mixed = settings["mig_strategy"] == "mixed" or not sharing.is_uniform(layout)
    wanted = Sharing(mixed, settings["gpu_time_slices"], settings["gpu_mps_clients"])
    return None if wanted == Sharing() else wanted.name


def changes_sharing(node: Node, wanted: str | None) -> bool:
    """A label that the site set for a plugin of its own is never taken off."""
    has = node["labels"].get(sharing.LABEL)
    is_ours = has in sharing.BY_NAME and sharing.LABEL in node_marks.managed(node["annotations"])["labels"]
    return wanted != has and bool(wanted or is_ours)


def labels(survey: Survey, host: Host, probe: Probe, node: Node | None) -> tuple[dict[str, str], list[str]]:
    """The node's labels for now; and the change of sharing that waits for a drain."""
    has = node["labels"].get(sharing.LABEL) if node else None
    wanted, held = sharing_label(survey, host, probe, has), []
    if node and changes_sharing(node, wanted) and (gpu_jobs(probe) or probe["gpu_pods"]):
        held = [f"{has or 'default'} to {wanted or 'default'}, which would lose track of its jobs' GPUs"]
        wanted = has
    found = {sharing.LABEL: wanted} if wanted else {}
    if host.settings["rdma_device_plugin"] and host.worker and fabric.labels(host, probe):
        found |= rdma_ports.label(rdma_ports.interfaces(host.settings, probe))
    return found, held


def advertised_gpus(probe: Probe, label: str | None) -> int | None:
    """How many the plugin offers with that label; None if that cannot be told."""
    kind = sharing.BY_NAME.get(label or "default")
    if not kind or not probe["gpu"] or not probe["gpu"]["gpus"]:
        return None
    return kind.replicas * sum(len(gpu["mig_devices"]) or not gpu["mig"] for gpu in probe["gpu"]["gpus"])


def part_of(addon: str) -> str:
    if addon not in catalog():
        return SITE_CHARTS
    return NETWORK_PODS if catalog()[addon].pod_network else DRIVER_PODS


@once_per_survey
def _outdated_nodes(survey: Survey) -> dict[str, set[str]]:
    return {name: set(present["outdated_nodes"]) for name, present in survey.addons["installed"].items()}


def restarts(survey: Survey, host: Host, plans: dict[str, addon_plan.AddonPlan]) -> dict[str, list[str]]:
    """By part, the add-ons whose pod on this node has to be replaced in a drain."""
    found, outdated = {}, _outdated_nodes(survey)
    for name, its in plans.items():
        if its.rendered and its.rendered.restarts_in_drain and name in outdated:
            runs_here = its.addon.pod_network or survey.probe(host)["gpu"]
            if (its.held and runs_here) or host.node_name in outdated[name]:
                found[part_of(name)] = [f"restarts its pod of {name}"]
    return found
