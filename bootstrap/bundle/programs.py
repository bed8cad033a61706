"""The Kubernetes programs and the Helm that `bootstrap bundle` runs. They come out of the bundle itself."""

import json
import platform
import shutil
import tarfile
from functools import cached_property
from pathlib import Path

from bootstrap.bundle.gathering import Gathering, run_program
from bootstrap.bundle.packages.resolver import Resolver
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.offline.plan.needs import Kubeadm, Needs


def own_architecture() -> str:
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


class Programs:
    def __init__(self, gathering: Gathering, resolver: Resolver, needs: Needs) -> None:
        self._gathering, self._resolver, self._needs = gathering, resolver, needs

    def _from_package(self, kubeadm: Kubeadm, name: str) -> Path:
        return self._resolver.unpacked(kubeadm.package_set, name, own_architecture()) / "usr/bin" / name

    def kubeadm_images(self, kubeadm: Kubeadm) -> list[str]:
        config = self._gathering.private / "kubeadm.json"
        config.write_text(json.dumps(kubeadm.configuration))
        command = (self._from_package(kubeadm, "kubeadm"), "config", "images", "list", "--config", config)
        return run_program(f"list the images of {kubeadm.title}", command).decode().split()

    @cached_property
    def kubectl(self) -> Path:
        return self._from_package(next(iter(self._needs.kubeadm.values())), "kubectl")

    @cached_property
    def helm(self) -> Path:
        """The Helm that the control planes get, if it runs on this machine. Otherwise this machine's own Helm."""
        for path, sha256 in self._needs.archives.items():
            if Path(path).match(f"helm-v*-linux-{own_architecture()}.tar.gz"):
                self._gathering.fetch(path, sha256)
                return self._unpack_helm(path)
        if own := shutil.which("helm"):
            return Path(own)
        found = (
            "The control planes have another architecture than this machine, so their Helm cannot run here."
        )
        raise Refused(Problem(found, "Install Helm on this machine."))

    def _unpack_helm(self, path: str) -> Path:
        program = self._gathering.private / "helm"
        with tarfile.open(self._gathering.draft.locate(path)) as archive:
            for member in archive:
                if (
                    Path(member.name).name == "helm"
                    and member.isfile()
                    and (content := archive.extractfile(member))
                ):
                    program.write_bytes(content.read())
                    program.chmod(0o700)
                    return program
        raise Failed(Problem(f"{Path(path).name} holds no program named helm.", "Check helm_repository."))
