"""Times reading an inventory and planning, for a bare fleet and for one with nothing to do.

    .venv/bin/python -m benchmarks.planning [--hosts 1000] [--json]

Nothing is dialled. The probes are the unit tests' stand-ins, so the time to fetch and decode them is left out.
"""

import argparse
import json
import resource
import tempfile
import time
from ipaddress import IPv4Address
from pathlib import Path

from bootstrap.inventory.load import load
from bootstrap.model import Inventory, InventoryOptions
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


def _bare_site(inventory: Inventory) -> Site:
    site = Site(0, 0)
    site.hosts = dict(inventory.hosts)
    site.probes = {name: bare_probe(host) for name, host in site.hosts.items()}
    for probe in site.probes.values():
        probe["network"]["addresses"][0]["prefix"] = 16
    return site


def _time_plan(site: Site, hosts_with_work: int) -> float:
    started = time.monotonic()
    plan = site.plan(addons=True)
    seconds = time.monotonic() - started
    assert len(busy(plan)) == hosts_with_work
    return seconds


def measure(hosts: int) -> dict[str, float]:
    """In seconds. A process's first read includes importing Ansible."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "inventory.ini")
        path.write_text(inventory_text(hosts))
        started = time.monotonic()
        inventory = load(path, InventoryOptions())
        read = time.monotonic() - started
    assert not inventory.blockers, inventory.blockers
    site = _bare_site(inventory)
    build = _time_plan(site, hosts)
    return {"read": read, "plan a build": build, "plan a rerun": _time_plan(site.built(), 0)}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    seconds = measure(arguments.hosts)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    if arguments.json:
        print(json.dumps({**seconds, "MiB": memory}))
    else:
        times = ", ".join(f"{title} {took:.1f} s" for title, took in seconds.items())
        print(f"{arguments.hosts} hosts: {times}, {memory} MiB of memory")


if __name__ == "__main__":
    main()
