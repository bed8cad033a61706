"""What `kubeconfig -o` replaces."""

import os

import pytest
import yaml

from bootstrap.errors import Refused
from bootstrap.kubeconfig.command import save

TUNNEL = {"server": "https://127.0.0.1:40001", "tls-server-name": "kubernetes"}


def config(ca="ours", context="kubernetes-admin@kubernetes", **cluster):
    cluster = {"certificate-authority-data": ca, "server": "https://api.invalid:8443", **cluster}
    return {"clusters": [{"name": "kubernetes", "cluster": cluster}], "contexts": [{"name": context}]}


@pytest.mark.parametrize(
    "earlier",
    [
        pytest.param("", id="empty"),
        pytest.param(yaml.safe_dump(config()), id="same"),
        pytest.param(yaml.safe_dump(config(server="https://old.invalid")), id="moved"),
        pytest.param(yaml.safe_dump(config("old")), id="rebuilt"),
        pytest.param(yaml.safe_dump(config("old", **TUNNEL)), id="closed_tunnel"),
    ],
)
def test_an_earlier_copy_is_replaced(tmp_path, earlier):
    (path := tmp_path / "config").write_text(earlier)
    save(path, "new", config())
    assert path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "earlier",
    [
        pytest.param(yaml.safe_dump(config("theirs", server="https://other.invalid")), id="same_names"),
        pytest.param(yaml.safe_dump(config("theirs", server=TUNNEL["server"])), id="local_cluster"),
        pytest.param(yaml.safe_dump(config(context="alice")), id="another_user"),
        pytest.param(yaml.safe_dump(config() | {"clusters": config()["clusters"] * 2}), id="two_clusters"),
        pytest.param("notes", id="text"),
        pytest.param("{", id="no_yaml"),
    ],
)
def test_anything_else_is_kept(tmp_path, earlier):
    (path := tmp_path / "config").write_text(earlier)
    with pytest.raises(Refused, match="something other"):
        save(path, "new", config())
    assert path.read_text() == earlier


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_only_a_plain_file_is_replaced(tmp_path, make):
    make(path := tmp_path / "config")
    with pytest.raises(Refused, match="not a plain file"):
        save(path, "new", config())


def test_a_link_stays_a_link(tmp_path):
    (link := tmp_path / "config").symlink_to("elsewhere")
    save(link, "new", config())
    assert link.is_symlink() and (tmp_path / "elsewhere").read_text() == "new"
