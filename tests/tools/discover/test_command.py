"""`discover` from the spreadsheet to an inventory that loads, against stand-in BMCs."""

import socket

import pytest

from bootstrap.adapters.bmc import open_bmc
from bootstrap.discover.folder import Folder
from bootstrap.maintenance.core.bmc_identity import disproof
from bootstrap.os_install.installer.installation import plan_installation
from tests.tools.bmc import hardware_standin, redfish_standin
from tests.tools.bmc.hardware_standin import STORAGE, GpuServer, self_signed
from tests.tools.bmc.hosts import free_port
from tests.tools.bmc.redfish_standin import MANAGER, PASSWORD, ROOT, SESSIONS, SYSTEM, USER, Refusal, link
from tests.tools.bmc.test_connection import pki  # noqa: F401


def results(report):
    return {name: host["result"] for name, host in report["hosts"].items()}


def logins(machine):
    return [request for request in machine.requests if request[1] != ROOT]


def test_after_the_edits_that_it_asks_for_the_inventory_has_all_that_an_install_needs(site):
    certificate = self_signed(site.folder, "bmc")
    machines = [site.add(GpuServer(1, gpus=0, model="CX-1"), "cp1", certificate, role="Master")]
    machines += [
        site.add(GpuServer(n, can_expand=n == 2), f"gpu{n}", certificate, rack="A 1") for n in (2, 3)
    ]
    site.add(GpuServer(4), "nas", role="storage")
    report = site.discover(*site.vault)
    assert report["pools"] == {"pool_gx_8_8x_h100": ["gpu2", "gpu3"]}
    assert [(machine.changes, machine.sessions) for machine in machines] == [([], set())] * 3
    assert "network_gateway" in report["edits"][0]

    unedited = site.load()
    assert "network_prefix, which is undefined" in str(unedited.blockers)
    assert not any(unedited.settings[name] for name in ("reimage_image", "reimage_network", "api_vip"))

    site.fill_in()
    inventory = site.load()
    assert (inventory.blockers, inventory.warnings, inventory.untouched) == ((), (), ("nas",))
    host = inventory.hosts["gpu2"]
    assert [host.settings[name] for name in ("reimage_disk", "rack", "gpu_count")] == ["S00002D3", "A-1", 8]
    assert "\n# reimage_raid1_disk=S00002D4\n" in site.inventory.read_text()
    installation = plan_installation(host, None)
    assert (installation.hostname, installation.erasure.disk_ids) == ("gpu2", ["S00002D3"])
    (port,) = (network := installation.network)["links"]
    assert (port["mac"], port["addresses"]) == (machines[1].macs[0], ["192.0.2.12/24"])
    assert network["nameservers"] == ["192.0.2.2", "192.0.2.3"]
    with open_bmc(host) as bmc:
        assert disproof(host, bmc.identity(), None) is None
    assert site.run("inventory", site.inventory, "--exit-code", *site.vault) == 0
    assert all(cell in site.printed.out for cell in ("OS DISK", "S00002D3", host.settings["bmc_address"]))
    assert site.discover(*site.vault)["edits"] == []


def test_one_edit_chooses_the_nic_of_a_whole_pool(site):
    for number in (1, 2):
        machine = site.add(GpuServer(number), f"n{number}", role="control plane + worker")
        machine.tree[f"{SYSTEM}/EthernetInterfaces/1"]["LinkStatus"] = None
    assert "network_nics" in site.discover(*site.vault)["hosts"]["n1"]["pending"][0]
    site.fill_in()
    site.edit("#network_nics=", "network_nics=nic3, nic4")
    host = site.load().hosts["n2"]
    assert (host.control_plane, host.worker) == (True, True)
    assert host.settings["reimage_network"]["macs"] == machine.macs[2:]


