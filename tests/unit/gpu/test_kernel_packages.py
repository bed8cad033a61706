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
    assert [name for name in chosen(codename, kernel, has_dkms=True) if name.startswith("gcc")] == compilers


def test_only_a_host_that_builds_modules_gets_headers_and_a_compiler():
    kernel = "6.8.0-50-generic"
    without = chosen("jammy", kernel, has_dkms=False)

    assert without == {f"linux-image-{kernel}", f"linux-modules-extra-{kernel}"}
    assert chosen("jammy", kernel, has_dkms=True) - without == {f"linux-headers-{kernel}", "gcc-12"}


def chosen(codename, kernel, has_dkms):
    *_, task = yaml.safe_load((ROLES / "os_packages/tasks/packages.yml").read_text())
    template = task["ansible.builtin.set_fact"]["os_packages_package_set"]["packages"]
    variables = {
        "bootstrap_platform": {"os": "ubuntu", "codename": codename},
        "os_kernel": kernel,
        "os_packages": {},
        "os_packages_dkms": {"stat": {"exists": has_dkms}},
    }
    return set(Templar(DataLoader(), variables).template(trust_as_template(template)))
