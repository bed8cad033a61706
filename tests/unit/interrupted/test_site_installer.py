"""The real `SiteInstaller`, which the mock cluster replaces."""

import os

import pytest

from bootstrap.errors import Failed
from bootstrap.os_install.site_installer import SiteInstaller


def start(folder, script):
    return SiteInstaller(["sh", "-c", script], {"BOOTSTRAP_HOST": "w1"}, folder, folder / "output")


def wait_for_exit(installer):
    os.waitid(os.P_PID, installer._process.pid, os.WEXITED | os.WNOWAIT)


def test_a_program_that_fails_has_its_last_lines_quoted(tmp_path):
    installer = start(tmp_path, 'seq 101 120; echo "no profile for $BOOTSTRAP_HOST"; exit 3')
    wait_for_exit(installer)
    with pytest.raises(Failed, match="no profile for w1") as failed:
        installer.has_finished()
    assert "101" not in str(failed.value)


def test_closing_ends_a_program_that_is_still_running(tmp_path):
    installer = start(tmp_path, "exec sleep 600")
    assert not installer.has_finished()
    installer.close()
    wait_for_exit(installer)
    with pytest.raises(Failed, match="-15"):
        installer.has_finished()


def test_a_program_that_cannot_start_is_an_error_for_the_operator(tmp_path):
    with pytest.raises(Failed, match="reimage_command"):
        SiteInstaller(["./missing"], {}, tmp_path, tmp_path / "output")