def test_odd_parts_and_firmware_are_named_and_stay_in_the_pool(site):
    machines = [site.add(GpuServer(n, gpus=7 if n == 1 else 8), f"g{n}") for n in range(1, 6)]
    machines[1].tree[SYSTEM]["BiosVersion"] = "1.9"
    machines[2].tree[f"{SYSTEM}/Processors/4"]["FirmwareVersion"] = "95.0"
    report = site.discover()
    assert list(report["pools"]) == ["pool_gx_8_8x_h100"]
    assert sorted(warning for warning in report["warnings"] if "peers" in warning) == [
        "g1: GPUs: 7 x NVIDIA H100, but 4 of its 4 peers have 8 x NVIDIA H100.",
        "g2: BIOS version: 1.9, but 4 of its 4 peers have 2.1.",
        "g3: Firmware of NVIDIA H100: 95.0 and 96.0, but 4 of its 4 peers have 96.0.",
    ]
    machines[1].tree[SYSTEM]["BiosVersion"] = "2.1"
    assert "g2: BIOS version: 2.1, and was 1.9 in the last run." in site.discover()["warnings"]


def test_silent_refusing_and_repeated_bmcs_are_set_aside(site):
    good = site.add(GpuServer(1), "good")
    site.add(good, "again", bmc=good.address.replace("127.0.0.1", "localhost"))
    site.add(GpuServer(1), "second-port")
    site.add(GpuServer(2), "down", bmc=f"127.0.0.1:{free_port()}")
    site.add(GpuServer(3), "mislabelled", serial="SRV00099")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site.add(GpuServer(4), "silent", bmc=f"127.0.0.1:{silent.getsockname()[1]}")
        hosts = site.discover("-e", "bmc_timeout=2", code=3)["hosts"]
    assert hosts.pop("good")["result"] == "changed"
    said = {"again": "twice", "second-port": "twice", "down": "refused", "silent": "timed out"}
    for name, text in (said | {"mislabelled": "SRV00003"}).items():
        assert text in hosts[name]["error"]
        assert name not in site.inventory.read_text()


@pytest.mark.parametrize("kind", ["sessions", "basic", "ilo"])
def test_a_wrong_password_is_tried_once_however_often_the_bmc_is_listed(site, kind):
    class Bmc(GpuServer):
        has_sessions = kind != "basic"

        def log_in(self, body):
            if kind == "ilo":
                raise Refusal(400, "iLO.2.15.UnauthorizedLoginAttempt")
            return super().log_in(body)

    machine = site.add(Bmc(1), "one", password="wrong")
    site.add(machine, "two", password="wrong too", bmc=machine.address.replace("127.0.0.1", "localhost"))
    second_port = site.add(Bmc(1), "three", password="wrong")
    report = site.discover(code=1)
    assert "rejects the login" in str(report)
    tried = [("POST", SESSIONS), ("GET", f"{ROOT}/Systems")] if kind == "basic" else [("POST", SESSIONS)]
    assert logins(machine) + logins(second_port) == tried
    assert not site.out.exists()


def test_a_fleet_with_one_uuid_is_still_read_when_one_bmc_refuses(site):
    class Locked(GpuServer):
        def log_in(self, body):
            raise Refusal(401)

    for number, kind in enumerate((Locked, GpuServer, GpuServer), 1):
        site.add(kind(number), f"g{number}").uuid = "5f1c2d3e-4a5b-4c6d-8e7f-0123456789ab"
    assert results(site.discover("-f", 1, code=3)) == {"g1": "set_aside", "g2": "changed", "g3": "changed"}


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_changed_certificate_gets_no_password_until_the_person_accepts_it(site, monkeypatch, is_listed):
    contexts = []
    wrap = redfish_standin.ssl.SSLContext.load_cert_chain
    monkeypatch.setattr(
        redfish_standin.ssl.SSLContext,
        "load_cert_chain",
        lambda self, path: contexts.append(self) or wrap(self, path),
    )
    site.add(GpuServer(2), "other")
    machine = site.add(
        GpuServer(1), "g1", self_signed(site.folder, "old"), password=PASSWORD if is_listed else "x"
    )
    old = site.discover(code=0 if is_listed else 3)["hosts"]["g1"].get("fingerprint")
    contexts[0].load_cert_chain(self_signed(site.folder, "new"))
    machine.requests.clear()
    site.rows[1]["password"] = PASSWORD
    error = site.discover(code=3)["hosts"]["g1"]["error"]
    assert ("No password was sent" in error, machine.requests) == (True, [])

    new = error.partition("certificate ")[2][:64]
    if is_listed:
        site.edit(old, new)
    else:
        site.rows[1]["fingerprint"] = new
    assert site.discover()["hosts"]["g1"]["fingerprint"] == new


