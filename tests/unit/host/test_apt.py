import pytest

from bootstrap.host.packages import apt_commands, apt_sources, dpkg
from bootstrap.host.shell import HostError

URI = "https://packages.test/v1.34/deb/"
SOURCE = {"name": "k8s", "uri": URI, "suite": "/", "components": "", "key_url": "", "fingerprints": []}
STATUS = """\
Package: kubelet
Status: hold ok installed
Version: 1.34.3-1.1
Description: The node agent
 Version: not a field

Package: haproxy
Status: install ok installed
Version: 3.0.11-1

Package: removed
Status: deinstall ok config-files
Version: 1

Package: broken
Status: install reinstreq half-installed
Version: 1
"""


def place(root, name=None, text="", source=SOURCE):
    (root / "sources.list.d").mkdir(exist_ok=True)
    if name:
        (root / "sources.list.d" / name).write_text(text)
    apt_sources.place([source], {"k8s": b"key"}, root)
    return [entry.file.name for entry in apt_sources.entries(root) if entry.uri.startswith(URI[:-1])]


def test_a_source_is_written_with_its_own_keyring(tmp_path):
    place(tmp_path)
    (entry,) = apt_sources.entries(tmp_path)
    assert entry.release_url == f"{URI}InRelease"
    assert (tmp_path / entry.signed_by).read_bytes() == b"key"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("site.list", f"deb [arch=amd64 signed-by=/k.gpg] {URI} /\n"),
        ("site.list", f"# ours\n  deb {URI[:-1]} ./ # comment\n"),
        ("site.sources", f"# ours\nTypes: deb deb-src\nURIs: https://o.test\n {URI}\nSuites: /\n"),
    ],
)
def test_the_sites_own_entry_replaces_ours(tmp_path, name, text):
    place(tmp_path)
    assert place(tmp_path, name, text) == [name]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("site.list", f"# deb {URI} /\ndeb-src {URI} /\n"),
        ("site.list.save", f"deb {URI} /\n"),
        ("site.sources", f"Types: deb\nURIs: {URI}\nSuites: /\nEnabled: no\n"),
    ],
)
def test_entries_that_apt_ignores_do_not_count(tmp_path, name, text):
    assert place(tmp_path, name, text) == ["bootstrap-k8s.sources"]


def test_an_unchecked_entry_is_named_and_nothing_written(tmp_path):
    with pytest.raises(HostError, match=r"site\.list lists .* signature check turned off"):
        place(tmp_path, "site.list", f"deb [trusted=yes] {URI} /\n")
    assert not list(tmp_path.rglob("bootstrap-*"))


def test_a_source_with_a_login_is_private(tmp_path):
    place(tmp_path, source={**SOURCE, "uri": "https://u:p@packages.test/"})
    assert apt_sources.source_file("k8s", tmp_path).stat().st_mode & 0o777 == 0o600


def test_dpkgs_database(monkeypatch):
    monkeypatch.setattr(dpkg, "read", lambda path: STATUS)
    assert dpkg.installed() == {"kubelet": ("1.34.3-1.1", True), "haproxy": ("3.0.11-1", False)}
    assert dpkg.interrupted()


@pytest.mark.parametrize(
    ("version", "wanted", "fits"),
    [
        ("1:1.7.24~ds1-6", "1.7.24", True),
        ("1.34.3-1.1", "1.34.3-1.1", True),
        ("1.34.3-1.1", "", True),
        ("1.34.30-1.1", "1.34.3", False),
        ("1.34.3-1.1", "1.34", False),
    ],
)
def test_versions_are_exact(version, wanted, fits):
    assert dpkg.satisfies(version, wanted) is fits


def test_a_failed_scripts_own_words_are_quoted_not_the_triggers_after_it():
    output = "Error! Bad return status\ndpkg: error processing package x\n" + "depmod: WARNING\n" * 20
    assert apt_commands.causes(output) == "Error! Bad return status\ndpkg: error processing package x"
    assert apt_commands.causes("E: Unable to locate package x") == "E: Unable to locate package x"


def test_dpkgs_own_reason_is_quoted():
    output = (
        "dpkg: error processing archive x.deb (--unpack):\n failed to write (No space left on device)\nMore\n"
    )
    assert apt_commands.causes(output).endswith("(No space left on device)")
