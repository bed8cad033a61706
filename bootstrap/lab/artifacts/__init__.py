"""Everything that the lab builds once and keeps in the cache."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bootstrap.lab.artifacts import apt, debian, host_image, kubernetes_packages, registry
from bootstrap.lab.artifacts.cache import Progress


@dataclass(frozen=True)
class Artifacts:
    host_image: Path
    debian_archives: dict[str, str]
    kubernetes_repository: Path
    kubernetes_key_fingerprint: str
    registry: Path


def prepare(progress: Progress) -> Artifacts:
    with ThreadPoolExecutor() as pool:
        image = pool.submit(host_image.build, progress)
        packages = pool.submit(kubernetes_packages.build, progress)
        images = pool.submit(registry.build, progress)
    return Artifacts(
        host_image=image.result(),
        debian_archives=debian.archives(debian.host_system(progress)),
        kubernetes_repository=packages.result(),
        kubernetes_key_fingerprint=apt.fingerprint(packages.result()),
        registry=images.result(),
    )
