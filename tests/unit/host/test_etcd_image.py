"""Choosing the program that restores a snapshot, with mocks of Kubernetes' etcd images."""

import pytest

from bootstrap.host.kubernetes import etcd_image
from bootstrap.host.shell import HostError, Output

RESTORES = Output(0, "      --bump-revision uint\n      --data-dir string\n", "")
# etcdctl 3.6 answers with the help of `snapshot`.
ONLY_SAVES = Output(0, "COMMANDS:\n  save\n", "")
VERSION = Output(0, "etcd Version: 3\n", "")


def mock_image(monkeypatch, **programs):
    missing = Output(1, "", "executable file not found in $PATH")
    monkeypatch.setattr(etcd_image, "run", lambda _image, argv, _timeout: programs.get(argv[0], missing))
    monkeypatch.setattr(etcd_image.images, "pull", lambda _: ["r.test/pause:3.10", "r.test/etcd:3"])


@pytest.mark.parametrize(
    ("programs", "restorer"),
    [
        pytest.param({"etcdctl": RESTORES}, "etcdctl", id="3.5.21-0"),
        pytest.param({"etcdctl": ONLY_SAVES}, "", id="3.6.4-0"),
        pytest.param({"etcdctl": ONLY_SAVES, "etcdutl": RESTORES}, "etcdutl", id="3.6.5-0"),
    ],
)
def test_the_images_own_program_is_used(monkeypatch, programs, restorer):
    mock_image(monkeypatch, etcd=VERSION, **programs)
    assert etcd_image.restorer("r.test/etcd:3") == restorer
    assert ("r.test/etcd:3 has no program" in etcd_image.objection([])) == (not restorer)


def test_a_runtime_that_runs_nothing_is_not_blamed_on_the_image(monkeypatch):
    mock_image(monkeypatch)
    with pytest.raises(HostError, match="containerd cannot run"):
        etcd_image.objection([])
