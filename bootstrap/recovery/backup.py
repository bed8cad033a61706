"""`backup`: saves an etcd snapshot and the cluster's keys in one file. It changes no host, so it takes no lock."""

import base64
import contextlib
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from bootstrap.errors import Problem, Refused
from bootstrap.host.kubernetes import backup_source, etcd
from bootstrap.recovery import backup_file
from bootstrap.run import Run
from bootstrap.state import cluster_checks

_CHUNK_SECONDS = 300


@dataclass(frozen=True)
class Written:
    file: str
    format: int
    bytes: int
    encrypted: bool
    source: str
    ca: str
    kubernetes_version: str
    taken: str
    warnings: list[str]


def _target(run: Run, output: Path | None) -> Path:
    if output and not output.is_dir():
        return output
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return (output or Path()) / f"{run.inventory.settings['cluster_name'].replace('/', '-')}-{stamp}.backup"


def backup(run: Run, output: Path | None, password: bytes | None, overwrite: bool) -> Written:
    path = _target(run, output)
    backup_file.check_target(path, overwrite)
    run.phase("Looking at the control planes")
    survey = run.look_at_control_planes()
    unreachable = [absence.problem for absence in survey.observation.absent.values()]
    if not survey.view:
        raise Refused(*cluster_checks.without_api(survey))
    host = next((host for host in survey.serving if host.name in run.inventory.selected), None)
    if not host:
        raise Refused(
            Problem("--limit leaves no control plane whose API is ready.", "Include one in --limit.")
        )
    run.phase(f"Taking a snapshot of etcd on {host.name}")
    with contextlib.closing(run.fleet.connect(host)) as session:
        keys = session.call(60, backup_source.keys)
        run.journal.keep_secret(keys.values())
        described: backup_source.Backup = {
            "id": secrets.token_hex(8),
            "taken": time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()),
            "ca": survey.probe(host)["membership"]["ca"],
            "kubernetes_version": survey.running_version,
            "configuration": dict(survey.configuration),
            "address": survey.address(host),
            "nodes": sorted(survey.view["nodes"]),
            "revision": session.call(60, etcd.revision),
            "keys": keys,
        }
        chunks = iter(lambda: base64.b64decode(session.call(_CHUNK_SECONDS, backup_source.next_chunk)), b"")
        backup_file.write(path, described, chunks, password, overwrite)
    run.journal.write(host.name, f"its backup is {path}")
    return Written(
        file=str(path),
        format=backup_file.FORMAT,
        bytes=path.stat().st_size,
        encrypted=bool(password),
        source=host.name,
        ca=described["ca"],
        kubernetes_version=described["kubernetes_version"],
        taken=described["taken"],
        warnings=list(map(str, unreachable)),
    )
