"""`bootstrap power` on hosts that do not answer on SSH, with stand-in BMCs."""

import json

import pytest

from tests.lab.driver import Lab, results
from tests.tools.bmc.hosts import free_port
from tests.tools.bmc.redfish_standin import PASSWORD, USER


@pytest.fixture
def site(tmp_path, serve):
    site = Lab(tmp_path)
    site.cp1, site.w1 = serve(), serve()
    site.dir.mkdir()
    site.inventory.write_text(
        f"[control_plane]\ncp1 ansible_port={free_port()} bmc_address={site.cp1.address}\n"
        f"[workers]\nw1 ansible_port={free_port()} bmc_address={site.w1.address}\n"
        "[all:vars]\nansible_host=127.0.0.1\nkubernetes_version=1.34.3\n"
        f"bmc_username={USER}\nbmc_password_env=BMC_PASSWORD\n"
    )
    site.environment["BMC_PASSWORD"] = PASSWORD
    yield site
    site.assert_no_secret_was_shown("s3cret")
    assert not site.cp1.sessions | site.w1.sessions


def test_status_sets_a_silent_bmc_aside(site):
    site.inventory.write_text(
        site.inventory.read_text().replace(site.cp1.address, f"127.0.0.1:{free_port()}")
    )
    site.w1.power = "Off"
    hosts = site.run("power", "status", "-v", expect=3)["hosts"]
    assert (hosts["cp1"]["result"], hosts["cp1"]["power"]) == ("set_aside", None)
    assert {"result": "unchanged", "power": "off", "changes": [], "error": None}.items() <= hosts[
        "w1"
    ].items()
    assert site.w1.changes == []


def test_a_wrong_serial_changes_nothing_on_any_host(site):
    site.set(bmc_serial="sn48151623")
    site.w1.identity["SerialNumber"] = "SN00000042"
    refusal = site.run("power", "off", "--limit", "all", "--yes", "--force", expect=2)
    assert results(refusal) == {"w1": "refused"}
    assert "SN00000042" in refusal["error"]
    assert site.cp1.changes == site.w1.changes == []


def test_a_cut_needs_a_limit_and_a_yes(site):
    site.set(bmc_serial="SN48151623")
    assert "--limit" in site.run("power", "off", "--yes", expect=2)["error"]
    assert "--yes" in site.run("power", "cycle", "--limit", "w1", "--force", expect=2)["error"]
    assert site.cp1.changes == site.w1.changes == []


def test_a_dead_host_is_cycled_with_a_password_from_vault(site):
    from ansible.parsing.vault import VaultLib, VaultSecret

    del site.environment["BMC_PASSWORD"]
    secrets = json.dumps({"bmc_password": PASSWORD, "bmc_serial": "SN48151623"})
    (site.dir / "host_vars").mkdir()
    (site.dir / "host_vars/w1.yml").write_bytes(VaultLib().encrypt(secrets, VaultSecret(b"key")))
    (site.dir / "key").write_text("key\n")
    vault = ("--vault-password-file", site.dir / "key")
    done = site.run("power", "cycle", "-l", "w1", "-y", "-v", "--force", *vault)
    assert done["hosts"]["w1"]["changes"] == ["power cycle"]
    assert (site.w1.booted, site.cp1.requests) == (["disk"], [])


@pytest.mark.parametrize("action", ["off", "cycle"])
def test_silence_on_ssh_alone_cuts_nothing(site, action):
    site.set(bmc_serial="SN48151623")
    refusal = site.run("power", action, "--limit", "all", "--yes", expect=2)
    assert results(refusal) == {"cp1": "refused", "w1": "refused"}
    assert "--force" in refusal["error"]
    assert site.cp1.changes == site.w1.changes == []


def test_status_needs_only_the_bmc_settings(site):
    site.set(kubernetes_version=None)
    assert site.run("power", "status")["hosts"]["w1"]["power"] == "on"
    assert "bmc_timeout" in site.run("power", "status", "-e", "bmc_timeout=soon", expect=2)["error"]
