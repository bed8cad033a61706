"""Times reading an inventory and planning, for a bare fleet and for one with nothing to do.

    .venv/bin/python -m benchmarks.planning [--hosts 1000]

Nothing is dialled. The probes are the unit tests' stand-ins, so the time to fetch and decode them is left out.
"""

import argparse
import resource
import tempfile
import time
from ipaddress import IPv4Address
from pathlib import Path

from bootstrap.inventory.load import load
from bootstrap.model import InventoryOptions
from tests.unit.builders import VERSION, Site, bare_probe, busy

FIRST_ADDRESS = IPv4Address("10.0.0.11")
RACK_SIZE = 16


def inventory_text(hosts: int) -> str:
    lines = []
    for number in range(hosts):
        lines += {0: ["[control_plane]"], 3: ["[training]"]}.get(number, [])
        lines.append(f"node{number} ansible_host={FIRST_ADDRESS + number} rack=r{number // RACK_SIZE}")
    settings = [f"kubernetes_version={VERSION}", "api_vip=10.0.0.10", "cni=none", "pod_subnet=10.128.0.0/9"]
    return "\n".join([*lines, "[workers:children]", "training", "[all:vars]", *settings, ""])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--hosts", type=int, default=1000)
    count = parser.parse_args().hosts
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "inventory.ini")
        path.write_text(inventory_text(count))
        started = time.monotonic()
        inventory = load(path, InventoryOptions())
        seconds = {"read": time.monotonic() - started}
    assert not inventory.blockers, inventory.blockers

    site = Site(0, 0)
    site.hosts = dict(inventory.hosts)
    site.probes = {name: bare_probe(host) for name, host in site.hosts.items()}
    for probe in site.probes.values():
        probe["network"]["addresses"][0]["prefix"] = 16

    def time_plan(title: str, with_work: int) -> None:
        started = time.monotonic()
        plan = site.plan()
        seconds[title] = time.monotonic() - started
        assert len(busy(plan)) == with_work

    time_plan("plan a build", count)
    site.built()
    time_plan("plan a rerun", 0)
    times = ", ".join(f"{title} {took:.1f} s" for title, took in seconds.items())
    print(f"{count} hosts: {times}, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB of memory")


if __name__ == "__main__":
    main()
