"""The code that keeps the lab from touching other processes, cgroups and files on the workstation."""

import os
from pathlib import Path

import pytest

from bootstrap.errors import Failed
from bootstrap.lab import requirements
from bootstrap.lab.artifacts import cache
from bootstrap.lab.confinement import cgroup_directories
from bootstrap.lab.processes import Process


def test_a_process_is_ended_only_if_it_matches_its_record(tmp_path: Path) -> None:
    process, reused = Process(tmp_path / "own.pid"), Process(tmp_path / "reused.pid")
    process.spawn("sleep", "60")
    try:
        pid, started, boot = process.record.read_text().split()
        reused.record.write_text(f"{pid} {int(started) - 1} {boot}")
        reused.end()
        assert process.alive() and not reused.alive()
    finally:
        process.end()
    assert not process.alive()


def test_only_the_containers_own_cgroups_are_delegated_on_v1(tmp_path: Path) -> None:
    own = [tmp_path / name / "libpod-abc" for name in ("cpu,cpuacct", "systemd", "unified")]
    for directory in (*own, tmp_path / "rdma"):
        directory.mkdir(parents=True)
    membership = "3:rdma:/\n2:cpu,cpuacct:/libpod-abc\n1:name=systemd:/libpod-abc\n0::/libpod-abc\n"
    assert cgroup_directories(membership, "abc", tmp_path) == own


def test_the_one_cgroup_is_delegated_on_v2(tmp_path: Path) -> None:
    own = tmp_path / "machine.slice/libpod-abc.scope"
    own.mkdir(parents=True)
    (tmp_path / "cgroup.controllers").touch()
    assert cgroup_directories("0::/machine.slice/libpod-abc.scope\n", "abc", tmp_path) == [own]


def test_a_build_happens_once_per_recipe_and_never_by_half(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(os, "sync", lambda: None)
    builds: list[Path] = []

    def fail(directory: Path) -> None:
        (directory / "half").touch()
        raise OSError("disk full")

    with pytest.raises(Failed, match="disk full"):
        cache.cached("thing", ["a"], fail, "a thing", print)
    entries = [cache.cached("thing", [recipe], builds.append, "a thing", print) for recipe in "aab"]
    assert len(builds) == len(set(entries)) == 2
    assert not (entries[0] / "half").exists()


def test_what_is_missing_takes_one_line(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", "")
    reason = requirements.missing()
    assert reason is not None and "\n" not in reason
