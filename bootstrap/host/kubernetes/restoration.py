"""The steps of a restore that run on a control plane. One host gets the backup's data, and the others join it."""

from __future__ import annotations

import base64
import hashlib
import secrets
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import files
from ..api import kube
from ..api.cluster_view import SYSTEM
from ..shell import HostError, last_lines, run
from . import etcd, etcd_image, membership, teardown
from .credentials import ENCRYPTION_FILE

_SNAPSHOT = membership.STAGED_BACKUP / "snapshot.db"
# This file is written last, so its presence proves that the snapshot is complete and checked.
_CONTENTS = membership.STAGED_BACKUP / "contents.json"
# A restore raises etcd's revision to at least the Unix time multiplied by this number. No real etcd makes this many
# writes a second, so the result is higher than any revision that the cluster reached before.
_REVISIONS_PER_SECOND = 100_000


def receive(offset: int, chunk: str) -> None:
    if not offset:
        _CONTENTS.unlink(missing_ok=True)
        membership.STAGED_BACKUP.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.write(_SNAPSHOT, b"")
    with _SNAPSHOT.open("ab") as file:
        file.write(base64.b64decode(chunk))


def stage(sha256: str, keys: Mapping[str, str], revision: int, etcd_data_dir: str) -> None:
    digest = hashlib.sha256()
    with _SNAPSHOT.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    if digest.hexdigest() != sha256:
        raise HostError(f"{_SNAPSHOT} differs from the snapshot that was sent. Check the disk.")
    folder = files.nearest_existing(etcd_data_dir)
    if (free := shutil.disk_usage(folder).free) < (size := _SNAPSHOT.stat().st_size):
        raise HostError(f"{folder} has {free >> 20} MiB free, and etcd needs {size >> 20} MiB. Make room.")
    files.save_record(_CONTENTS, {"keys": keys, "revision": revision})


def unstage() -> None:
    files.remove_tree(membership.STAGED_BACKUP)


def begin(backup_id: str) -> None:
    files.save_record(membership.RESTORING, {"backup": backup_id, "seeded": False})


def clear(node: Mapping[str, str]) -> str:
    """Erases the host's cluster state, but first moves its etcd data to a folder under /var/backups/bootstrap.

    Returns that folder, or "" if there was no data to keep.
    """
    membership.remember_adoption()
    node = teardown.as_joined(node)
    data = Path(node["etcd_data_dir"], "member")
    marker = membership.unfinished() or {}
    kept = ""
    # etcd data that an unfinished init or join left is not kept. It is only a copy of the backup or of another member.
    if data.exists() and marker.get("action") not in ("init", "join"):
        kept = marker.get("kept") or str(
            etcd.SNAPSHOTS / time.strftime("before-restore-%Y%m%d-%H%M%S", time.gmtime())
        )
        Path(kept).mkdir(mode=0o700, parents=True, exist_ok=True)
        key = Path(kube.api_server_flag("encryption-provider-config"))
        if key.is_file():
            files.write(Path(kept, ENCRYPTION_FILE), key.read_bytes())
        membership.begin({"action": "reset", "node": node, "kept": kept})
        teardown.stop_pods()
        _move(data, Path(kept, "member"))
    teardown.leave_cluster(node)
    return kept


def _move(source: Path, target: Path) -> None:
    """Moves a folder so that the target appears only when complete. The caller erases what is left of the source."""
    if target.exists():
        return
    draft = target.with_suffix(".partial")
    files.remove_tree(draft)
    try:
        source.rename(target)
    except OSError:
        shutil.copytree(source, draft)
        run(["sync", "-f", str(draft)], 900)
        draft.rename(target)


def revision_bump(revision: int, now: float) -> int:
    """Returns how far to raise the snapshot's etcd revision, so that it exceeds every revision that a client has seen.

    The new revision is computed from the current time, so each restore gives a higher one than the last. Adding a fixed
    amount would not, when a backup is restored twice or an older backup is restored after a newer one.
    """
    return max(int(now) * _REVISIONS_PER_SECOND - revision, _REVISIONS_PER_SECOND)


