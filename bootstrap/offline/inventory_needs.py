"""Lists what an inventory needs from a bundle. `bootstrap bundle` gathers that list, and other commands check it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from bootstrap.adapters import role_sources
from bootstrap.addons import site_charts
from bootstrap.addons.plan import addon_facts
from bootstrap.addons.render import Rendered, is_wanted, render
from bootstrap.host.kubernetes import images
from bootstrap.host.packages.manager import PackageSet
from bootstrap.inventory import offline_settings
from bootstrap.model import Host, Inventory
from bootstrap.observation import Observation
from bootstrap.offline import role_downloads
from bootstrap.offline.plan import image_names
from bootstrap.offline.plan.manifest import Profile, digest
from bootstrap.offline.plan.needs import Kubeadm, Needs
from bootstrap.offline.plan.systems import System
from bootstrap.state.survey import Survey

_ETHERNET_MTU = 1500
# The keys of kubeadm's ClusterConfiguration that choose images, apart from those in etcd.local.
_KUBEADM_IMAGE_KEYS = ("apiVersion", "kind", "kubernetesVersion", "imageRepository", "dns")
# Maps each setting with a load check's image to whether that check can run on the host.
LOAD_IMAGES: dict[str, Callable[[Host], object]] = {
    "load_probe_image": lambda host: True,
    "load_nccl_image": role_downloads.may_have_gpus,
    "load_dcgm_image": role_downloads.may_have_gpus,
    "load_fio_image": lambda host: host.settings["load_storage_path"] or host.settings["load_storage_class"],
    "load_pytorch_image": lambda host: (
        role_downloads.may_have_gpus(host) and host.settings["training_operator"]
    ),
}


def installer_of(host: Host) -> str:
    """Returns the path of the host's installer image in the bundle, or "" if the host has none."""
    sha256 = host.settings["reimage_image_sha256"]
    return offline_settings.installer_path(sha256) if sha256 and host.settings["reimage_image"] else ""


def declared_systems(host: Host) -> set[System]:
    return {System.named(f"{name}-{host.settings['bundle_arch']}") for name in host.settings["bundle_os"]}


def _profile(host: Host, system: System, is_installed: bool) -> Profile:
    sets, settings = role_downloads.package_sets(host, system), host.settings
    if any(each.get("dkms") for role_sets in sets.values() for each in role_sets):
        if is_installed or not (settings["bundle_kernels"] or settings["os_kernel"]):
            sets["the current kernel"] = [PackageSet(packages={system.current_headers: ""})]
        # Ubuntu 22.04's newer kernels build modules with gcc-12, and their headers do not depend on that package.
        if system.codename == "jammy":
            sets["the kernel's compiler"] = [PackageSet(packages={"gcc-12": ""})]
    for entry in settings["bundle_packages"]:
        name, _, version = entry.partition("=")
        sets[f"bundle_packages ({name})"] = [PackageSet(packages={name: version})]
    return Profile(system=str(system), sets=sets, installer=is_installed)


def _kubeadm(settings: Mapping[str, Any], profile: Profile) -> Kubeadm:
    full = images.configuration(settings)
    configuration = {key: full[key] for key in _KUBEADM_IMAGE_KEYS if key in full}
    etcd = full.get("etcd", {}).get("local", {})
    configuration["etcd"] = {"local": {key: value for key, value in etcd.items() if key.startswith("image")}}
    return Kubeadm(profile["sets"]["kubernetes_packages"][0], configuration)


def _addons(inventory: Inventory, cni: str) -> Iterator[Rendered]:
    survey = Survey(inventory, Observation({}))
    facts = addon_facts.as_declared(survey, role_sources.catalog())
    hosts = [
        replace(
            each,
            has_gpus=each.has_gpus or role_downloads.may_have_gpus(inventory.hosts[each.name]),
            mtu=_ETHERNET_MTU,
        )
        for each in facts.hosts
    ]
    facts = replace(facts, hosts=hosts, cni=cni or facts.cni)
    return (
        render(addon, facts) for addon in site_charts.all_addons(survey).values() if is_wanted(addon, facts)
    )


def needs_of(
    inventory: Inventory,
    installers: Mapping[str, str],
    probed: Mapping[str, Collection[System]] = {},
    cni: str = "",
) -> Needs:
    """Returns the needs of an inventory whose download settings point at a bundle.

    `installers` maps installer images to the systems that they install, as in a manifest. `probed` maps host names to
    the systems that were found on those hosts. `cni` is the pod network of an existing cluster.
    """
    needs, seen = Needs(), set()
    for host in inventory.hosts.values():
        settings, installer = host.settings, installer_of(host)
        installed = {System.named(installers[installer])} if installer in installers else set()
        needs.installers.update(filter(None, [installer]))
        needs.images.update(settings[name] for name, is_used in LOAD_IMAGES.items() if is_used(host))
        kind = (
            role_downloads.kind_of(host),
            repr([settings["bundle_packages"], settings["kubeadm_patches"]]),
        )
        for system in sorted({*declared_systems(host), *installed, *probed.get(host.name, ())}):
            if (kind, system, system in installed) in seen:
                continue
            seen.add((kind, system, system in installed))
            profile = _profile(host, system, system in installed)
            needs.systems.add(system)
            needs.profiles[digest(profile)] = profile
            needs.images.add(role_downloads.pause_image(host, system))
            for url, sha256 in role_downloads.archives(host, system).items():
                needs.archives[offline_settings.path_of(url)] = sha256
                if not sha256:
                    needs.archives[f"{offline_settings.path_of(url)}.sha256sum"] = ""
            if host.control_plane:
                kubeadm = _kubeadm(settings, profile)
                needs.kubeadm[kubeadm.key] = kubeadm
    for rendered in _addons(inventory, cni):
        if rendered.addon.chart:
            needs.charts.append(rendered)
        # An add-on without a chart has its image in its values, even if it renders no objects without the hosts.
        objects = rendered.objects if rendered.addon.chart else [rendered.values, *rendered.objects]
        found = image_names.in_objects(objects, rendered.version, needs.systems)
        needs.images.update(name for name, is_certain in found.items() if is_certain)
    needs.images = set(map(image_names.full_name, [*needs.images, *inventory.settings["bundle_images"]]))
    return needs
