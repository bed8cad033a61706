"""Everything that the lab builds once and keeps in the cache."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bootstrap.lab.artifacts import (
    apt,
    containerd,
    debian,
    helm,
    kubernetes_packages,
    nvidia_packages,
    registry,
)
from bootstrap.lab.artifacts.cache import Progress


@dataclass(frozen=True)
class Artifacts:
    debian_archives: dict[str, str]
    # Maps the first part of a URL's path to the folder of that apt repository.
    repositories: dict[str, Path]
    registry: Path
    # Maps the first part of a URL's path to a folder of plain downloads.
    downloads: dict[str, Path]

    @property
    def helm_sha256(self) -> str:
        return helm.checksum(self.downloads["helm"])

    @property
    def containerd_releases(self) -> list[containerd.Release]:
        return containerd.releases(self.downloads["containerd"])

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: apt.fingerprint(root) for name, root in self.repositories.items()}


def prepare(progress: Progress) -> Artifacts:
    with ThreadPoolExecutor() as pool:
        runtimes = pool.submit(containerd.build, progress)
        packages = pool.submit(kubernetes_packages.build, progress)
        nvidia = pool.submit(nvidia_packages.build, progress)
        images = pool.submit(registry.build, progress)
        program = pool.submit(helm.archive, progress)
        charts = pool.submit(helm.charts, progress)
    return Artifacts(
        debian_archives=debian.archives(progress),
        repositories={
            "kubernetes": packages.result(),
            **{name: nvidia.result() / name for name in (nvidia_packages.CUDA, nvidia_packages.TOOLKIT)},
        },
        registry=images.result(),
        downloads={"helm": program.result(), "charts": charts.result(), "containerd": runtimes.result()},
    )
