"""`discover` on four real BMCs, replayed."""

from collections import Counter

from bootstrap.adapters.bmc import open_bmc
from bootstrap.maintenance.core.bmc_identity import disproof
from tests.tools.bmc.recorded import Recorded, read_tree

# The serial, BIOS and BMC versions, GPUs, number of Ethernet ports and of disks, and the boot disk.
EXPECTED = {
    "dell-r750": ("F54P1G3", "1.8.2", "6.00.30.00", {"NVIDIA H100 PCIe": 1}, 5, 3, "61X0A002TCD8"),
    "hpe-dl385": (
        *("MXQ302099S", "A42 v2.60 (08/11/2022)", "iLO 5 v2.72", {}, 7, 19),
        "0x600508b1001c2f6607d327ae65e786c6",
    ),
    # This BMC lists eight disks of 7.68 TB, and no smaller one.
    "supermicro-821ge": ("S889914X3710910", "1.4", "11.01.01", {"NVIDIA H100 80GB HBM3": 8}, 11, 8, ""),
    # The recording has the disks' serials nowhere.
    "dgx-h100": ("1662923610124", "1.1.3", "23.11.20", {"NVIDIA H100 80GB HBM3": 8}, 5, 10, ""),
}


def test_each_is_read_without_a_change_and_then_accepts_its_own_settings(site):
    machines = [site.add(Recorded(read_tree(name)), name, role="master and worker") for name in EXPECTED]
    report = site.discover(*site.vault)
    assert [(machine.writes, machine.sessions) for machine in machines] == [([], set())] * 4
    assert len(report["pools"]) == 4
    for name, host in site.load().hosts.items():
        server = report["hosts"][name]["hardware"]
        assert EXPECTED[name] == (
            host.settings["bmc_serial"],
            server["bios_version"],
            server["bmc_version"],
            Counter(gpu["model"] for gpu in server["gpus"]),
            len(server["nics"]),
            len(server["disks"]),
            host.settings["reimage_disk"],
        )
        assert not host.settings["bmc_system"]
        with open_bmc(host) as bmc:
            assert disproof(host, bmc.identity(), None) is None
