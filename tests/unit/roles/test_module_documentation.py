"""Every module documents the options that it really takes, and ansible-doc shows that documentation."""

import ast
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import ansible.module_utils
import pytest
import yaml

ROOT = Path(__file__).parents[3]
MODULES = sorted(ROOT.glob("roles/*/library/*.py"))


@pytest.fixture(scope="module", autouse=True)
def host_code_as_module_utils():
    with pytest.MonkeyPatch.context() as patch:
        folders = [*ansible.module_utils.__path__, str(ROOT / "roles/common/module_utils")]
        patch.setattr(ansible.module_utils, "__path__", folders)
        yield


def comparable(options, nested_key):
    return {
        name: {
            "type": option.get("type", "str"),
            **{key: option.get(key) for key in ("elements", "required", "default", "choices")},
            "nested": comparable(option.get(nested_key, {}), nested_key),
        }
        for name, option in options.items()
    }


def result_keys(path):
    """The keys of every dictionary in the module that has the key `changed`."""
    dictionaries = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Dict)]
    key_sets = [{key.value for key in node.keys if isinstance(key, ast.Constant)} for node in dictionaries]
    return {key for keys in key_sets if "changed" in keys for key in keys} - {"changed"}


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_the_documented_options_and_results_are_the_real_ones(path):
    module = runpy.run_path(str(path))
    documentation = yaml.safe_load(module["DOCUMENTATION"])
    results = yaml.safe_load(module.get("RETURN", "{}"))

    assert documentation["module"] == path.stem
    assert comparable(documentation["options"], "suboptions") == comparable(module["ARGUMENTS"], "options")
    assert result_keys(path) <= set(results)


def test_ansible_doc_shows_every_module_from_a_checkout_and_from_the_collection(tmp_path):
    builder = runpy.run_path(str(ROOT / "scripts/build_collection.py"))
    collection = tmp_path / "ansible_collections/bootstrap/cluster"
    builder["lay_out"](collection)
    builder["write_metadata"](collection)
    names = [prefix + path.stem for path in MODULES for prefix in ("", "bootstrap.cluster.")]
    environment = {
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_HOME": str(tmp_path),
        "ANSIBLE_COLLECTIONS_PATH": str(tmp_path),
        "ANSIBLE_LIBRARY": os.pathsep.join({str(path.parent) for path in MODULES}),
    }

    done = subprocess.run(
        [Path(sys.executable).with_name("ansible-doc"), "--json", *names],
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    shown = json.loads(done.stdout)
    assert [name for name in names if not shown[name]["doc"]["description"]] == []