def test_a_certificate_that_a_given_ca_did_not_sign_gets_no_password(site):
    machine = site.add(GpuServer(1), "g1", self_signed(site.folder, "bmc"))
    report = site.discover("-e", f"bmc_ca_file={self_signed(site.folder, 'ca')}", code=1)
    assert ("no trusted CA" in report["hosts"]["g1"]["error"], machine.requests) == (True, [])


def test_a_certificate_that_a_ca_signed_is_not_pinned_and_must_stay_signed(site, pki):  # noqa: F811
    machine = site.add(GpuServer(1), "g1", pki / "bmc.pem", role="cp")
    site.discover("-e", f"bmc_ca_file={pki / 'ca.crt'}", *site.vault)
    host = site.load().hosts["g1"]
    assert host.settings["bmc_fingerprint"] == ""
    with open_bmc(host) as bmc:
        assert bmc.power() == "on"
    site.edit("bmc_ca_file=", "#bmc_ca_file=")
    machine.requests.clear()
    assert "no trusted CA" in site.discover(*site.vault, code=1)["hosts"]["g1"]["error"]
    assert machine.requests == []


def test_a_rerun_only_adds_and_respects_renamed_regrouped_and_removed_hosts(site):
    for number in range(1, 5):
        site.add(GpuServer(number), f"g{number}", role="cp" if number == 1 else "")
    site.discover(*site.vault)
    site.fill_in()
    site.edit("pool_gx_8_8x_h100", "training")
    site.edit("\ng2 ", "\nrenamed ")
    site.edit("\ng3 ", "\n#g3 ")
    site.edit("\ng4 ", "\n[spares]\ng4 ")
    site.edit("reimage_disk=S00002D3", "reimage_disk=S00002D4")
    edited = site.inventory.read_bytes()
    assert set(results(site.discover(*site.vault)).values()) == {"unchanged"}
    assert site.inventory.read_bytes() == edited

    site.add(GpuServer(5), "g5")
    site.add(GpuServer(6), "renamed")
    report = site.discover(*site.vault, code=3)
    assert report["hosts"]["g5"]["changes"] == ["added to training"]
    assert "already belongs" in report["hosts"]["renamed (line 7)"]["error"]
    assert any(warning.startswith("g3: It was taken out") for warning in report["warnings"])
    assert site.inventory.read_bytes().startswith(edited)
    inventory = site.load()
    assert (list(inventory.hosts), inventory.blockers) == (["g1", "renamed", "g5"], ())
    assert inventory.hosts["g5"].settings["bmc_password"] == PASSWORD
    assert "vaulted" in site.discover(code=2)["error"]


def test_another_server_at_a_hosts_bmc_address_is_reported(site):
    machine = site.add(GpuServer(1), "g1")
    site.discover()
    machine.tree = GpuServer(2).tree
    assert "not the host's bmc_serial" in site.discover(code=1)["hosts"]["g1"]["error"]


@pytest.mark.parametrize("step", ["add_vault_file", "save_readings", "add_to_inventory"])
def test_a_run_that_is_killed_after_any_write_is_finished_by_the_next(site, monkeypatch, step):
    site.add(GpuServer(1), "g1", role="cp")
    site.discover()
    site.add(GpuServer(2), "g2")
    write = getattr(Folder, step)
    site.edit("bmc_password_env=BMC_PASSWORD\n", "")
    del site.rows[0]

    def killed(*arguments):
        write(*arguments)
        raise SystemExit(137)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, step, killed)
        with pytest.raises(AssertionError):
            site.discover(*site.vault)
    site.discover(*site.vault)
    assert site.inventory.read_text().count("\ng2 ") == 1
    assert site.load().hosts["g2"].settings["bmc_password"] == PASSWORD
    assert len(list(site.out.glob("group_vars/all/*"))) == 1


