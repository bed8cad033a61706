"""`discover` against the real sushy-emulator, which has no sessions and lists few parts."""

from types import SimpleNamespace

from tests.tools.bmc.redfish_standin import UUID
from tests.tools.bmc.test_emulator import address  # noqa: F401


def test_the_emulators_machine_is_added(site, address):  # noqa: F811
    site.add(SimpleNamespace(address=address), "w1", role="control plane")
    report = site.discover(*site.vault)["hosts"]["w1"]
    assert (report["hardware"]["uuid"], report["boot_disk"]) == (UUID, None)
    assert site.load().hosts["w1"].settings["bmc_serial"] in (UUID, *report["hardware"]["serials"])
