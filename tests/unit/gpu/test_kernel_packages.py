"""The packages that come with `os_kernel`."""

import pytest
import yaml
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar, trust_as_template

from bootstrap.content_paths import ROLES


@pytest.mark.parametrize(
    ("codename", "kernel", "compilers"),
    [
        ("jammy", "6.8.0-50-generic", ["gcc-12"]),
        ("jammy", "5.15.0-112-generic", []),
        ("jammy", "", []),
        ("noble", "6.8.0-50-generic", []),
    ],
)
def test_an_hwe_kernel_comes_with_its_compiler(codename, kernel, compilers):
    [task] = yaml.safe_load((ROLES / "os_packages/tasks/packages.yml").read_text())
    template = task["ansible.builtin.set_fact"]["os_packages_package_set"]["packages"]
    variables = {
        "bootstrap_platform": {"os": "ubuntu", "codename": codename},
        "os_kernel": kernel,
        "os_packages": {},
    }

    packages = Templar(DataLoader(), variables).template(trust_as_template(template))

    assert [name for name in packages if name.startswith("gcc")] == compilers
