"""The decisions in the tasks that install containerd and Helm, and the download that both use."""

import hashlib

import pytest
import yaml
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar, trust_as_template

from bootstrap.content_paths import ROLES
from bootstrap.host import checked_download
from bootstrap.host.addons.helm import PROGRAM
from bootstrap.host.shell import HostError

URL = "https://user:secret@mirror.example.test/a.tar.gz"
SHA256 = hashlib.sha256(b"archive").hexdigest()


def replacing_block(path):
    return next(task for task in yaml.safe_load((ROLES / path).read_text()) if "block" in task)


def is_true(condition, **variables):
    return Templar(DataLoader(), variables).evaluate_conditional(trust_as_template(condition))


@pytest.mark.parametrize(
    ("output", "replaces"),
    [
        ("", True),
        ("containerd github.com/containerd/containerd/v2 v2.3.4 0a1b", False),
        ("containerd github.com/containerd/containerd/v2 2.3.4+ds1 2.3.4+ds1-1", False),
        ("containerd github.com/containerd/containerd/v2 v2.3.40 0a1b", True),
    ],
)
def test_containerd_is_replaced_unless_it_has_the_version(output, replaces):
    condition = replacing_block("containerd/tasks/archive.yml")["when"]
    found = {"stdout": output}
    assert is_true(condition, containerd_release_version=found, _containerd_version="2.3.4") is replaces


@pytest.mark.parametrize(("output", "replaces"), [("", True), ("v4.2.0+g0a1b", False), ("v4.1.0", True)])
def test_helm_is_replaced_unless_it_has_the_version(output, replaces):
    condition = replacing_block("helm/tasks/main.yml")["when"]
    assert is_true(condition, helm_installed_version={"stdout": output}, helm_version="4.2.0") is replaces


@pytest.mark.parametrize(("version", "accepted"), [("3.19.0", False), ("4.2.0", True)])
def test_helm_3_is_refused(version, accepted):
    check = yaml.safe_load((ROLES / "helm/tasks/main.yml").read_text())[0]["ansible.builtin.assert"]
    assert is_true(check["that"], helm_version=version) is accepted


def test_the_containerd_daemon_is_installed_last():
    move = replacing_block("containerd/tasks/archive.yml")["block"][-1]["ansible.builtin.command"]
    paths = yaml.safe_load((ROLES / "containerd/vars/main.yml").read_text())["_containerd_extracted_paths"]
    variables = {
        "containerd_extracted": {"files": ["bin/", "bin/containerd", "bin/containerd-shim", "bin/ctr"]},
        "_containerd_extracted_paths": trust_as_template(paths),
        "_containerd_scratch_dir": "/s",
    }
    argv = Templar(DataLoader(), variables).template(trust_as_template(move["argv"]))
    assert argv[argv.index("--") + 1 :] == ["/s/bin/containerd-shim", "/s/bin/ctr", "/s/bin/containerd"]


def test_the_add_ons_run_the_helm_that_the_role_installs():
    assert yaml.safe_load((ROLES / "helm/vars/main.yml").read_text())["_helm_program"] == str(PROGRAM)


@pytest.fixture
def mirror(monkeypatch):
    served = {URL: b"archive", f"{URL}.sha256sum": f"{SHA256}  a.tar.gz\n".encode()}
    monkeypatch.setattr(checked_download.download, "fetch", lambda url, proxy: served[url])


@pytest.mark.parametrize("sha256", [SHA256.upper(), ""], ids=["given", "published"])
def test_an_archive_with_the_right_checksum_is_saved(mirror, tmp_path, sha256):
    checked_download.save(URL, sha256, tmp_path / "new/a.tar.gz", {}, "")
    assert (tmp_path / "new/a.tar.gz").read_bytes() == b"archive"


def test_a_wrong_checksum_saves_nothing_and_shows_no_password(mirror, tmp_path):
    with pytest.raises(HostError, match=f"has the checksum {SHA256}, not 00. Check the mirror") as error:
        checked_download.save(URL, "00", tmp_path / "a.tar.gz", {}, "Check the mirror.")
    assert "secret" not in str(error.value)
    assert list(tmp_path.iterdir()) == []
