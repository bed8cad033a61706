"""Reports the variables that have no effect, by name only: their values may be secrets."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from bootstrap.errors import name_hosts
from bootstrap.inventory.connection import ALIASES
from bootstrap.inventory.findings import Findings

# What other installers call our settings. They are never obeyed: the rest of their meaning would be lost.
_OTHER_TOOLS = {
    "kubernetes_version": ("kube_version", "k8s_version", "k3s_version", "rke2_version", "kubeadm_version"),
    "pod_subnet": ("kube_pods_subnet", "kube_pod_subnet", "pod_network_cidr", "pod_cidr", "cluster_cidr"),
    "service_subnet": ("kube_service_addresses", "kube_service_subnet", "service_cidr"),
    "cni": ("kube_network_plugin", "network_plugin"),
    "api_vip": ("kube_vip_address", "lb_kube_apiserver_ip", "apiserver_endpoint", "vip"),
    "api_endpoint": (
        "loadbalancer_apiserver",
        "apiserver_loadbalancer_domain_name",
        "control_plane_endpoint",
    ),
    "api_extra_sans": ("supplementary_addresses_in_ssl_keys",),
    "image_repository": ("kube_image_repo",),
}
_OURS = {theirs: ours for ours, names in _OTHER_TOOLS.items() for theirs in names}
_CONNECTION = [name for names in ALIASES.values() for name in names]
# Suggestions are slow to compute, and a file with more unknown names than this is another tool's.
_MOST_COMPARED = 1000


def report_unused(names: Iterable[str], settings: Collection[str], warnings: Findings) -> None:
    ignored = []
    for index, name in enumerate(sorted(set(names).difference(settings, _CONNECTION))):
        if name.startswith(("vault_", "inventory_")):
            continue
        if name in _OURS:
            warnings.add(f"{name} is another tool's setting and is ignored.", f"Set {_OURS[name]} instead.")
        elif index < _MOST_COMPARED and (meant := _meant(name, settings)):
            warnings.add(f"{name} is not a setting and is ignored.", f"Did you mean {meant}?")
        elif not name.startswith("ansible_"):
            # What stands before an = may be a whole line typed in another syntax, value included.
            ignored.append(name if name.isidentifier() else f"{(name.split() or [''])[0].partition(':')[0]}…")
    if ignored:
        warnings.add(f"These variables are not settings and are ignored: {name_hosts(ignored, 30)}.")


def _meant(name: str, settings: Collection[str]) -> str | None:
    spelling = name.lower().replace("-", "_")
    if not spelling.isidentifier():
        return None
    # Ansible has many more variables, whose shared prefix makes them all look alike.
    near = get_close_matches(spelling, _CONNECTION, 1, 0.91)
    if not near and not spelling.startswith("ansible_"):
        near = get_close_matches(spelling, settings, 1, 0.8)
        near = near or [setting for setting in settings if sorted(setting) == sorted(spelling)]
    return near[0] if near else None