def test_without_a_vault_the_inventory_names_environment_variables(site, monkeypatch):
    site.add(GpuServer(1), "g1", role="cp")
    assert "Export its BMC's password as BMC_PASSWORD." in site.discover()["hosts"]["g1"]["pending"]
    site.add(GpuServer(2), "g2")
    site.discover()
    assert site.inventory.read_text().count("bmc_password_env") == 1

    site.rows = [{"bmc": site.serve(GpuServer(3)).address}]
    assert "No BMC password" in site.discover(code=2)["error"]
    monkeypatch.setenv("BMC_PASSWORD", PASSWORD)
    assert results(site.discover()) == {"server-srv00003": "changed"}


@pytest.mark.parametrize(
    "text", ["{{ 6 * 7 }}xyz", "x\n[workers]\nevil", "a'b\" c=d #e\u2028f", "1e5_000", "0x1F2E"]
)
def test_text_from_a_bmc_or_the_sheet_stays_text(site, monkeypatch, text):
    password = "{{ 6 * 7 }} \"'#: s3cret"
    monkeypatch.setattr(redfish_standin, "PASSWORD", password)
    machine = site.add(
        GpuServer(1, model=text), "g1", role="master, worker", password=password, rack="{{ r }}"
    )
    machine.tree[SYSTEM] |= {"SerialNumber": text, "BiosVersion": text}
    machine.tree[f"{STORAGE}/Drives/3"]["SerialNumber"] = text + "1"
    machine.tree[f"{SYSTEM}/EthernetInterfaces/1"] |= {"Id": text, "Name": text}
    site.discover(*site.vault)
    site.fill_in()
    inventory = site.load()
    assert (list(inventory.hosts), inventory.blockers, inventory.warnings) == (["g1"], (), ())
    settings, is_plain = inventory.settings, text[0].isdigit()
    assert (settings["bmc_password"], settings["bmc_username"], settings["rack"]) == (password, USER, "r")
    assert settings["bmc_serial"] == (text if is_plain else machine.uuid)
    assert settings["reimage_disk"] == (text + "1" if is_plain else "")
    assert settings["reimage_network"]["macs"] == machine.macs[:1]


def test_the_servers_of_one_bmc_get_bmc_system_and_a_serial_of_their_own(site):
    machine, second = GpuServer(1), GpuServer(2)
    shared = {"SerialNumber": "ENCLOSURE7", "Storage": None, "EthernetInterfaces": None}
    machine.collect(f"{ROOT}/Systems", [machine.tree[SYSTEM] | shared, second.tree[SYSTEM] | shared])
    site.add(machine, "a", role="cp", bmc_system="1")
    site.add(machine, "b", bmc=f"{machine.address}{ROOT}/Systems/2")
    site.discover(*site.vault)
    hosts = site.load().hosts
    assert [(hosts[name].settings["bmc_system"], hosts[name].settings["bmc_serial"]) for name in "ab"] == [
        ("1", machine.uuid),
        ("2", second.uuid),
    ]
    assert machine.requests.count(("POST", SESSIONS)) == 1


def test_pages_are_followed_and_an_unreadable_drive_stops_the_proposal(site):
    machine = site.add(GpuServer(1, can_expand=False), "g1")
    ports = machine.tree[f"{SYSTEM}/EthernetInterfaces"]
    machine.tree["/page2"] = {"Members": [ports["Members"].pop(), None], "Members@odata.nextLink": "/page2"}
    ports["Members@odata.nextLink"] = "/page2"
    del machine.tree[f"{STORAGE}/Drives/1"], machine.tree[MANAGER]
    host = site.discover()["hosts"]["g1"]
    assert (len(host["hardware"]["nics"]), host["hardware"]["unread"]) == (4, ["bmc", "disks"])
    assert host["boot_disk"] is None


