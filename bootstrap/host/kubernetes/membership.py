"""Which cluster this host belongs to, and how far it got in joining."""

from __future__ import annotations

import base64
import hashlib
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from .. import files
from ..api import kube
from ..os import processes
from ..shell import attempt, scaled

# This marker file shows that an init, join or reset began on this host and has not succeeded. It is written before
# kubeadm starts. When an init or join succeeds, the shell that runs kubeadm renames the file to MEMBER. A finished
# reset deletes the file.
UNFINISHED = files.STATE / "unfinished.json"
# The shell that runs kubeadm creates this file when `kubeadm init` or `join` fails. The file's modification time shows
# when the attempt ended.
GAVE_UP = files.STATE / "gave-up"
MEMBER = files.STATE / "member.json"
# This empty file shows that another installer first joined this host, after a restore or a new join has replaced the
# MEMBER record that said so. A reset deletes the file.
WAS_ADOPTED = files.STATE / "was-adopted"
# This file marks a restore in progress. It exists on each control plane from the start of the restore until that host
# joins again. On the one host that receives the backup's data, the file stays until the whole restore ends.
RESTORING = files.STATE / "restoring.json"
# During a restore, this folder holds the uploaded backup until `kubeadm init` uses it.
STAGED_BACKUP = files.STATE / "staged-backup"
SAVED_CONTROL_PLANE = files.STATE / "control-plane-before"
KUBELET_CONF = kube.KUBERNETES / "kubelet.conf"
# The kubelet's certificates and kubeadm's files for the kubelet stay here, whatever --root-dir is.
KUBELET_HOME = Path("/var/lib/kubelet")
_KUBELET_CERTIFICATE = KUBELET_HOME / "pki/kubelet-client-current.pem"
KUBEADM_SECONDS = 1200
CNI_CONFIGS = Path("/etc/cni/net.d")
_OTHER_DISTRIBUTIONS = ("/var/lib/rancher/k3s", "/var/lib/rancher/rke2", "/var/lib/k0s", "/var/snap/microk8s")


class Membership(TypedDict):
    # The SHA-256 of the cluster's CA certificate; empty on a host that has none.
    ca: str
    joined: bool
    control_plane: bool
    # "init", "join" or "reset" if that action was begun and not finished. Otherwise empty.
    unfinished: str
    # The name, address and data folders that the host joined with. None unless the host is in a cluster now, and
    # bootstrap joined it or took it over from another installer.
    record: dict[str, str] | None
    folders_in_use: dict[str, str]
    node_name: str
    leftovers: list[str]
    cni_configs: list[str]
    encrypts_secrets: bool
    certificates_expire: float | None
    # Set during a restore. "backup" is the backup's id, and "seeded" says whether this host got the backup's data.
    restoring: dict[str, Any] | None


def decode_certificate(path: Path) -> dict[str, Any]:
    fields = attempt(
        ["openssl", "x509", "-in", str(path), "-noout", "-subject", "-enddate", "-nameopt", "RFC2253"]
    ).out
    return dict(line.partition("=")[::2] for line in fields.splitlines())


def ca_fingerprint() -> str:
    embedded = kube.kubeconfig_field(KUBELET_CONF, "certificate-authority-data")
    try:
        pem = files.read(kube.PKI / "ca.crt") or base64.b64decode(embedded).decode()
        first = pem[: pem.index(ssl.PEM_FOOTER) + len(ssl.PEM_FOOTER)]
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(first.strip())).hexdigest()
    except ValueError:
        return ""


def _registered_name() -> str:
    subject = decode_certificate(_KUBELET_CERTIFICATE).get("subject", "")
    return str(subject.partition("CN=system:node:")[2].split(",")[0])


def certificates_expire() -> float | None:
    """Returns the earliest expiry of the certificates in the PKI folder, except the CAs, which kubeadm cannot renew."""
    ends = [
        decode_certificate(path).get("notAfter")
        for path in kube.PKI.rglob("*.crt")
        if not path.stem.endswith("ca")
    ]
    return min((ssl.cert_time_to_seconds(end) for end in ends if end), default=None)


