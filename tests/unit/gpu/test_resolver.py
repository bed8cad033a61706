import shutil

import pytest

from bootstrap.host.gpu import gpu_hardware, mig_layout, nvidia_stack
from bootstrap.host.gpu.nvidia_stack import Impossible, System
from bootstrap.host.os import kernel_boot
from bootstrap.host.packages import apt_families, dpkg
from bootstrap.host.shell import HostError, run
from tests.unit.builders import make_host
from tests.unit.gpu.hardware import RULES, board

VERSIONS = {550: "550.163.01", 580: "580.178.04", 595: "595.91.07", 620: "620.70.06"}
FM = "nvidia-fabricmanager libnvidia-nscq"
FM_620 = "libnvidia-fmdrv1 libnvidia-nscq nvidia-fabricmanager-direct"
DEBIAN_OPEN = "nvidia-driver-cuda nvidia-kernel-open-dkms"
UBUNTU_OPEN = "libnvidia-compute nvidia-dkms-open"


def resolve(model, os, branch, source="nvidia", kernel="6.8.0-50-generic", traits=None, **more):
    system = System(*os.split(), "amd64", kernel, board(model, **traits or {}))
    version = VERSIONS.get(branch, "")
    settings = make_host("w1", nvidia_driver_version=version, nvidia_driver_source=source, **more).settings
    return (
        nvidia_stack.driver(RULES, system, settings)["package_set"],
        nvidia_stack.fabric_manager(RULES, system, settings)["package_set"],
        nvidia_stack.toolkit(RULES, system, settings),
    )


@pytest.mark.parametrize(
    ("model", "os", "branch", "source", "driver", "fabric"),
    [
        ("v100", "debian 12", 580, "nvidia", "nvidia-driver-cuda nvidia-kernel-dkms", ""),
        ("v100", "ubuntu 22.04", 580, "nvidia", "libnvidia-compute-580 nvidia-dkms-580", ""),
        ("l4", "debian 13", 620, "nvidia", DEBIAN_OPEN, ""),
        ("2bb5", "debian 13", 595, "nvidia", DEBIAN_OPEN, ""),
        ("a100", "ubuntu 22.04", 580, "nvidia", "libnvidia-compute-580 nvidia-dkms-580-open", FM),
        ("h100", "ubuntu 24.04", 595, "nvidia", UBUNTU_OPEN, FM),
        ("h100", "debian 13", 595, "nvidia", DEBIAN_OPEN, FM),
        ("h100", "ubuntu 24.04", 620, "nvidia", UBUNTU_OPEN, FM_620),
        ("b200", "debian 12", 580, "nvidia", DEBIAN_OPEN, f"{FM} libnvsdm nvlsm infiniband-diags"),
        ("b200", "debian 13", 620, "nvidia", DEBIAN_OPEN, f"{FM_620} libnvsdm nvlsm infiniband-diags"),
        ("gb200", "ubuntu 24.04", 595, "nvidia", UBUNTU_OPEN, "nvidia-imex"),
        ("gb200", "ubuntu 24.04", 620, "nvidia", UBUNTU_OPEN, "libnvidia-imex1 nvidia-imex-direct"),
        ("l4", "debian 13", 550, "distribution", "nvidia-open-kernel-dkms libcuda1 nvidia-smi nvidia-persistenced", ""),
        ("v100", "ubuntu 24.04", 580, "distribution", "nvidia-headless-580-server nvidia-utils-580-server", ""),
        ("h100", "ubuntu 24.04", 595, "distribution", "nvidia-headless-595-server-open nvidia-utils-595-server",
         "nvidia-fabricmanager-595"),
        ("h100", "ubuntu 22.04", 550, "nvidia", "libnvidia-compute-550 nvidia-dkms-550-open",
         "nvidia-fabricmanager-550 libnvidia-nscq-550"),
        ("h100", "debian 13", 595, "preinstalled", "", ""),
    ],
)  # fmt: skip
def test_packages(model, os, branch, source, driver, fabric):
    driver_set, fabric_set, _ = resolve(model, os, branch, source)
    pin = [f"nvidia-driver-pinning-{VERSIONS[branch]}"] * (source == "nvidia")
    assert list(driver_set["packages"]) == driver.split() + pin
    assert list(fabric_set["packages"]) == fabric.split()
    assert set((driver_set["packages"] | fabric_set["packages"]).values()) <= {VERSIONS[branch], ""}