def _restore_etcd(node: Mapping[str, str], image: str, revision: int) -> None:
    if not (program := etcd_image.restorer(image)):
        raise HostError(f"{etcd_image.cannot_restore(image)} {etcd_image.ADVICE}")
    folder = Path(node["etcd_data_dir"])
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The snapshot is restored into a new subfolder, because the restore needs an empty folder. etcd's data folder
    # itself may be a mount point, which contains lost+found.
    draft = folder / teardown.ETCD_DRAFT
    files.remove_tree(draft)
    peer = f"https://{node['address']}:2380"
    mounts = [
        f"type=bind,src={membership.STAGED_BACKUP},dst=/backup,options=rbind:ro",
        f"type=bind,src={folder},dst=/data,options=rbind:rw",
    ]
    command = [
        *(program, "snapshot", "restore", f"/backup/{_SNAPSHOT.name}", f"--data-dir=/data/{draft.name}"),
        f"--name={node['name']}",
        f"--initial-cluster={node['name']}={peer}",
        f"--initial-advertise-peer-urls={peer}",
        # A new token gives a new cluster id, so the restored etcd ignores any old member that comes back.
        f"--initial-cluster-token=restore-{secrets.token_hex(8)}",
        # These two flags make every watch from before the restore fail as too old. Controllers and kubelets then list
        # all objects again, and do not keep stale caches.
        f"--bump-revision={revision_bump(revision, time.time())}",
        "--mark-compacted",
    ]
    code, out, err = etcd_image.run(image, command, 900, mounts)
    if code:
        raise HostError(f"{program}, from {image}, could not restore the snapshot:{last_lines(out + err, 3)}")
    (draft / "member").rename(folder / "member")
    shutil.rmtree(draft)


def seed(node: Mapping[str, str], documents: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Puts the backup's keys and data in place. Returns kubeadm's configuration for an init that keeps them."""
    contents, record = files.load_record(_CONTENTS), files.load_record(membership.RESTORING)
    if not contents or not record:
        raise HostError("A restore was begun on this host. Finish it with `bootstrap restore`.")
    _restore_etcd(node, etcd_image.pull(documents), contents["revision"])
    for path, content in contents["keys"].items():
        files.write(kube.PKI / path, content, 0o644 if path.endswith(".crt") else 0o600)
    unstage()
    files.save_record(membership.RESTORING, {**record, "seeded": True})
    return [_over_existing_data(node, d) if d["kind"] == "InitConfiguration" else d for d in documents]


def _over_existing_data(node: Mapping[str, str], document: Mapping[str, Any]) -> Mapping[str, Any]:
    registration = document["nodeRegistration"]
    check = "DirAvailable-" + node["etcd_data_dir"].replace("/", "-")
    ignored = list(registration["ignorePreflightErrors"])
    # kubeadm must skip its preflight check that etcd's folder is empty. The check is not added if the list already says
    # "all", because kubeadm rejects a list that has both "all" and a check's name.
    if "all" not in map(str.lower, ignored):
        ignored.append(check)
    return {
        **document,
        "nodeRegistration": {**registration, "ignorePreflightErrors": ignored},
        # CoreDNS and kube-proxy are restored from the backup, so kubeadm must not install them.
        "skipPhases": [*document.get("skipPhases", ()), "addon"],
    }


def mark_away(names: Sequence[str]) -> None:
    """Lets these control planes rejoin under their old Node objects, so that the Nodes' labels and pods are kept.

    kubeadm refuses to join under the name of a Ready Node, so each Node is marked Unknown. kubeadm also expects etcd
    wherever there is an etcd mirror pod, so those pods are deleted.
    """
    status = {"conditions": [{"type": "Ready", "status": "Unknown", "message": "It waits to be restored."}]}
    for name in names:
        if kube.request("GET", f"/api/v1/nodes/{name}")[0] != 404:
            patch = "application/strategic-merge-patch+json"
            kube.expect("PATCH", f"/api/v1/nodes/{name}/status", {"status": status}, patch)
        kube.delete(f"{SYSTEM}/pods/etcd-{name}?gracePeriodSeconds=0")
