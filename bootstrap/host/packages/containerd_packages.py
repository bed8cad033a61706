"""Docker's containerd.io conflicts with the distribution's containerd and runc, so a host can have only one kind."""

from __future__ import annotations

from collections.abc import Mapping

from . import dpkg

_DOCKER_PACKAGE = "containerd.io"
_DISTRIBUTION_PACKAGES = ("containerd", "runc")


def among(installed: Mapping[str, dpkg.Package]) -> dict[str, str]:
    """Maps each installed containerd or runc package to its version."""
    return {
        name: installed[name].version
        for name in (_DOCKER_PACKAGE, *_DISTRIBUTION_PACKAGES)
        if name in installed
    }


def conflict(source: str, packages: Mapping[str, str]) -> tuple[str, str] | None:
    """Returns the conflict with containerd_source and the next step, or None if there is no conflict.

    bootstrap never removes the conflicting package itself, because that would also remove Docker.
    """
    if source != "docker" and _DOCKER_PACKAGE in packages:
        version = dpkg.upstream(packages[_DOCKER_PACKAGE])
        return (
            f"It has Docker's package {_DOCKER_PACKAGE} {version}, which conflicts with containerd_source={source}.",
            f"To keep Docker, set containerd_source=docker and containerd_version={version} for this host. "
            f"Or run `apt-get remove {_DOCKER_PACKAGE}` on it, which also removes Docker.",
        )
    if source == "docker" and (names := [name for name in _DISTRIBUTION_PACKAGES if name in packages]):
        return (
            f"It has the distribution's {' and '.join(names)}, which containerd_source=docker would remove.",
            "Set containerd_source=archive or distribution for this host. "
            f"Or run `apt-get remove {' '.join(names)}` on it, which also removes docker.io.",
        )
    return None