def test_from_620_only_the_fabrics_libraries_have_the_drivers_version():
    fabric = resolve("h100", "debian 13", 620)[1]
    assert fabric["packages"] == {
        "libnvidia-fmdrv1": "620.70.06",
        "libnvidia-nscq": "620.70.06",
        "nvidia-fabricmanager-direct": "",
    }


def test_repositories_are_laid_out_as_nvidias():
    bases = {"nvidia_apt_repository": "http://m/cuda/", "nvidia_toolkit_repository": "http://m/ctk"}
    driver, _, toolkit = resolve("l4", "ubuntu 24.04", 595, **bases)
    assert [(s["uri"], s["key_url"]) for s in driver["sources"] + toolkit["sources"]] == [
        ("http://m/cuda/ubuntu2404/x86_64/", "http://m/cuda/ubuntu2404/x86_64/3bf863cc.pub"),
        ("http://m/ctk/stable/deb/amd64/", "http://m/ctk/gpgkey"),
    ]


@pytest.mark.parametrize(
    ("enrolled", "package"),
    [
        (False, "linux-modules-nvidia-580-server-open-6.8.0-50-generic"),
        (True, "linux-headers-6.8.0-50-generic"),
    ],
)
def test_secure_boot_takes_signed_modules_unless_a_key_is_enrolled(enrolled, package):
    traits = {"secure_boot": True, "dkms_key_enrolled": enrolled, "has_headers": False}
    packages = resolve("l4", "ubuntu 24.04", 580, "distribution", traits=traits)[0]["packages"]
    assert [name for name in packages if name.startswith("linux-")] == [package]


@pytest.mark.parametrize(
    ("model", "branch", "more", "words"),
    [
        ("v100", 595, {}, "V100.* a 580 release"),
        ("102d", 580, {}, "Kepler.*gpus_ignored"),
        ("h100", None, {}, "nvidia_driver_version is not set"),
        ("b200", 580, {"kernel": "5.15.0-112-generic"}, "needs kernel 5.17"),
        ("b200", 550, {}, "too old.*570"),
        ("b200", 580, {"nvidia_module_flavour": "proprietary"}, "auto or open"),
        ("h100", 620, {"nvidia_module_flavour": "proprietary"}, "auto or open"),
        ("v100", 580, {"nvidia_module_flavour": "open"}, "auto or proprietary"),
        ("h100", 580, {"traits": {"secure_boot": True}}, "Secure Boot.*mokutil --import"),
        ("h100", 550, {"source": "distribution"}, "need Fabric Manager"),
        ("h100", 580, {"nvidia_toolkit_version": "1.17.8"}, "1.19.1 or later"),
    ],
)
def test_an_impossible_set_is_refused_with_what_would_work(model, branch, more, words):
    with pytest.raises(Impossible, match=words):
        resolve(model, "debian 12", branch, **more)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("1g.10gb*7", [["1g.10gb"] * 7] * 2),
        ("1g.10gb+me 0:3g.40gb 0:2g.20gb", [["3g.40gb", "2g.20gb", "1g.10gb+me"], ["1g.10gb+me"]]),
        ("1-1:3g.40gb 1:4g.40gb", [[], ["4g.40gb", "3g.40gb"]]),
        ("off", [[], []]),
    ],
)
def test_mig_layouts(entries, expected):
    assert mig_layout.resolve(RULES, board("h100", 2), entries.split()) == expected


@pytest.mark.parametrize(
    ("model", "entries", "words"),
    [
        ("h100", "1g.5gb", "no MIG profile 1g.5gb.*1g.10gb"),
        ("h100", "1g.10gb*8", "does not fit"),
        ("h100", "3g.40gb*2 1g.10gb", "does not fit"),
        ("h100", "4g.40gb 2g.20gb*2", "does not fit"),
        ("h100", "1g.10gb+me*2", "does not fit"),
        ("h100", "2:1g.10gb", "GPUs are 0 to 1"),
        ("h100", "off 0:1g.10gb", "both"),
        ("h100", "1g.10gb;reboot", "PROFILE"),
        ("l4", "1g.10gb", "No MIG profiles"),
    ],
)
def test_impossible_mig_layouts(model, entries, words):
    with pytest.raises(Impossible, match=words):
        mig_layout.resolve(RULES, board(model, 2), entries.split())


