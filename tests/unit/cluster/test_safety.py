"""The planner's safety rules hold whatever has happened to the hosts."""

import random
from collections import Counter

from bootstrap.errors import Refused
from bootstrap.observation import UnreachableReason
from tests.unit.builders import RESTARTS, VERSION, Site

MISHAPS = ["none"] * 7 + ["dead", "wiped", "wiped", "edited", "gpu"]


def troubled_site(chance):
    site = Site(chance.choice([1, 3, 3, 5]), chance.randint(0, 3))
    if chance.random() < 0.8:
        site.built()
        site.set(kubernetes_version=chance.choice([VERSION, "1.35.0"]))
    if chance.random() < 0.3:
        site.add(chance.choice(["cp9", "w9"]))
    for name, probe in list(site.probes.items()):
        match "stray" if chance.random() < 0.02 else chance.choice(MISHAPS):
            case "dead":
                site.lose(name, chance.choice(list(UnreachableReason)))
            case "wiped":
                site.wipe(name)
            case "edited":
                for receipt in probe["receipts"].values():
                    receipt["drift"] = ["a file was edited"]
            case "gpu":
                probe["gpu_processes"] = ["train (pid 7)"]
            case "stray":
                probe["membership"].update(joined=True, ca="b" * 64)
    return site


def check_rules(site, limit, plan):
    joined = {name for name, probe in site.probes.items() if probe["membership"]["joined"]}
    assert len({site.probes[name]["membership"]["ca"] for name in joined}) <= 1
    assert set(plan.hosts) == set(limit or site.hosts)
    founders = [name for name, host_plan in plan.hosts.items() if host_plan.enters_by == "init"]
    assert len(founders) == (0 if joined else 1)
    if founders:
        assert not any(site.hosts[name].control_plane for name in site.absent)
    for name, host_plan in plan.hosts.items():
        if name in site.absent:
            assert host_plan.set_aside and not host_plan.changes
        elif name in joined or site.probes[name]["gpu_processes"]:
            assert not {"containerd", "kubernetes_packages"} & set(host_plan.roles)
        if name in joined:
            assert not (
                host_plan.enters_by
                or host_plan.stale_node
                or host_plan.stale_members
                or "control_plane" in host_plan.roles
            )
        elif host_plan.enters_by and joined:
            assert plan.serving and host_plan.admit and host_plan.variables["kubernetes_version"] == VERSION
    if removed := [member for host_plan in plan.hosts.values() for member in host_plan.stale_members]:
        staying = [member for member in site.view["etcd"] if member not in removed]
        assert sum(member["healthy"] for member in staying) > len(staying) / 2


def test_safety_rules():
    seen = Counter()
    for seed in range(400):
        chance = random.Random(seed)
        site = troubled_site(chance)
        limit = chance.choice([None, chance.sample(list(site.hosts), chance.randint(1, len(site.hosts)))])
        try:
            plan = site.plan(limit, rehearsal=RESTARTS)
            check_rules(site, limit, plan)
        except Refused:
            seen["refused"] += 1
            continue
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        for host_plan in plan.hosts.values():
            seen.update(
                filter(
                    None,
                    [
                        host_plan.enters_by,
                        host_plan.stale_members and "stale",
                        host_plan.held_back and "held",
                    ],
                )
            )
    assert min(seen[case] for case in ("refused", "init", "join", "stale", "held")) >= 10, seen
