"""Real Kubernetes binaries, packaged and laid out as upstream does it."""

from pathlib import Path

from bootstrap.lab.artifacts import apt, conda
from bootstrap.lab.artifacts.cache import FILES, Progress, cached
from bootstrap.lab.artifacts.versions import CNI_PLUGINS, KUBERNETES

REVISION = "1.1"
UNIT = FILES / "kubernetes/kubelet.service"
DROP_IN = FILES / "kubernetes/10-kubeadm.conf"
RELOAD_UNITS = "#!/bin/sh\n[ ! -d /run/systemd/system ] || systemctl daemon-reload\n"
PRESET_KUBELET = RELOAD_UNITS + '[ -n "$2" ] || systemctl preset kubelet.service\n'


def build(progress: Progress) -> Path:
    releases = {version: conda.kubernetes(version, progress) for version in KUBERNETES}
    plugins = conda.cni_plugins(progress)

    def fill(root: Path) -> None:
        repositories = {
            f"core:/stable:/v{version.rpartition('.')[0]}/deb": _packages(version, binaries, plugins)
            for version, binaries in releases.items()
        }
        apt.publish(root, repositories)

    inputs = [str(path) for path in (plugins, *releases.values())]
    recipe: list[str | Path] = [*inputs, UNIT, DROP_IN, Path(__file__), Path(apt.__file__)]
    return cached("packages", recipe, fill, "the Kubernetes packages", progress)


def _packages(version: str, binaries: Path, plugins: Path) -> list[apt.Package]:
    release = f"{version}-{REVISION}"
    return [
        apt.Package(
            "kubeadm",
            release,
            "Kubernetes cluster installer, packaged for the lab",
            files={
                "/usr/bin/kubeadm": binaries / "kubeadm",
                "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": DROP_IN.read_text(),
            },
        ),
        apt.Package(
            "kubelet",
            release,
            "Kubernetes node agent, packaged for the lab",
            files={
                "/usr/bin/kubelet": binaries / "kubelet",
                "/usr/lib/systemd/system/kubelet.service": UNIT.read_text(),
                "/etc/default/kubelet": "KUBELET_EXTRA_ARGS=\n",
                "/etc/kubernetes/manifests/.kubelet-keep": "",
            },
            relations={"Depends": "iptables, kubernetes-cni, mount, util-linux, libc6"},
            scripts={"postinst": PRESET_KUBELET, "postrm": RELOAD_UNITS},
        ),
        apt.Package(
            "kubectl",
            release,
            "Kubernetes command-line client, packaged for the lab",
            files={"/usr/bin/kubectl": binaries / "kubectl"},
        ),
        apt.Package(
            "kubernetes-cni",
            f"{CNI_PLUGINS}-{REVISION}",
            "Reference CNI plugins, packaged for the lab",
            files={f"/opt/cni/bin/{plugin.name}": plugin for plugin in sorted(plugins.iterdir())},
        ),
    ]