PRESENT = {
    "libnvidia-compute-580": dpkg.Package("580.178.04-0ubuntu1", True),
    "libnvidia-container1": dpkg.Package("1.20.1-1", True),
    "libnvidia-egl-wayland1": dpkg.Package("1:1.1.13-1", False),
    "libcuda1": dpkg.Package("595.91.07-1", False),
    "kubelet": dpkg.Package("1.36.4-1.1", True),
    "libc6": dpkg.Package("2.41-1", False),
}
FAMILY = [{**RULES["family"], "version": "595.91.07"}]


def test_only_another_drivers_packages_are_leftovers():
    assert apt_families.leftovers(PRESENT, FAMILY) == {"libnvidia-compute-580": "595.91.07"}


@pytest.mark.parametrize("harm", ["Remv libnvidia-container1", "Inst kubelet", "Remv libc6"])
def test_a_change_of_driver_may_harm_nothing_else(harm):
    allowed = "Remv libnvidia-compute-580 [580]\nInst libc6 [2.41-1] (2.41-2)\n"
    apt_families.check_simulation(allowed, PRESENT, FAMILY, [])
    with pytest.raises(HostError, match=harm.split()[1]):
        apt_families.check_simulation(f"{allowed}{harm} [1]\n", PRESENT, FAMILY, [])


def test_a_kernel_that_is_installed_but_not_booted_gets_headers_too(tmp_path):
    for release in ("6.8.0-9-generic", "6.8.0-31-generic", "6.8.0-100-generic"):
        (tmp_path / "boot").mkdir(exist_ok=True)
        (tmp_path / "boot" / f"vmlinuz-{release}").touch()
    assert gpu_hardware._next_kernel("6.8.0-100-generic", tmp_path) == ""
    upcoming = gpu_hardware._next_kernel("6.8.0-31-generic", tmp_path)

    machine = {"os": "ubuntu", "os_version": "24.04", "arch": "amd64", "kernel": "6.8.0-31-generic"}
    system = nvidia_stack.System.of(machine, board(next_kernel=upcoming))
    settings = make_host("w1", nvidia_driver_version="595.91.07").settings

    assert (
        "linux-headers-6.8.0-100-generic"
        in nvidia_stack.driver(RULES, system, settings)["package_set"]["packages"]
    )


def test_programs_come_only_from_the_release_and_repository_of_the_library():
    names = resolve("h100", "ubuntu 24.04", 580)[0]["programs"]["/usr/bin/nvidia-smi"]
    ubuntus = {"580.178.04-0ubuntu0.24.04.1": {"ubuntu"}}
    nvidias = {"580.196.07-1ubuntu1": {"nvidia"}, "580.178.04-1ubuntu1": {"nvidia"}}

    def holders(utils):
        offered = {"libnvidia-compute-580": nvidias | ubuntus, "nvidia-utils-580": utils}
        return apt_families.released_with("libnvidia-compute-580", "580.178.04", names, offered)

    assert holders(nvidias | ubuntus) == ["nvidia-utils-580=580.178.04-1ubuntu1"]
    assert holders(ubuntus) == []


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="dpkg-deb is not installed")
def test_a_release_without_a_pinning_package_gets_one_built(tmp_path):
    wanted = resolve("h100", "ubuntu 22.04", 550)[0]
    apt_families.build_pin(wanted["pin"], [wanted["family"]], tmp_path)
    [archive] = tmp_path.iterdir()

    run(["dpkg-deb", "--extract", str(archive), str(tmp_path)])

    assert run(["dpkg-deb", "--field", str(archive), "Package"]).strip() in wanted["packages"]
    # apt takes what follows the last dot for an extension, and ignores any but this one.
    [preferences] = tmp_path.glob("etc/apt/preferences.d/*.pref")
    assert "\nPin: version 550.163.01-*\nPin-Priority: 1000\n" in preferences.read_text()


def test_dkms_gets_the_compilers_of_the_running_kernel_and_of_newer_ones(tmp_path):
    (tmp_path / "boot").mkdir()
    for release, gcc in {
        "5.4.0-200": 90400,
        "5.15.0-112": 110400,
        "6.8.0-50": 120300,
        "6.9.0-clang": 0,
    }.items():
        (tmp_path / f"boot/config-{release}").write_text(f"CONFIG_CC_IS_GCC=y\nCONFIG_GCC_VERSION={gcc}\n")
    assert kernel_boot.compilers("5.15.0-112", tmp_path) == ["gcc-11", "gcc-12"]
    assert kernel_boot.compilers("6.8.0-50", tmp_path) == ["gcc-12"]
