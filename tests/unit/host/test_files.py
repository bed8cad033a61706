"""Removing a host's folders."""

import pytest

from bootstrap.host import files
from bootstrap.host.shell import HostError


def test_a_folder_is_removed_and_may_be_missing(tmp_path):
    files.write(tmp_path / "staged" / "pki" / "ca.key", "key")

    files.remove_tree(tmp_path / "staged")
    files.remove_tree(tmp_path / "staged")

    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_stays_is_named(tmp_path):
    files.write(tmp_path / "elsewhere" / "ca.key", "key")
    (tmp_path / "staged").symlink_to("elsewhere")

    with pytest.raises(HostError, match=r"Cannot remove .*staged"):
        files.remove_tree(tmp_path / "staged")

    assert (tmp_path / "elsewhere" / "ca.key").read_text() == "key"
