"""The code on the host that sends a snapshot for a backup, and receives one for a restore."""

import base64
import errno
import hashlib
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from bootstrap.host.kubernetes import backup_source, etcd, membership, restoration
from bootstrap.host.shell import HostError

DATA = bytes(range(256)) * 40
SNAPSHOT = DATA + hashlib.sha256(DATA).digest()


def taken(monkeypatch, content):
    """Reads a snapshot in chunks from a mock of etcd's gateway, which sends one line of JSON for each blob."""
    blobs = [base64.b64encode(content[at : at + 1024]).decode() for at in range(0, len(content), 1024)]
    lines = [json.dumps({"result": {"blob": blob}}) for blob in blobs]
    gateway = SimpleNamespace(request=lambda *_: None, getresponse=lambda: lines)
    monkeypatch.setattr(etcd, "_context", lambda: None)
    monkeypatch.setattr(etcd.http.client, "HTTPSConnection", lambda *_, **__: gateway)
    monkeypatch.setattr(backup_source, "_CHUNK_BYTES", 4096)
    backup_source._snapshot.cache_clear()
    return list(iter(backup_source.next_chunk, ""))


@pytest.fixture
def staged(monkeypatch, tmp_path):
    folder = tmp_path / "staged"
    monkeypatch.setattr(membership, "STAGED_BACKUP", folder)
    monkeypatch.setattr(restoration, "_SNAPSHOT", folder / "snapshot.db")
    monkeypatch.setattr(restoration, "_CONTENTS", folder / "contents.json")
    return folder


def test_a_snapshot_of_several_chunks_arrives_whole_after_a_broken_upload(monkeypatch, staged):
    chunks = taken(monkeypatch, SNAPSHOT)
    finish = (hashlib.sha256(SNAPSHOT).hexdigest(), {}, 1, str(staged / "no/etcd/yet"))
    assert len(chunks) == 3
    restoration.receive(0, chunks[0])
    with pytest.raises(HostError, match="differs"):
        restoration.stage(*finish)

    for number, chunk in enumerate(chunks):
        restoration.receive(number * 4096, chunk)
    restoration.stage(*finish)

    assert (staged / "snapshot.db").read_bytes() == SNAPSHOT


@pytest.mark.parametrize("content", [b"", DATA, b"x" + SNAPSHOT[1:]], ids=["empty", "cut", "changed"])
def test_a_damaged_snapshot_never_ends_as_if_it_were_whole(monkeypatch, content):
    with pytest.raises(HostError, match="damaged"):
        taken(monkeypatch, content)


def test_old_data_on_another_disk_is_copied_and_a_whole_copy_never_replaced(monkeypatch, tmp_path):
    source, target, rename = tmp_path / "member", tmp_path / "kept", Path.rename
    source.mkdir()
    (source / "db").write_text("old")

    def within_a_disk(path, to):
        if path == source:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(path, to)

    monkeypatch.setattr(Path, "rename", within_a_disk)
    monkeypatch.setattr(restoration, "run", lambda *_: "")
    restoration._move(source, target)
    (source / "db").unlink()
    restoration._move(source, target)

    assert (target / "db").read_text() == "old"
