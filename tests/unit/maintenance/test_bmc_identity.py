from types import SimpleNamespace
from uuid import UUID

import pytest

from bootstrap.host.os import dmi
from bootstrap.maintenance import bmc_guard
from bootstrap.maintenance.core.bmc_identity import disproof
from tests.unit.builders import Site, make_host

MINE, OTHER = "4c4c4544-0042-3510-8057-b4c04f333432", "4c4c4544-0042-3510-8057-b4c04f333433"


def says(uuid="", *serials):
    return {"uuid": uuid, "serials": list(serials)}


def verdict(bmc, own=None, recorded="", **settings):
    problem = disproof(make_host("w1", bmc_address="192.0.2.99", **settings), bmc, own, recorded)
    return str(problem) if problem else None


@pytest.mark.parametrize(
    "spelling",
    [
        MINE.upper(),
        f" {{{MINE}}} ",
        MINE.replace("-", ""),
        str(UUID(bytes_le=UUID(MINE).bytes)),
        str(UUID(bytes_le=UUID(MINE).bytes[::-1])),
    ],
)
def test_a_uuid_proves_it_in_any_case_and_byte_order(spelling):
    assert verdict(says(spelling), says(MINE)) is None
    assert verdict(says(spelling), recorded=MINE) is None
    assert "another machine's" in verdict(says(spelling), says(OTHER))


def test_a_serial_proves_it_unless_the_uuids_differ():
    assert verdict(says("", "CN7475", "b5w4342 "), says(MINE, "B5W4342")) is None
    assert "B5W4343" in verdict(says("", "B5W4343"), says(MINE, "B5W4342"))
    assert "another machine's" in verdict(says(OTHER, "TWIN-2U-77"), says(MINE, "TWIN-2U-77"))


@pytest.mark.parametrize(
    "filler",
    [
        *(
            says("", serial)
            for serial in ("To be filled by O.E.M.", "Default string", "System Serial Number")
        ),
        *(
            says("", serial)
            for serial in ("0123456789", "1234567890", "Not Specified", "N/A", "000000", " ", "None")
        ),
        *(
            says(uuid)
            for uuid in ("0" * 32, "F" * 32, "Not Settable", "00020003-0004-0005-0006-000700080009")
        ),
    ],
    ids=str,
)
def test_placeholders_prove_nothing_even_when_equal(filler):
    assert "nothing proves" in verdict(filler, filler)
    assert verdict(filler, bmc_serial="".join([filler["uuid"], *filler["serials"]]))


def test_a_dead_host_needs_its_nodes_uuid_or_a_stated_serial():
    bmc = says(MINE, "B5W4342")
    assert "set bmc_serial" in verdict(bmc)
    assert "its Node has" in verdict(bmc, recorded=OTHER)
    assert verdict(bmc, recorded=OTHER, bmc_serial="b5w4342") is None
    assert verdict(bmc, bmc_serial=MINE) is None
    assert "bmc_serial is 'B5W4343'" in verdict(bmc, recorded=MINE, bmc_serial="B5W4343")


def test_a_stated_serial_does_not_overrule_the_host_itself():
    assert "the host has" in verdict(says(OTHER, "B5W4343"), says(MINE, "B5W4342"), bmc_serial="B5W4343")


def test_the_enclosures_serial_is_not_the_hosts(tmp_path, monkeypatch):
    for name, text in {
        "product_uuid": MINE,
        "product_serial": "B5W4342 ",
        "chassis_serial": "SHARED",
    }.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(dmi, "_DMI", tmp_path)
    assert dmi.identity() == says(MINE, "B5W4342")


@pytest.fixture
def guard(monkeypatch):
    """Checks w1, whose BMC reports MINE."""

    class StandInBmc:
        def __enter__(self):
            return SimpleNamespace(identity=lambda: says(MINE))

        def __exit__(self, *error):
            return None

    def check(site, **options):
        fleet = SimpleNamespace(
            each=lambda hosts, work: list(map(work, hosts)),
            call=lambda host, *_: says(site.probes[host.name]["machine"]["product_uuid"]),
        )
        run = SimpleNamespace(fleet=fleet, journal=SimpleNamespace(write=lambda *_: None))
        return bmc_guard.check_bmcs(run, site.survey(), [site.hosts["w1"]], **options)

    monkeypatch.setattr(bmc_guard, "open_bmc", lambda host: StandInBmc())
    return check


def test_a_uuid_that_two_hosts_share_proves_nothing(guard):
    site = Site()
    site.probes["w1"]["machine"]["product_uuid"] = MINE
    assert guard(site) == []
    site.probes["w2"]["machine"]["product_uuid"] = MINE
    assert "nothing proves" in str(guard(site)[0])


def test_a_dead_host_is_proven_by_its_node_or_by_the_record_of_it(guard):
    site = Site().built()
    site.lose("w1")
    site.view["nodes"]["w1"]["system_uuid"] = MINE
    assert guard(site) == []
    del site.view["nodes"]["w1"]
    assert guard(site)
    assert guard(site, recorded_uuids={"w1": MINE}) == []
