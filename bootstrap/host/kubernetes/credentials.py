"""Short-lived credentials for joining, made on a control plane."""

from __future__ import annotations

import secrets
import string
import time
from pathlib import Path
from typing import TypedDict

from ..api import cluster_view, kube

ENCRYPTION_FILE = "encryption.yaml"
_LIFETIME = 1800
SHARED = (
    "ca.key",
    "sa.key",
    "sa.pub",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "etcd/ca.crt",
    "etcd/ca.key",
)


class Credentials(TypedDict):
    token: str
    # By path, relative to the PKI folder unless absolute.
    files: dict[str, str]


def issue(control_plane: bool) -> Credentials:
    """The CA keys travel inside SSH, so unlike with `kubeadm --upload-certs` they never rest in the cluster."""
    name, secret = (
        "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(n)) for n in (6, 16)
    )
    token = {
        "metadata": {"name": f"bootstrap-token-{name}"},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "description": cluster_view.TOKEN_DESCRIPTION,
            "token-id": name,
            "token-secret": secret,
            "expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + _LIFETIME)),
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }
    kube.expect("POST", f"{cluster_view.SYSTEM}/secrets", token)
    paths = ["ca.crt"]
    if control_plane:
        # An adopted cluster keeps these two wherever its builder put them.
        paths += [
            *SHARED,
            *filter(None, map(kube.api_server_flag, ("encryption-provider-config", "audit-policy-file"))),
        ]
    return {"token": f"{name}.{secret}", "files": {path: Path(kube.PKI, path).read_text() for path in paths}}


def revoke() -> None:
    """Also revokes what killed runs left behind."""
    for name in cluster_view.our_tokens():
        kube.delete(f"{cluster_view.SYSTEM}/secrets/{name}")
