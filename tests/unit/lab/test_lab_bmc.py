"""The lab's BMCs on loopback, used through the product's Redfish adapter. No host is really switched."""

import contextlib
from types import SimpleNamespace

import pytest
import requests

from bootstrap.adapters.bmc import open_bmc
from bootstrap.errors import Failed
from bootstrap.inventory.load import load
from bootstrap.lab import container, identity, inventory, layout, lifecycle, network
from bootstrap.lab.artifacts.containerd import Release
from bootstrap.lab.bmc import redfish, server, service
from bootstrap.lab.layout import CONTROL_PLANE, WORKERS, Host, Lab
from bootstrap.lab.processes import Process
from bootstrap.maintenance.core.bmc_identity import disproof
from bootstrap.model import InventoryOptions
from bootstrap.os_install.installer.installation import plan_installation
from bootstrap.os_install.media.image_server import serve_here

ARTIFACTS = SimpleNamespace(
    fingerprints={"kubernetes": "1" * 40},
    helm_sha256="a" * 64,
    containerd_releases=[Release("2.1.9", "b" * 64)],
)


def add_host(lab, kind, number):
    host = Host(lab, kind, number)
    host.seed.mkdir(parents=True)
    (host.seed / f"{identity.HOST_KEY}.pub").write_text("ssh-ed25519 AAAA")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "STATE", tmp_path / "state")
    lab = Lab(tmp_path / "lab")
    lab.directory.mkdir()
    lab.key.touch(mode=0o600)
    add_host(lab, CONTROL_PLANE, 1)
    add_host(lab, WORKERS, 1)
    network.reserve_subnet(lab)
    return lab


def bmc_of(lab, name):
    return open_bmc(load(lab.inventory, InventoryOptions()).hosts[name])


def test_the_product_switches_a_host_with_the_written_inventory(lab, monkeypatch):
    calls, powered = [], {"cp1", "w1"}

    def fake(action, change):
        monkeypatch.setattr(
            lifecycle, action, lambda _, name, *rest: (calls.append((action, name)), change(name))
        )

    def cut(_, name, cut_power):
        calls.append(("cut" if cut_power else "stop", name))
        powered.discard(name)

    fake("start", powered.add)
    fake("wipe", powered.add)
    monkeypatch.setattr(lifecycle, "stop", cut)
    monkeypatch.setattr(container, "has_power", lambda host: host.name in powered)
    lab.bmc_state.mkdir()
    (lab.bmc_state / "password").write_text("lab-s3cret")
    with (
        contextlib.closing(server.LabSwitches(lab)) as switches,
        redfish.serving(switches, lab.bmc_state, "lab-s3cret") as port,
    ):
        service.announce(lab, port, list(switches.uuids))
        lifecycle._record_new_hosts(lab, ARTIFACTS, adds_bmcs=True)
        with bmc_of(lab, "w1") as bmc:
            assert bmc.identity()["uuid"] == identity.product_uuid(lab.host("w1"))
            bmc.power_off()
            assert (bmc.power(), powered) == ("off", {"cp1"})
            bmc.boot_from_network()
            bmc.power_cycle()
        lab.inventory.write_text(lab.inventory.read_text().replace("lab-s3cret", "guess"))
        with pytest.raises(Failed, match="rejects the login"), bmc_of(lab, "w1"):
            pass

    assert calls == [("cut", "w1"), ("wipe", "w1"), ("cut", "w1"), ("start", "w1")]
    assert lab.inventory.stat().st_mode & 0o777 == 0o600


def test_the_server_keeps_its_port_when_the_lab_grows(lab, monkeypatch):
    # The server's process must use this test's state folder too.
    program = (
        "import pathlib, sys; from bootstrap.lab import layout; from bootstrap.lab.bmc import server; "
        f"layout.STATE = pathlib.Path({str(layout.STATE)!r}); server.serve(layout.Lab(pathlib.Path(sys.argv[1])))"
    )
    spawn = Process.spawn
    monkeypatch.setattr(Process, "spawn", lambda self, *argv: spawn(self, argv[0], "-c", program, argv[-1]))
    try:
        service.start(lab)
        lifecycle._record_new_hosts(lab, ARTIFACTS, adds_bmcs=True)
        with bmc_of(lab, "w1") as bmc:
            assert bmc.power() == "off"
        add_host(lab, WORKERS, 2)
        service.start(lab)
        lifecycle._record_new_hosts(lab, ARTIFACTS, adds_bmcs=False)
        with bmc_of(lab, "w2") as bmc:
            assert bmc.identity()["uuid"] == identity.product_uuid(lab.host("w2"))
    finally:
        service.stop(lab)
    assert not Process(lab.bmc_state / "server.pid").alive()


def test_bmc_settings_are_added_around_edits(lab):
    edited = "[workers]\nw1 a=b # Mine\n[control_plane]\ncp1 bmc_system=own\n[all:vars]\nbmc_username=me\n"
    text = inventory.with_bmc_settings(edited, lab)
    assert f"w1 a=b bmc_system={identity.product_uuid(lab.host('w1'))} # Mine\n" in text
    assert "cp1 bmc_system=own\n" in text and text.count("bmc_username") == 1
    assert inventory.with_bmc_settings(text, lab) == text


def test_a_blank_host_is_ready_for_install_and_boots_its_virtual_cd_once(lab, monkeypatch, tmp_path):
    host, boots = lab.host("w1"), []
    host.leave_blank()
    lab.use_vms()
    identity.write_login_key(lab)
    monkeypatch.setattr(lifecycle, "boot_image", lambda _, name, iso: boots.append(iso.read_text()))
    monkeypatch.setattr(lifecycle, "start", lambda _, name: boots.append("disk"))
    (tmp_path / "installer.iso").write_text("installer")
    lab.bmc_state.mkdir()
    (lab.bmc_state / "password").write_text("lab-s3cret")
    with (
        contextlib.closing(server.LabSwitches(lab)) as switches,
        redfish.serving(switches, lab.bmc_state, "lab-s3cret") as port,
        serve_here("127.0.0.1", 0) as images,
        images.offer(tmp_path / "installer.iso", "https") as url,
    ):
        service.announce(lab, port, list(switches.uuids))
        lifecycle._record_new_hosts(lab, ARTIFACTS, adds_bmcs=True)
        system = f"http://127.0.0.1:{port}/redfish/v1/Systems/{identity.product_uuid(host)}"
        nic, drive = (
            requests.get(f"{system}/{path}", auth=(service.USER, "lab-s3cret"), timeout=30).json()
            for path in ("EthernetInterfaces/NIC1", "Storage/1/Drives/LAB-W1-BOOT")
        )
        with bmc_of(lab, "w1") as bmc:
            assert not disproof(load(lab.inventory, InventoryOptions()).hosts["w1"], bmc.identity(), None)
            bmc.insert_media(url)
            bmc.set_next_boot("cd")
            for _ in range(2):
                bmc._switch("on")
                switches.settle()
            bmc.eject_media()

    assert boots == ["installer", "disk"]
    installation = plan_installation(load(lab.inventory, InventoryOptions()).hosts["w1"], None)
    assert installation.erasure.disk_id == drive["SerialNumber"]
    assert installation.network["links"][0]["mac"] == nic["MACAddress"]
