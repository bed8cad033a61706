"""Real binaries from conda-forge."""

import asyncio
import shutil
from pathlib import Path

from bootstrap.errors import Failed
from bootstrap.lab.artifacts.cache import Progress, cached
from bootstrap.lab.artifacts.versions import CNI_PLUGINS, COREDNS, HELM

CHANNEL = "conda-forge"


def kubernetes(version: str, progress: Progress) -> Path:
    specs = [f"kubernetes-{part}=={version}" for part in ("server", "node", "client")]
    return _prefix(f"kubernetes-{version}", specs, f"Kubernetes {version}", progress) / "bin"


def cni_plugins(progress: Progress) -> Path:
    return _prefix("cni-plugins", [f"cni-plugins=={CNI_PLUGINS}"], "the CNI plugins", progress) / "lib/cni"


def coredns(progress: Progress) -> Path:
    return _prefix("coredns", [f"coredns=={COREDNS}"], "CoreDNS", progress) / "bin/coredns"


def helm(progress: Progress) -> Path:
    return _prefix("helm", [f"kubernetes-helm=={HELM}"], "Helm", progress) / "bin/helm"


def _prefix(name: str, specs: list[str], what: str, progress: Progress) -> Path:
    def fill(prefix: Path) -> None:
        try:
            asyncio.run(_install(specs, prefix))
        except Exception as error:  # rattler's errors have no base class of their own.
            raise Failed(f"Could not get {what} from {CHANNEL}: {error}") from error

    return cached(name, specs, fill, what, progress)


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler  # Slow to import, and not needed once the cache is filled.

    records = await rattler.solve(
        [CHANNEL], specs, platforms=["linux-64", "noarch"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, cache_dir=prefix / "downloads", show_progress=False)
    shutil.rmtree(prefix / "downloads")
