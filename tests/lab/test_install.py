"""`install` through sushy-emulator and real SSH. A stand-in reads each installer image, and wipes the container."""

import json

import pytest

from tests.lab.bmc import running_bmcs
from tests.lab.driver import eventually, results
from tests.lab.installer import build_standin_ubuntu, read_as_ubuntu_installer

LAB_OPTIONS = ("--control-plane", 1, "--workers", 2, "--no-pods")
NEW = ("cp1", "w1")
KEY = "/etc/ssh/ssh_host_ed25519_key"
STRICT = ("-e", "ansible_ssh_extra_args=-oStrictHostKeyChecking=yes")


@pytest.fixture(scope="module")
def lab(shared_lab):
    return shared_lab


def describe_new_servers(lab, bmcs, iso):
    settings = {
        "reimage_method": "image",
        "reimage_image": str(iso),
        "reimage_image_sha256": build_standin_ubuntu(iso),
        "reimage_serve_address": "127.0.0.1",
        "reimage_authorized_keys": [lab.sh("w2", "cat /home/lab/.ssh/authorized_keys")],
        "reimage_network": {"macs": ["3c:ec:ef:00:00:01"], "address": "dhcp"},
        "reimage_disk": "DISK-{{ inventory_hostname }}",
    }
    for name, uuid in bmcs.uuids.items():
        (lab.dir / f"host_vars/{name}/install.yml").write_text(json.dumps(settings | {"bmc_serial": uuid}))


def test_a_killed_install_goes_on_and_leaves_trusted_hosts(lab, tmp_path):
    images, kept_system = {}, lab.sh("w2", "cat /etc/machine-id")

    def standin_installer(name, image):
        images[name] = answers = read_as_ubuntu_installer(image)
        key = tmp_path / f"{name}.key"
        key.touch(0o600)
        key.write_text(answers.host_key)
        lab.lab("wipe", name, "--host-key", key)

    with running_bmcs(lab, standin_installer) as bmcs:
        describe_new_servers(lab, bmcs, tmp_path / "ubuntu.iso")
        for name in NEW:
            lab.lab("stop", name)
        (lab.dir / "known_hosts").unlink()

        assert "--yes" in lab.run("install", expect=2)["error"]
        assert "--limit" in lab.run("install", "--yes", "--erase-disks", expect=2)["error"]
        assert bmcs.actions == []

        killed = lab.start("install", lab.inventory, "--yes")
        eventually(lambda: len(images) == len(NEW), every=0.1)
        killed.kill()
        killed.communicate()
        bmcs.settle()
        done = lab.run("install", "--yes")

        assert results(done) == {"cp1": "changed", "w1": "changed", "w2": "unchanged"}
        assert sorted(bmcs.actions) == [("cp1", "image"), ("w1", "image")]
        assert set(results(lab.run("install", "--yes", *STRICT)).values()) == {"unchanged"}

    assert lab.sh("w2", "cat /etc/machine-id") == kept_system
    trusted = (lab.dir / "known_hosts").read_text()
    for name, answers in images.items():
        assert (answers.hostname, answers.disk) == (name, f"disk-{name}")
        assert lab.sh(name, f"ssh-keygen -y -f {KEY}") in trusted and answers.host_key_public not in trusted
        lab.assert_no_secret_was_shown(bmcs.password, answers.host_key.splitlines()[3])
