from collections.abc import Iterator
from typing import Any

from bootstrap.addons.facts import Facts
from bootstrap.errors import Problem
from bootstrap.host.os import disks


def problems(facts: Facts) -> Iterator[Problem]:
    """Checks the disk names in local_disks, and in ceph_disks too, because one role handles both lists."""
    faults: dict[tuple[str, str], list[str]] = {}
    for host in facts.workers:
        named = [*host.settings["local_disks"], *host.settings["ceph_disks"]]
        found = [
            (f"{disk} is no stable name for a disk.", "Take its name from /dev/disk/by-id.")
            for disk in disks.unstable_names(named)
        ]
        found += [
            (f"{disk} is named twice in local_disks and ceph_disks.", "List each disk only once.")
            for disk in sorted(set(named))
            if named.count(disk) > 1
        ]
        for fault in found:
            faults.setdefault(fault, []).append(host.name)
    yield from (Problem(*fault, tuple(hosts)) for fault, hosts in faults.items())


def context(facts: Facts) -> dict[str, Any]:
    hosts = [host for host in facts.workers if host.settings["local_disks"]]
    return {"paths": {h.node_name: [disks.mount_point(d) for d in h.settings["local_disks"]] for h in hosts}}
