"""Erasing a node's cluster state. Packages and images stay."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from .. import files, receipts
from ..api import kube
from ..health import health_install
from ..os import units
from ..shell import HostError, attempt, run, wait_until
from . import membership

# The roles whose work a reset undoes.
CLUSTER_ROLES = ("control_plane", "node_join", "pod_network", "api_endpoint")
_BALANCER_UNITS = ("keepalived.service", "haproxy.service")
_KUBELET_ENTRIES = ("pods", "plugins", "plugins_registry", "pod-resources", "*_manager_state", "*_pods_state")
_CHAINS = re.compile(r"KUBE-|CNI-|BOOTSTRAP-PODS|cali[-:]|CILIUM_")
POD_ROUTE_PROTOCOL = "111"
_CALICO_ROUTE_PROTOCOL = "80"
# A subfolder of etcd's data folder, which exists while a snapshot is being unpacked.
ETCD_DRAFT = ".restoring"


def _ctr(*arguments: str) -> list[str]:
    return attempt(["ctr", "--namespace", "k8s.io", *arguments], 120).out.split()


def stop_pods() -> None:
    attempt(["systemctl", "stop", "kubelet.service"], 120)
    attempt(["systemctl", "start", "containerd.service"], 120)
    # kubeadm stops the pods through CRI, which releases their networks. Only the cleanup-node phase is run. A full
    # `kubeadm reset` would also remove the host's etcd member, and bootstrap decides that separately.
    phase = [
        "kubeadm",
        "reset",
        "phase",
        "cleanup-node",
        "--cri-socket",
        "unix:///run/containerd/containerd.sock",
    ]
    attempt(phase, 300)
    if tasks := _ctr("tasks", "list", "--quiet"):
        _ctr("tasks", "delete", "--force", *tasks)
    if not wait_until(lambda: not _ctr("tasks", "list", "--quiet"), 60):
        raise HostError("Some containers cannot be stopped. Reboot the host, and run this again.")


def _mounts_within(entries: Sequence[Path]) -> list[str]:
    points = (line.split()[1] for line in files.read("/proc/self/mounts").splitlines())
    plain = (re.sub(r"\\(\d{3})", lambda escape: chr(int(escape[1], 8)), point) for point in points)
    return sorted((point for point in plain if any(map(Path(point).is_relative_to, entries))), reverse=True)


def _empty(folder: Path, only: Sequence[str] = ("*",)) -> None:
    """Deletes the folder's entries that match `only`. The folder stays, because it may be a mount point.

    A mount below the folder is somebody's volume, so it is unmounted first and its content is never deleted.
    """
    entries = [
        entry for pattern in only for entry in folder.resolve().glob(pattern) if entry.name != "lost+found"
    ]
    for point in _mounts_within(entries):
        attempt(["umount", point], 60)
    if still_mounted := _mounts_within(entries):
        raise HostError(
            f"{still_mounted[0]} is still mounted, so {folder} was kept. Unmount it, and run this again."
        )
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


def erase_cluster_state(node: Mapping[str, str]) -> None:
    stop_pods()
    # In the two data folders, only etcd's and the kubelet's own entries are deleted, because such a folder may be the
    # root of a disk that also holds datasets. /var/lib/kubelet is always emptied, even if it is the data folder.
    _empty(Path(node["etcd_data_dir"]), only=["member", ETCD_DRAFT])
    _empty(Path(node["kubelet_data_dir"]), only=_KUBELET_ENTRIES)
    for folder in (membership.KUBELET_HOME, kube.PKI, kube.MANIFESTS):
        _empty(folder)
    for kubeconfig in kube.KUBERNETES.glob("*.conf"):
        kubeconfig.unlink()


def _remove_pod_network() -> None:
    for folder in (membership.CNI_CONFIGS, Path("/var/lib/cni"), Path("/var/lib/calico")):
        _empty(folder)
    for link in ("cni0", "vxlan.calico", "cilium_host", "cilium_vxlan"):
        attempt(["ip", "link", "delete", link])
    for protocol in (POD_ROUTE_PROTOCOL, _CALICO_ROUTE_PROTOCOL):
        attempt(["ip", "route", "flush", "proto", protocol])
    for tool in ("iptables", "ip6tables"):
        saved = attempt([f"{tool}-save"]).out
        if _CHAINS.search(saved):
            kept = Path("/run/bootstrap/iptables")
            files.write(kept, "".join(line for line in saved.splitlines(True) if not _CHAINS.search(line)))
            run([f"{tool}-restore", str(kept)])


def has_cluster_state(node: Mapping[str, str]) -> bool:
    state = membership.read(node)
    left = any((receipts.FOLDER / f"{role}.json").exists() for role in CLUSTER_ROLES)
    return bool(state["joined"] or state["unfinished"] or state["leftovers"] or state["restoring"] or left)


def _disable(names: Sequence[str]) -> None:
    for unit in names:
        if units.Service(unit, []).is_ours:
            run(["systemctl", "disable", "--now", unit], 120)


def step_down() -> None:
    """Stops bootstrap's keepalived and HAProxy, which gives up the virtual IP. Stops the API server too if it is ready.

    Otherwise clients would hang on this API server once the host's etcd member is removed.
    """
    _disable(_BALANCER_UNITS)
    address = kube.local_api()
    if kube.is_ready(address):
        (kube.MANIFESTS / "kube-apiserver.yaml").unlink()
        wait_until(lambda: not kube.is_ready(address), 30)


def as_joined(node: Mapping[str, str]) -> Mapping[str, str]:
    """Returns the name, address and data folders that the node joined with, or `node` if they were not recorded.

    `node` comes from the inventory, which may have changed since the join.
    """
    earlier = membership.unfinished() or files.load_record(membership.MEMBER)
    return dict(earlier["node"]) if earlier else node


def forget_restore() -> None:
    files.remove_tree(membership.STAGED_BACKUP)
    membership.RESTORING.unlink(missing_ok=True)


def reset(node: Mapping[str, str]) -> None:
    forget_restore()
    membership.WAS_ADOPTED.unlink(missing_ok=True)
    health_install.remove()
    leave_cluster(node)


def leave_cluster(node: Mapping[str, str]) -> None:
    node = as_joined(node)
    membership.begin({"action": "reset", "node": node})
    _disable(["bootstrap-pod-routes.service", *_BALANCER_UNITS])
    erase_cluster_state(node)
    files.remove_tree(membership.SAVED_CONTROL_PLANE)
    _remove_pod_network()
    root_kubeconfig = Path("/root/.kube/config")
    if root_kubeconfig.is_symlink() and root_kubeconfig.readlink() == kube.ADMIN_CONF:
        root_kubeconfig.unlink()
    for record in (*(receipts.FOLDER / f"{role}.json" for role in CLUSTER_ROLES), membership.MEMBER):
        record.unlink(missing_ok=True)
    membership.UNFINISHED.unlink()
    if leftovers := membership.read(node)["leftovers"]:
        raise HostError(
            f"{', '.join(leftovers)} belongs to another installer. Remove it with that installer."
        )


def flush() -> None:
    """Writes cached data to disk. `reimage` calls this before it restarts the host into the installer.

    A job's last checkpoint may still be in memory, on its way to a disk that the reimage keeps.
    """
    os.sync()
