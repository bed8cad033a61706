"""Rules of the layout that nothing else would notice being broken."""

import ast
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HOST = ROOT / "bootstrap/host"
ROLES = sorted(path.parents[1] for path in ROOT.glob("roles/*/meta/main.yml"))
BASE = {"bmc_address", "content_paths", "errors", "host", "model", "observation", "waits"}
PURE = {"addons", "checks", "cost", "installer", "plan", "rollout"}
MAY_IMPORT = {
    "__main__": {"cli"},
    **dict.fromkeys([*BASE, "adapters", "addons", "inventory"], BASE),
    "plan": {*BASE, "addons"},
    "lab": {"errors"},
    **dict.fromkeys(["checks", "cost", "installer"], BASE | {"addons", "plan"}),
    "rollout": {*BASE, "checks", "plan"},
    "operations": {*BASE, *PURE, "adapters", "inventory"},
    "output": {*BASE, *PURE, "inventory", "operations"},
    "cli": {*BASE, *PURE, "adapters", "inventory", "lab", "operations", "output"},
}


def imports(path):
    """Full dotted names. A relative one starts with a dot."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (prefix + alias.name for alias in node.names)


def below(prefix, path):
    return {name.removeprefix(prefix).split(".")[0] for name in imports(path) if name.startswith(prefix)}


def test_layers_import_downward_only():
    upward = []
    for path in ROOT.glob("bootstrap/**/*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        upward += [(path, name) for name in below("bootstrap.", path) - {layer, *MAY_IMPORT.get(layer, ())}]
    assert upward == []


def test_host_code_is_flat_and_needs_only_the_standard_library():
    assert set(HOST.rglob("*.py")) == set(HOST.glob("*.py"))
    for path in HOST.glob("*.py"):
        allowed = {"", "ansible"} if path.stem == "ansible_module" else {""}
        assert below("", path) - sys.stdlib_module_names <= allowed, path


def test_mitogen_is_told_of_every_host_module_that_the_roles_reach():
    package = "ansible.module_utils.bootstrap_host."
    reached = {name for path in ROOT.glob("roles/*/library/*.py") for name in below(package, path)}
    while more := {name for module in reached for name in below(".", HOST / f"{module}.py")} - reached:
        reached |= more
    assert "apt" in reached
    assert reached - below(package, HOST / "ansible_module.py") == {"ansible_module"}


@pytest.mark.parametrize("role", ROLES, ids=lambda role: role.name)
def test_a_role_has_a_readme_a_spec_and_a_scenario(role):
    scenario = [ROOT / f"molecule/{role.name}/{name}.yml" for name in ("molecule", "converge", "verify")]
    needed = [role / "README.md", role / "meta/argument_specs.yml", *scenario]
    assert [path for path in needed if not path.is_file()] == []
