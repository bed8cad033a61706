"""The pinned dependencies install wherever the project says that it runs."""

import tomllib
from importlib.metadata import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[2]


def test_every_pin_accepts_the_oldest_supported_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    oldest = project["requires-python"].removeprefix(">=")
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    names = [Requirement(line).name for line in lines if not line.startswith("#")]

    needs = {name: metadata(name).get("Requires-Python", "") for name in names}

    assert {name: need for name, need in needs.items() if oldest not in SpecifierSet(need)} == {}
