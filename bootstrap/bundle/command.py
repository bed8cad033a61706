"""`bundle`: lists what the inventory needs, fetches what the bundle lacks, and writes the manifest last."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from bootstrap.adapters import role_sources
from bootstrap.adapters.private_folders import private_folder
from bootstrap.addons.plan import addon_checks
from bootstrap.bundle import charts, installers, wheels
from bootstrap.bundle.draft import open_draft
from bootstrap.bundle.gathering import Gathering, Kind, NotFound, in_parallel
from bootstrap.bundle.images import Images
from bootstrap.bundle.packages.resolver import Resolver
from bootstrap.bundle.programs import Programs
from bootstrap.errors import BootstrapError, Failed, Problem, Refused, grouped
from bootstrap.host.bundle.bundle_service import LOCAL_URL
from bootstrap.inventory import offline_settings
from bootstrap.model import Inventory
from bootstrap.offline.inventory_needs import declared_systems, installer_of, needs_of
from bootstrap.offline.plan import image_names, systems
from bootstrap.offline.plan.manifest import digest
from bootstrap.offline.plan.needs import Needs, chart_keys, lacking
from bootstrap.offline.stored_bundle import MANIFEST, sha256_of


@dataclass(frozen=True)
class Gathered:
    # Maps each kind to the URLs or names of the things of that kind, sorted.
    items: Mapping[Kind, list[str]]
    warnings: list[str]
    # The size of the whole bundle, and of the files that this run added. Both are 0 with --list.
    total_bytes: int = 0
    new_bytes: int = 0
    manifest_sha256: str = ""


def _refuse_what_cannot_work(inventory: Inventory, programs: list[str]) -> None:
    problems = [*inventory.blockers] or [*addon_checks.inventory_problems(inventory, role_sources.catalog())]
    problems += [
        Problem(
            "The inventory does not say which OS it has.",
            "Set bundle_os, for example to ubuntu24.04, or set reimage_image and reimage_image_sha256.",
            (host.name,),
        )
        for host in inventory.hosts.values()
        if not (inventory.blockers or declared_systems(host) or installer_of(host))
    ]
    if missing := [program for program in programs if not shutil.which(program)]:
        step = "Run it on Debian or Ubuntu, with the package skopeo installed."
        problems.append(Problem(f"`bundle` needs {' and '.join(missing)} on this machine.", step))
    if problems:
        raise Refused(*grouped(problems))


def _os_upstreams(inventory: Inventory, installed: Mapping[str, str]) -> dict[str, str]:
    """Maps the folder of each OS archive to its URL. The first host that names a mirror for an archive decides."""
    chosen: dict[str, str] = {}
    for host in inventory.hosts.values():
        mirror, security = (
            host.settings[f"reimage_{name}_url"].rstrip("/") for name in ("mirror", "security_mirror")
        )
        installer = installed.get(installer_of(host))
        for system in [systems.System.named(installer)] if installer else declared_systems(host):
            if mirror:
                chosen.setdefault(system.archive_path, mirror)
            if mirror and security != "none":
                chosen.setdefault(system.security_archive_path, security or f"{mirror}-security")
    return systems.UPSTREAMS | chosen


def _packages(gathering: Gathering, resolver: Resolver, needs: Needs) -> None:
    manifest = gathering.draft.manifest
    profiles = [resolver.add(profile, is_current=True) for profile in needs.profiles.values()]
    for earlier in (each for each in manifest["profiles"] if digest(each) not in needs.profiles):
        try:
            profiles.append(resolver.add(earlier, is_current=False))
        except NotFound as error:
            gathering.warnings.append(f"The bundle no longer covers an earlier inventory. {error.found}")
    resolver.fetch_chosen()
    manifest["profiles"] = [
        profile for _, profile in sorted({digest(each): each for each in profiles}.items())
    ]


def _archives(gathering: Gathering, needs: Needs) -> None:
    in_parallel(lambda path: gathering.include("file", path, needs.archives[path]), needs.archives)
    for path in needs.archives:
        if not gathering.only_lists and f"{path}.sha256sum" in needs.archives:
            published = gathering.draft.locate(f"{path}.sha256sum").read_text(errors="replace")[:64]
            gathering.fetch(path, published)


def _charts_and_images(gathering: Gathering, resolver: Resolver, needs: Needs, inventory: Inventory) -> None:
    programs, lists = Programs(gathering, resolver, needs), gathering.draft.manifest["image_lists"]
    mirrors = (mirror for host in inventory.hosts.values() for mirror in host.settings["registry_mirrors"])
    images = Images(
        gathering, list({digest(each): each for each in mirrors if each["url"] != LOCAL_URL}.values())
    )
    for key, kubeadm in needs.kubeadm.items():
        lists[key] = sorted(map(image_names.full_name, programs.kubeadm_images(kubeadm)))
    for name in sorted(needs.images.union(*(lists[key] for key in needs.kubeadm))):
        images.include(name, needs.architectures)
    helm = charts.Charts(gathering, programs, inventory.settings["kubernetes_version"])
    for rendered in needs.charts:
        objects = helm.objects(rendered)
        for system, key in sorted(chart_keys(rendered, needs.systems).items()):
            lists[key] = []
            for name, is_certain in sorted(
                image_names.in_objects(objects, rendered.version, [system]).items()
            ):
                try:
                    images.include(name, {system.arch})
                    lists[key].append(name)
                except NotFound:
                    if is_certain:
                        raise
                    gathering.warnings.append(
                        f"The add-on {rendered.addon.name} mentions {name}, and no registry has such an image."
                    )
    helm.write_index()
    images.write_layout()


@contextlib.contextmanager
def _masking(secrets: frozenset[str]) -> Iterator[None]:
    def scrub(text: str) -> str:
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    try:
        yield
    except BootstrapError as error:
        error.mask(scrub)
        raise


def bundle(
    inventory: Inventory, folder: Path | None, with_wheels: bool, phase: Callable[[str], None]
) -> Gathered:
    """Makes or extends the bundle in `folder`. If `folder` is None, only lists what a bundle would hold."""
    _refuse_what_cannot_work(inventory, ["apt-get", "dpkg-deb", *(["skopeo"] if folder else [])])
    with (
        _masking(inventory.secrets),
        private_folder(Path(tempfile.gettempdir()), "bootstrap-bundle-") as private,
        open_draft((folder or private / "bundle").absolute()) as draft,
    ):
        if not inventory.upstreams:
            inventory = offline_settings.redirected(inventory, draft.folder)
        upstreams = dict(inventory.upstreams)
        gathering = Gathering(draft, upstreams, private, only_lists=not folder)
        installers.include(gathering, inventory)
        upstreams |= _os_upstreams(inventory, draft.manifest["installers"])
        needs = needs_of(inventory, draft.manifest["installers"])
        charts.refuse_clashes(needs.charts)
        phase(f"Gathering the packages for {', '.join(sorted(map(str, needs.systems)))}")
        resolver = Resolver(gathering)
        _packages(gathering, resolver, needs)
        phase("Gathering the archives, charts and images")
        _archives(gathering, needs)
        _charts_and_images(gathering, resolver, needs, inventory)
        if with_wheels:
            phase("Gathering the wheels")
            wheels.include(gathering)
        items = {kind: sorted(names) for kind, names in sorted(gathering.items.items())}
        warnings = list(dict.fromkeys(gathering.warnings))
        if not folder:
            return Gathered(items, warnings)
        if gaps := lacking(needs, draft.manifest):
            raise Failed(f"The bundle would still lack {'; '.join(gaps)}.")
        if lost := [path for path in draft.damaged if not draft.has(path)]:
            warnings.append(
                f"Damaged files that only an earlier inventory needs are dropped: {', '.join(lost)}."
            )
        draft.commit()
        total = sum(file["size"] for file in draft.manifest["files"].values())
        return Gathered(items, warnings, total, draft.new_bytes, sha256_of(draft.folder / MANIFEST))
