"""Which resolver file the kubelet gives to pods on this host.

`kubeadm init` stores its own host's answer for the whole cluster, and a kubelet that lacks that file starts no pods.
"""

from __future__ import annotations

import re
from pathlib import Path

from .. import files
from . import units

PLAIN = "/etc/resolv.conf"
# Lists the real servers behind systemd-resolved's stub, which pods cannot reach.
RESOLVED = "/run/systemd/resolve/resolv.conf"
_STUB = "127.0.0.53"
_KUBEADM_CONFIG = Path("/var/lib/kubelet/config.yaml")
_OUR_CONFIG = Path("/etc/kubernetes/kubelet.conf.d/50-bootstrap.conf")
_HOSTS_FILE = "the resolver file for pods"
_KUBEADMS_FILE = "the resolver file in kubeadm's kubelet configuration"


def nameservers(path: str) -> list[str]:
    return re.findall(r"^\s*nameserver\s+(\S+)", files.read(path), re.MULTILINE)


def is_loopback(server: str) -> bool:
    return server.startswith("127.") or server == "::1"


def file_for_pods() -> str:
    """As kubeadm would choose on this host, unless systemd-resolved is unused and knows no server."""
    # The stub's address keeps the answer steady while systemd-resolved restarts, or waits for DHCP.
    if nameservers(PLAIN) == [_STUB] and Path(RESOLVED).exists():
        return RESOLVED
    unit = "systemd-resolved.service"
    knows_servers = not all(map(is_loopback, nameservers(RESOLVED)))
    return RESOLVED if knows_servers and units.is_running(units.show(unit)[unit]) else PLAIN


def _named_in(config: Path) -> str:
    found = re.search(r"^resolvConf:[ \t]*(.*)", files.read(config), re.MULTILINE)
    return found[1].strip("\"' ") if found else PLAIN


def facts() -> dict[str, str]:
    """What `kubelet_setting` decides by, for a receipt to record and the probe to compare."""
    inherited = _named_in(_KUBEADM_CONFIG) if _KUBEADM_CONFIG.exists() else "none"
    return {_HOSTS_FILE: file_for_pods(), _KUBEADMS_FILE: inherited}


def kubelet_setting() -> tuple[dict[str, str], dict[str, str]]:
    """The fields for the kubelet's drop-in, and the facts that they depend on.

    A node that already has a working file from kubeadm keeps its drop-in, since a new one would restart the kubelet.
    """
    known = facts()
    wanted, inherited = known[_HOSTS_FILE], known[_KUBEADMS_FILE]
    is_sites_own = inherited not in (PLAIN, RESOLVED, "none") and Path(inherited).exists()
    if "\nresolvConf:" not in files.read(_OUR_CONFIG) and (inherited == wanted or is_sites_own):
        return {}, known
    return {"resolvConf": wanted}, {_HOSTS_FILE: wanted}
