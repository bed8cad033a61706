import hashlib
import io
import stat
from pathlib import Path

import pytest

from bootstrap.errors import Failed, Refused
from bootstrap.recovery import backup_file
from tests.unit.recovery.backups import a_backup

BACKUP = a_backup()
DATA = b"etcd's pages" * 100
SNAPSHOT = DATA + hashlib.sha256(DATA).digest()
# The checksum straddles the last two chunks.
CHUNKS = [SNAPSHOT[:500], SNAPSHOT[500:-10], SNAPSHOT[-10:]]
BOTH = pytest.mark.parametrize("password", [None, b"sesame"])


@pytest.fixture(autouse=True)
def cheap_keys(monkeypatch):
    monkeypatch.setattr(backup_file, "SCRYPT_COST", 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "prod.backup"


def written(path, password=None):
    backup_file.write(path, BACKUP, CHUNKS, password)
    return path.read_bytes()


def read(content, *passwords):
    return backup_file.BackupFile(Path("prod.backup"), io.BytesIO(content), list(filter(None, passwords)))


@BOTH
def test_what_was_written_comes_back_from_one_private_file(path, password):
    file = read(written(path, password), b"another vault's", password)
    assert (file.backup, b"".join(file.snapshot())) == (BACKUP, SNAPSHOT)
    assert (file.sha256, file.size) == (hashlib.sha256(SNAPSHOT).hexdigest(), len(SNAPSHOT))
    assert list(path.parent.iterdir()) == [path]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@BOTH
def test_any_cut_flipped_bit_or_added_byte_is_refused(path, password):
    content = written(path, password)
    damaged = [content + b"\n"]
    for at in range(len(content)):
        damaged += [content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]]
    for each in damaged:
        with pytest.raises(Refused):
            read(each, password)


@pytest.mark.parametrize(("passwords", "said"), [((), "is encrypted\\."), ((b"wrong",), "does not open it")])
def test_an_encrypted_file_needs_its_password(path, passwords, said):
    with pytest.raises(Refused, match=said):
        read(written(path, b"sesame"), *passwords)


def test_a_newer_format_and_a_foreign_file_are_named_as_such(path):
    with pytest.raises(Refused, match=r"has format 2.*Upgrade bootstrap"):
        read(written(path).replace(b'"format": 1', b'"format": 2'))
    with pytest.raises(Refused, match="is not a backup"):
        read(SNAPSHOT)


def test_an_existing_file_is_replaced_only_when_asked(path):
    path.write_text("mine")
    with pytest.raises(Refused, match="--overwrite"):
        written(path)
    assert path.read_text() == "mine"
    backup_file.write(path, BACKUP, CHUNKS, None, overwrite=True)
    assert read(path.read_bytes()).backup == BACKUP


def broken_off():
    yield CHUNKS[0]
    raise Failed("The host is gone.")


@pytest.mark.parametrize(
    ("backup", "chunks", "said"),
    [
        (BACKUP, broken_off, "gone"),
        (BACKUP, lambda: CHUNKS[:-1], "etcd's checksum"),
        (a_backup(keys={**BACKUP["keys"], "../../cron.d/x": ""}), lambda: CHUNKS, "not that of a cluster"),
    ],
)
def test_a_bad_backup_leaves_the_earlier_file_and_no_other(path, backup, chunks, said):
    earlier = written(path)
    with pytest.raises((Failed, Refused), match=said):
        backup_file.write(path, backup, chunks(), None, overwrite=True)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [earlier]


def test_the_size_limit(path, monkeypatch):
    monkeypatch.setattr(backup_file, "MOST_SNAPSHOT_BYTES", len(SNAPSHOT) - 1)
    with pytest.raises(Refused, match="over the limit"):
        written(path)
