import pytest

from bootstrap.host import files, receipts
from bootstrap.host.os import swap, units
from bootstrap.host.packages import manager
from bootstrap.host.shell import HostError


def test_a_record_is_private_and_carries_its_format(tmp_path):
    path = tmp_path / "new/record.json"
    files.save_record(path, {"a": 1})
    assert files.load_record(path) == {"a": 1, "format": files.FORMAT}
    assert path.stat().st_mode & 0o777 == 0o600 and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("text", ["", '{"format": 1', "[]", "{}", '{"format": "1"}'])
def test_a_damaged_record_counts_as_missing(tmp_path, text):
    (tmp_path / "r").write_text(text)
    assert files.load_record(tmp_path / "r") is None


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "r").write_text('{"format": 99}')
    with pytest.raises(HostError, match=r"format 99.*Upgrade bootstrap"):
        files.load_record(tmp_path / "r")


def test_a_receipt_shows_each_kind_of_drift(tmp_path, monkeypatch):
    present = {name: manager.Package("1.0", True) for name in ("moved", "freed", "gone", "loose")}
    monkeypatch.setattr(receipts, "FOLDER", tmp_path / "receipts")
    monkeypatch.setattr(manager, "installed", lambda: present)
    monkeypatch.setattr(units, "show", lambda *names: {})
    edited, opened, removed = paths = [tmp_path / name for name in "abc"]
    for path in paths:
        files.write(path, "ours")
    owns = {"units": [], "sysctls": [], "modules": [], "swap_off": False, "objects": ["/apis/x"]}
    packages = {"moved": "1.0", "freed": "1.0", "gone": "", "loose": ""}
    receipts.write("role", {}, {**owns, "files": list(map(str, paths)), "packages": packages})
    assert receipts.check(present, set())["role"]["drift"] == []

    edited.write_text("mine")
    opened.chmod(0o666)
    removed.unlink()
    now = {"moved": ("2.0", True), "freed": ("1.0", False), "loose": ("2.0", False)}
    checked = receipts.check({name: manager.Package(*state) for name, state in now.items()}, {"/apis/x"})
    assert set(checked["role"]["drift"]) == {
        f"{edited} was edited",
        f"{opened} was edited",
        f"{removed} was removed",
        "package moved is 2.0, not 1.0",
        "package freed is no longer held",
        "package gone was removed",
        "/apis/x was deleted",
    }


def test_only_swap_lines_of_fstab_are_commented_out_and_only_once():
    kept = "# /old none swap sw 0 0\n\nUUID=1 /swap ext4 defaults 0 1\nswap /tmp tmpfs defaults 0 0\n"
    result = swap.fstab_without_swap(f"{kept}  /swap.img\tnone\tswap\tsw 0 0")
    assert result == f"{kept}# Off for Kubernetes:   /swap.img\tnone\tswap\tsw 0 0"
    assert swap.fstab_without_swap(result) == result
