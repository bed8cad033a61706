"""`power` and one-time boots on bare hosts, through sushy-emulator."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bootstrap.adapters.bmc import open_bmc
from bootstrap.inventory.load import load
from bootstrap.model import InventoryOptions
from tests.lab.bmc import PASSWORD_VARIABLE, running_bmcs
from tests.lab.driver import results

LAB_OPTIONS = ("--control-plane", "1", "--workers", "1", "--no-pods")
pytestmark = pytest.mark.in_order
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
MACHINE_ID = "cat /etc/machine-id"


@pytest.fixture
def lab(shared_lab):
    return shared_lab


@pytest.fixture
def bmcs(lab):
    with running_bmcs(lab) as bmcs:
        yield bmcs
    if lab.said:
        lab.assert_no_secret_was_shown(bmcs.password)


@pytest.fixture
def w1(lab, bmcs, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, bmcs.password)
    with open_bmc(load(lab.inventory, InventoryOptions()).hosts["w1"]) as bmc:
        yield bmc


def states(document):
    return {name: host["power"] for name, host in document["hosts"].items()}


def test_refusals_cut_nothing(lab, bmcs):
    assert "--yes" in lab.run("power", "off", "--limit", "w1", expect=2)["error"]
    bmcs.wrong_uuid.add("w1")
    refusal = lab.run("power", "cycle", "--limit", "all", "--yes", "--force", expect=2)
    assert results(refusal) == {"w1": "refused"}
    assert bmcs.uuids["w1"] in refusal["error"]
    assert bmcs.actions == []


def test_off_and_on_again(lab, bmcs):
    before = lab.sh("cp1", BOOT_ID), lab.sh("w1", MACHINE_ID)
    assert results(lab.run("power", "off", "--limit", "w1", "--yes")) == {"w1": "changed"}
    lab.sh("w1", "true", expect=2)
    assert states(lab.run("power", "status")) == {"cp1": "on", "w1": "off"}
    assert results(lab.run("power", "off", "--limit", "w1", "--yes")) == {"w1": "unchanged"}
    assert results(lab.run("power", "on")) == {"cp1": "unchanged", "w1": "changed"}
    bmcs.settle()
    assert (lab.sh("cp1", BOOT_ID), lab.sh("w1", MACHINE_ID)) == before


def test_a_hung_host_is_cycled_only_with_proof(lab, bmcs):
    bmcs.never_returns.add("w1")
    assert states(lab.run("power", "cycle", "--limit", "w1", "--yes")) == {"w1": "on"}
    bmcs.never_returns.clear()
    cycle = ("power", "cycle", "--limit", "w1", "--yes", "--force")
    assert "bmc_serial" in lab.run(*cycle, expect=2)["error"]
    lab.run(*cycle, "-e", f"bmc_serial={bmcs.uuids['w1'].upper()}")
    bmcs.settle()
    assert lab.sh("w1", "hostname") == "w1"
    assert bmcs.actions == [("w1", "off"), ("w1", "disk")] * 2


def test_a_network_boot_reinstalls_once(lab, bmcs, w1):
    old = lab.sh("w1", MACHINE_ID)
    w1.boot_from_network()
    bmcs.settle()
    new = lab.sh("w1", MACHINE_ID)
    w1.power_cycle()
    bmcs.settle()
    assert old != new == lab.sh("w1", MACHINE_ID)


def test_an_image_boot_gets_the_downloaded_iso(lab, bmcs, w1, tmp_path):
    booted = []

    def install(name, iso):
        booted.append((name, iso.read_bytes()))
        lab.lab("start", name)

    bmcs.boot_image = install
    (tmp_path / "w1.iso").write_bytes(b"an installer")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        w1.boot_from_image(f"http://127.0.0.1:{server.server_port}/w1.iso")
        server.shutdown()
    bmcs.settle()
    w1.eject_media()
    assert booted == [("w1", b"an installer")]