def _leftovers(node: Mapping[str, str]) -> list[str]:
    folders = (kube.MANIFESTS, kube.PKI, Path(node["etcd_data_dir"]), Path("/var/lib/etcd"))
    found = {
        str(folder)
        for folder in folders
        if any(not entry.name.startswith(".") and entry.name != "lost+found" for entry in folder.glob("*"))
    }
    others = (
        *_OTHER_DISTRIBUTIONS,
        str(KUBELET_CONF),
        str(_KUBELET_CERTIFICATE),
    )
    return sorted(found | {path for path in others if Path(path).exists()})


def unfinished() -> dict[str, Any] | None:
    """Returns the record of an init, join or reset that began on this host and did not finish, or None.

    The record is ignored if the CA certificate was written after that attempt ended. Someone has then set the host up
    by hand, and the host must not be erased as a failed attempt. An attempt that left no time of failure counts as
    having ended at kubeadm's time limit.
    """
    marker, ca = files.load_record(UNFINISHED), kube.PKI / "ca.crt"
    if not marker or not ca.exists():
        return marker
    ended = (
        GAVE_UP.stat().st_mtime if GAVE_UP.exists() else UNFINISHED.stat().st_mtime + scaled(KUBEADM_SECONDS)
    )
    return marker if ca.stat().st_mtime <= ended else None


def begin(marker: Mapping[str, Any]) -> None:
    GAVE_UP.unlink(missing_ok=True)
    files.save_record(UNFINISHED, marker)


def is_joined() -> bool:
    """Whether this host is a member of a cluster.

    A host with an unfinished init, join or reset does not count. A control plane counts even while its kubelet.conf is
    missing for a repair, because it still has an etcd member.
    """
    has_part = KUBELET_CONF.exists() or (kube.MANIFESTS / "etcd.yaml").exists()
    return has_part and bool(ca_fingerprint()) and not unfinished()


def _folders_in_use() -> dict[str, str]:
    """Returns the data folders of a node that bootstrap did not set up."""
    kubelet = " ".join(files.read(f"/proc/{pid}/cmdline") for pid in processes.ids("kubelet"))
    places = {
        "containerd_data_dir": (
            r"^root\s*=\s*.([^\"']+)",
            files.read("/etc/containerd/config.toml"),
            "/var/lib/containerd",
        ),
        "kubelet_data_dir": (r"--root-dir[=\0]([^\0]+)", kubelet, str(KUBELET_HOME)),
        "etcd_data_dir": (r"--data-dir=(\S+)", files.read(kube.MANIFESTS / "etcd.yaml"), ""),
    }
    return {
        name: found[1].rstrip("/") if (found := re.search(pattern, text, re.MULTILINE)) else usual
        for name, (pattern, text, usual) in places.items()
    }


def read(node: Mapping[str, str]) -> Membership:
    marker = unfinished()
    member = files.load_record(MEMBER)
    ca = ca_fingerprint()
    joined = is_joined()
    record = member["node"] if member and joined else None
    has_manifest = (kube.MANIFESTS / "kube-apiserver.yaml").exists()
    return {
        "ca": ca,
        "joined": joined,
        "control_plane": has_manifest or bool(member and member["control_plane"]),
        "unfinished": marker["action"] if marker else "",
        "record": record,
        "folders_in_use": _folders_in_use() if joined and not record else {},
        "node_name": record["name"] if record else _registered_name() if joined else "",
        "leftovers": [] if joined or marker else _leftovers(node),
        "cni_configs": sorted(
            path.name for path in CNI_CONFIGS.glob("*") if path.suffix in (".conf", ".conflist", ".json")
        ),
        "encrypts_secrets": bool(kube.api_server_flag("encryption-provider-config")),
        "certificates_expire": certificates_expire() if has_manifest else None,
        "restoring": files.load_record(RESTORING),
    }


def adopt(node: Mapping[str, str], control_plane: bool) -> None:
    UNFINISHED.unlink(missing_ok=True)
    files.save_record(MEMBER, {"action": "adopt", "node": node, "control_plane": control_plane, "config": ""})


def was_adopted() -> bool:
    """Whether another installer joined this host, and bootstrap has not reset it since. A restore is no reset."""
    member = files.load_record(MEMBER)
    return WAS_ADOPTED.exists() or (member["action"] == "adopt" if member else is_joined())


def remember_adoption() -> None:
    """Keeps the result of `was_adopted`. Call this before the MEMBER record is deleted or replaced."""
    if was_adopted():
        files.write(WAS_ADOPTED, "")
