"""Usage: build.py FOLDER. Packs the roles and playbooks as the Ansible collection bootstrap.cluster."""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# A collection keeps modules and their shared code outside its roles, and imports that by another name.
IN_ROLES = "ansible.module_utils.bootstrap_host"
IN_COLLECTION = "ansible_collections.bootstrap.cluster.plugins.module_utils.bootstrap_host"


def copy_code(files: Iterable[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for file in files:
        with (folder / file.name).open("x") as copy:
            copy.write(file.read_text().replace(IN_ROLES, IN_COLLECTION))


def lay_out(top: Path) -> None:
    left_out = shutil.ignore_patterns("build.py", "library", "module_utils", "*_plugins", "__pycache__")
    for source, target in (("collection", "."), ("roles", "roles"), ("playbooks", "playbooks")):
        shutil.copytree(ROOT / source, top / target, ignore=left_out, dirs_exist_ok=True)
    copy_code(ROOT.glob("roles/*/library/*.py"), top / "plugins/modules")
    copy_code(ROOT.glob("bootstrap/host/*.py"), top / "plugins/module_utils/bootstrap_host")
    (top / "docs").mkdir()
    shutil.copy(ROOT / "docs/settings.md", top / "docs")
    shutil.copy(ROOT / "docs/ansible.md", top / "README.md")
    shutil.copy(ROOT / "LICENSE", top)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    galaxy = top / "galaxy.yml"
    galaxy.write_text(galaxy.read_text().replace("version: 0.0.0", f"version: {version}"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(Path(scratch))
        build = ["ansible-galaxy", "collection", "build", "--force", "--output-path", sys.argv[1], scratch]
        sys.exit(subprocess.run(build, check=False).returncode)
