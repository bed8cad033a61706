import shutil
import subprocess
import tempfile

import pytest

from bootstrap.host.packages import openpgp
from bootstrap.host.shell import HostError

pytestmark = pytest.mark.skipif(not shutil.which("gpg"), reason="needs gpg")


@pytest.fixture(scope="module")
def gpg():
    # In /tmp, since the path of the agent's socket has to be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:

        def run(*arguments):
            command = ["gpg", "--homedir", home, "--batch", "--passphrase", "", *arguments]
            return subprocess.run(command, capture_output=True, check=True).stdout

        try:
            run("--quick-generate-key", "publisher", "rsa2048")
            run("--quick-generate-key", "stranger", "future-default")
            yield run
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "all"], check=True)


def fingerprint(gpg, name):
    lines = gpg("--with-colons", "--fingerprint", name).decode().splitlines()
    return next(line.split(":")[9] for line in lines if line.startswith("fpr"))


@pytest.mark.parametrize("form", ["binary", "armored", "crlf", "two blocks"])
@pytest.mark.parametrize("name", ["publisher", "stranger"])
def test_only_the_pinned_key_is_kept(gpg, name, form):
    offered = {
        "binary": lambda: gpg("--export"),
        "armored": lambda: gpg("--armor", "--comment", "hello", "--export"),
        "crlf": lambda: gpg("--armor", "--export").replace(b"\n", b"\r\n"),
        "two blocks": lambda: gpg("-a", "--export", "stranger") + gpg("-a", "--export", "publisher"),
    }[form]()
    assert openpgp.pinned_keyring(offered, [fingerprint(gpg, name).lower()], "url") == gpg("--export", name)


def test_another_key_is_refused_naming_both(gpg):
    wanted, found = fingerprint(gpg, "publisher"), fingerprint(gpg, "stranger")
    with pytest.raises(HostError, match=f"has the key {found}, but {wanted} is needed"):
        openpgp.pinned_keyring(gpg("--export", "stranger"), [wanted], "url")


def test_what_is_no_key_is_refused(gpg):
    for content in (b"<html>Log in</html>", gpg("--export")[:100]):
        with pytest.raises(HostError, match="not an OpenPGP key"):
            openpgp.pinned_keyring(content, [fingerprint(gpg, "publisher")], "url")
