"""The pins fit the declared ranges and the oldest supported Python, and only the lab needs the extra `lab`."""

import subprocess
import sys
import tomllib
from importlib.metadata import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LOCK = (ROOT / "requirements.lock").read_text().splitlines()
PINS = dict(line.split("==") for line in LOCK if not line.startswith("#"))
# None in sys.modules makes a package look as if it were not installed.
WITHOUT_THE_EXTRA = """
import platform, sys
sys.modules["rattler"] = None
platform.system, platform.machine = lambda: "Linux", lambda: "x86_64"
from bootstrap.__main__ import start
start()
"""


def run_without_the_extra(*arguments):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_every_pin_accepts_the_oldest_supported_python():
    oldest = PROJECT["requires-python"].removeprefix(">=")

    needs = {name: metadata(name).get("Requires-Python", "") for name in PINS}

    assert {name: need for name, need in needs.items() if oldest not in SpecifierSet(need)} == {}


def test_every_dependency_is_pinned_within_its_declared_range():
    pins = {canonicalize_name(name): version for name, version in PINS.items()}
    declared = map(Requirement, [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["lab"]])

    assert [each for each in declared if pins[each.name] not in each.specifier] == []


def test_without_its_extra_the_lab_refuses_and_names_the_command_that_installs_it(tmp_path):
    refused = run_without_the_extra("lab", "start", "--dir", tmp_path, "cp1")

    assert refused.returncode == 2
    assert f"{sys.executable} -m pip install 'bootstrap[lab]'" in refused.stderr


def test_without_the_extra_other_commands_work(tmp_path):
    assert run_without_the_extra("init", tmp_path).returncode == 0
    assert run_without_the_extra("inventory", tmp_path / "inventory.ini").returncode == 0
