"""Reads the settings of a node that another installer set up, so that bootstrap's roles keep them when adopting it."""

from __future__ import annotations

import json
import re
import shlex
import tempfile
from pathlib import Path
from typing import TypedDict

from .. import files
from ..api import kube
from ..shell import HostError, run
from . import membership

PODS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
_CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
_KUBELET_ENVIRONMENT = Path("/etc/default/kubelet")
_OUR_KUBELET_FLAGS = re.compile(r"--(?:node-ip|root-dir|config-dir)[= ]\S+")


class ControlPlane(TypedDict):
    """The configuration of a control plane that another installer built. Every value in the mappings is YAML text."""

    # The KubeletConfiguration and KubeProxyConfiguration that the cluster stores, keyed by kind.
    documents: dict[str, str]
    # `running` maps each static pod to its manifest on this host. `generated` maps each to the manifest that kubeadm
    # would make from the cluster's stored configuration. Differences between the two are edits made by hand.
    running: dict[str, str]
    generated: dict[str, str]


def _runs_adopted_configuration() -> bool:
    """Whether another installer joined this node, and the control_plane role has not reconfigured it since.

    It makes no difference whether bootstrap has taken the node over.
    """
    member = files.load_record(membership.MEMBER) or {"action": "adopt", "config": ""}
    return bool(membership.is_joined() and member["action"] == "adopt" and not member["config"])


def kubelet_flags() -> str:
    """Returns the flags in KUBELET_EXTRA_ARGS that bootstrap does not set itself, if another installer joined the node.

    The flags are escaped, so that the kubernetes_packages role can write them back inside double quotes.
    """
    values = re.findall(
        r"^\s*KUBELET_EXTRA_ARGS=(.*)", files.read(_KUBELET_ENVIRONMENT).replace("\\\n", " "), re.M
    )
    if not values or not membership.was_adopted():
        return ""
    try:
        flags = " ".join(shlex.split(values[-1]))
    except ValueError as error:
        raise HostError(f"KUBELET_EXTRA_ARGS in {_KUBELET_ENVIRONMENT} cannot be read: {error}.") from None
    return re.sub(r'["\\]', r"\\\g<0>", " ".join(_OUR_KUBELET_FLAGS.sub("", flags).split()))


def _generated(configuration: str) -> dict[str, str]:
    endpoint = {
        "advertiseAddress": kube.api_server_flag("advertise-address"),
        "bindPort": int(kube.api_server_flag("secure-port")),
    }
    version = re.search(r"^apiVersion: (\S+)", configuration, re.MULTILINE)
    init = {
        "apiVersion": version and version[1],
        "kind": "InitConfiguration",
        "localAPIEndpoint": endpoint,
        "nodeRegistration": {"criSocket": "unix:///run/containerd/containerd.sock"},
    }
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "kubeadm.yaml")
        config.write_text(f"{json.dumps(init)}\n---\n{configuration}")
        for phase in (["control-plane", "all"], ["etcd", "local"]):
            command = ["kubeadm", "init", "phase", *phase, "--dry-run", f"--config={config}"]
            run(command, env={"KUBEADM_INIT_DRYRUN_DIR": folder})
        return {path.stem: path.read_text() for path in Path(folder).rglob("*.yaml") if path.stem in PODS}


def control_plane(configuration: str) -> ControlPlane | None:
    """Returns the configuration of a control plane that another installer built.

    Returns None if bootstrap built this control plane or has reconfigured it.
    """
    if not _runs_adopted_configuration():
        return None
    places = {
        "KubeletConfiguration": ("kubelet-config", "kubelet"),
        "KubeProxyConfiguration": ("kube-proxy", "config.conf"),
    }
    documents = {
        kind: found["data"][key]
        for kind, (name, key) in places.items()
        if (found := kube.find(f"{_CONFIG_MAPS}/{name}")) and key in found.get("data", {})
    }
    running = {pod: files.read(kube.MANIFESTS / f"{pod}.yaml") for pod in PODS}
    return {"documents": documents, "running": running, "generated": _generated(configuration)}
