"""Four real BMCs, replayed. None is given more than its address and login."""

from functools import cache, partial
from typing import NamedTuple

import pytest

from tests.tools.bmc.hosts import bmc_at
from tests.tools.bmc.recorded import Recorded, read_tree
from tests.tools.bmc.redfish_standin import ROOT

ISO = "http://installer.invalid/unguessable/w1.iso"


class Server(NamedTuple):
    name: str
    uuid: str
    serials: list[str]
    drive: str
    # The boot override for that drive. An iDRAC takes a job instead.
    disc: list[str]


SERVERS = [
    Server(
        "dell-r750",
        "4c4c4544-0035-3410-8050-c6c04f314733",
        ["CNIVC0014M0388", "F54P1G3"],
        "Systems/System.Embedded.1/VirtualMedia/1",
        [],
    ),
    Server(
        "hpe-dl385",
        "34383350-3131-584D-5133-303230393953",
        ["MXQ302099S"],
        "Managers/1/VirtualMedia/2",
        ["Cd"],
    ),
    Server(
        "supermicro-821ge",
        "00000000-0000-0000-0000-7CC25550A8FF",
        ["S889914X3710910"],
        "Managers/1/VirtualMedia/VirtualMedia1",
        ["UsbCd"],
    ),
    Server(
        "dgx-h100",
        "B11DD4F2-BFDE-1000-02BC-5CFF35FBE6E9",
        ["1662923610124"],
        "Managers/BMC/VirtualMedia/CD1",
        ["Cd"],
    ),
]
pytestmark = pytest.mark.parametrize("server", SERVERS, ids=lambda server: server.name)
tree_of = cache(read_tree)


@pytest.fixture
def machine(serve, server):
    return serve(partial(Recorded, tree_of(server.name)))


def test_the_host_is_found_and_checked_without_a_change(server, machine):
    with bmc_at(machine.address) as bmc:
        assert bmc.identity() == {"uuid": server.uuid, "serials": server.serials}
        assert bmc.power() == "on"
        bmc.check("pxe")
        bmc.check("image")
        bmc.eject_media()
    assert (machine.writes, machine.sessions) == ([], set())


def test_it_boots_the_network_once(machine):
    with bmc_at(machine.address) as bmc:
        bmc.boot_from_network()
        assert bmc.power() == "on"
    assert machine.booted == ["Pxe"]


def test_it_boots_an_image_once_and_ejects_it(server, machine):
    with bmc_at(machine.address) as bmc:
        bmc.boot_from_image(ISO)
        assert bmc.power() == "on"
    assert (machine.inserted, machine.booted) == ({f"{ROOT}/{server.drive}": ISO}, server.disc)
    jobs = [
        body["ImportBuffer"] for path, body in machine.writes if path.endswith("ImportSystemConfiguration")
    ]
    assert ["VCD-DVD" in job for job in jobs] == ([] if server.disc else [True])

    with bmc_at(machine.address) as bmc:
        bmc.eject_media()
    assert machine.inserted == {}
