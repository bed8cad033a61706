"""Checks the installers' answer files with the distributions' own validators.

test_disks.py runs the scripts that choose and erase the disks.
"""

import os
import subprocess

import pytest
import yaml

from bootstrap.offline.plan.systems import UPSTREAMS, System
from bootstrap.os_install.installer.installation import Secrets, from_bundle
from bootstrap.os_install.installer.medium import Medium, files_for
from bootstrap.os_install.installer.shared_files import shared_files
from bootstrap.os_install.media.install_keys import new_host_key, password_hash
from tests.unit.reimage.servers import facts, planned


def run(*argv, **more):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def render(folder, os_name, **settings):
    key = new_host_key()
    settings |= {"reimage_mirror_url": "http://mirror.example/os", "http_proxy": "http://proxy.example:3128"}
    installation = planned(facts(), reimage_kernel_arguments=["console=ttyS0,115200"], **settings)
    installation.login["sudo_asks_password"] = True
    secrets = Secrets(key.private, key.public, password_hash("it's $ecret"))
    for path, text in files_for(Medium(os_name, "", "amd64", True, "trixie"), installation, secrets).items():
        (folder / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (folder / path[1:]).write_text(text)
    run("grub-script-check", folder / "boot/grub/grub.cfg")


def test_ubuntus_answers_are_valid(tmp_path):
    render(tmp_path, "ubuntu")
    answers = yaml.safe_load((tmp_path / "autoinstall.yaml").read_text())
    (tmp_path / "user-data").write_text("#cloud-config\n" + yaml.safe_dump(answers["user-data"]))
    run("cloud-init", "schema", "--config-file", tmp_path / "user-data")
    (tmp_path / "etc/netplan").mkdir(parents=True)
    (tmp_path / "etc/netplan/00.yaml").write_text(yaml.safe_dump({"network": answers["network"]}))
    # Run netplan's generator directly, because `netplan generate` would also tell this machine's udev to reload.
    run(os.environ.get("NETPLAN_GENERATE_PATH", "/usr/libexec/netplan/generate"), "--root-dir", tmp_path)
    units = tmp_path / "run/systemd/network"
    assert "LACPTransmitRate=fast" in (units / "10-netplan-bond0.netdev").read_text()
    assert "Gateway=192.0.2.1" in (units / "10-netplan-site.network").read_text()


@pytest.mark.parametrize("raid1_disk", ["", "S4"])
def test_debians_answers_are_valid(tmp_path, raid1_disk):
    render(tmp_path, "debian", reimage_raid1_disk=raid1_disk)
    checked = subprocess.run(
        ["debconf-set-selections", "--checkonly", tmp_path / "preseed.cfg"], capture_output=True
    )
    assert (checked.returncode, checked.stderr) == (0, b"")
    security = "apt-setup/local0/repository string http://mirror.example/os-security trixie-security main"
    assert security in (tmp_path / "preseed.cfg").read_text()
    for script in ("network", "finish", "second-efi-partition"):
        run("busybox", "sh", "-n", tmp_path / "bootstrap" / script)
    query = ["ifquery", "--interfaces", tmp_path / "bootstrap/interfaces", "--state-dir", tmp_path]
    assert run(*query, "--list").split()[-2:] == ["bond0", "site"]
    assert "bond-slaves: eno1 eno2" in run(*query, "bond0")
    assert "address: 192.0.2.11" in run(*query, "site")


@pytest.mark.parametrize("os_name", ["debian", "ubuntu"])
def test_only_the_operators_kernel_arguments_are_passed_on_to_the_new_os(tmp_path, os_name):
    render(tmp_path, os_name)
    # Both installers copy the arguments after `---` to the new OS.
    for menu in ("boot/grub/grub.cfg", "isolinux/isolinux.cfg"):
        assert " --- console=ttyS0,115200\n" in (tmp_path / menu).read_text()


def test_an_os_that_was_installed_from_a_bundle_gets_the_usual_mirrors(tmp_path):
    bundle = "http://192.0.2.9:8080"
    installation = from_bundle(planned(facts()), System("debian", "13", "amd64"), bundle)
    sources = tmp_path / "target/etc/apt/sources.list"
    files = {
        **shared_files(installation),
        "/target/etc/fstab": "",
        "/target/etc/apt/sources.list": (
            f"deb {bundle}/os/debian/ trixie main\ndeb {bundle}/os/debian-security trixie-security main\n"
        ),
    }
    for path, text in files.items():
        (tmp_path / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path[1:]).write_text(text.replace("/target", f"{tmp_path}/target"))

    run("busybox", "sh", tmp_path / "bootstrap/configure-target")

    assert sources.read_text().splitlines() == [
        f"deb {UPSTREAMS['os/debian']} trixie main",
        f"deb {UPSTREAMS['os/debian-security']} trixie-security main",
    ]