@pytest.mark.parametrize("junk", [None, "", 7, [None], {}, link("/missing")])
def test_no_value_of_any_property_crashes_it(site, junk):
    paths = [
        SYSTEM,
        STORAGE,
        f"{STORAGE}/Drives/3",
        f"{SYSTEM}/Processors/3",
        f"{SYSTEM}/EthernetInterfaces/1",
    ]
    paths += [hardware_standin.CHASSIS, f"{hardware_standin.CHASSIS}/NetworkAdapters/1"]
    for number, path in enumerate(paths, 1):
        machine = site.add(GpuServer(number), f"g{number}")
        machine.tree[path] = dict.fromkeys([*machine.tree[path], "Status", "Links", "Volumes"], junk)
    assert set(results(site.discover()).values()) == {"changed"}


@pytest.mark.parametrize(
    ("volume", "controller", "expected"),
    [
        (
            {"DurableName": "6F4EE0801B2C3D002A1B2C3D4E5F6071"},
            "PERC H755",
            "0x6f4ee0801b2c3d002a1b2c3d4e5f6071",
        ),
        ({"DurableName": "6F4EE0801B2C3D00"}, "PERC H755", None),
        ({"DurableName": None}, "BOSS-N1", None),
        (None, "PERC H755", None),
    ],
)
def test_a_drive_behind_a_raid_controller_is_never_proposed(site, volume, controller, expected):
    machine = site.add(GpuServer(1), "g1")
    storage = machine.tree[STORAGE]
    storage["StorageControllers"] = [{"Model": controller, "SupportedRAIDTypes": ["RAID1"]}]
    if volume:
        mirror = {
            "RAIDType": "RAID1",
            "CapacityBytes": 959 * 10**9,
            "Links": {"Drives": storage["Drives"][2:]},
        }
        mirror["Identifiers"] = [volume | {"DurableNameFormat": "NAA"}]
        storage["Volumes"] = machine.collect(f"{STORAGE}/Volumes", [mirror])
    assert site.discover()["hosts"]["g1"]["boot_disk"] == expected
    assert "reimage_raid1_disk" not in site.inventory.read_text()


@pytest.mark.parametrize("moved", [ROOT, SESSIONS, SYSTEM])
def test_a_redirect_to_another_address_is_not_followed(site, moved):
    other = site.serve(GpuServer(2))

    class Pointing(GpuServer):
        def answer(self, method, path, *request):
            if path == moved:
                return 307, None, {"Location": other.address + path}
            return super().answer(method, path, *request)

    machine = site.add(Pointing(1), "g1")
    assert "points to another address" in site.discover(code=1)["hosts"]["g1"]["error"]
    assert (other.requests, machine.sessions) == ([], set())


@pytest.mark.parametrize(
    "reply",
    [(200, b"<html>A printer</html>"), (200, []), (404, b""), (500, []), (200, b" " * (9 << 20))],
    ids=["html", "list", "missing", "broken", "endless"],
)
def test_what_is_no_bmc_gets_no_password(site, reply):
    machine = site.add(type("Other", (GpuServer,), {"answer": lambda *_: reply})(1), "g1")
    assert results(site.discover(code=1)) == {"g1": "set_aside"}
    assert logins(machine) == []


def test_a_bmc_that_drops_connections_without_notice_is_read_with_one_login(site, monkeypatch):
    respond = redfish_standin._Handler.respond

    def respond_and_drop(handler):
        handler.protocol_version = "HTTP/1.1"
        respond(handler)
        handler.close_connection = True

    for method in ("GET", "POST", "DELETE"):
        monkeypatch.setattr(redfish_standin._Handler, f"do_{method}", respond_and_drop)
    machine = site.add(GpuServer(1), "g1", self_signed(site.folder, "bmc"))
    assert site.discover()["hosts"]["g1"]["hardware"]["unread"] == []
    assert (machine.requests.count(("POST", SESSIONS)), machine.sessions) == (1, set())
