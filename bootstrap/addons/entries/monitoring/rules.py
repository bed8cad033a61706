import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from bootstrap.addons.facts import Facts
from bootstrap.errors import Problem

_DAYS_OF_COST = 30


def problems(facts: Facts) -> Iterator[Problem]:
    storage_class = facts.settings["monitoring_storage_class"]
    if not facts.settings["monitoring"]:
        return
    if storage_class in ("nfs", "nfs-models"):
        found = f"monitoring_storage_class is {storage_class}, and Prometheus does not support NFS."
        yield Problem(found, "Use local-nvme, ceph-block or a class of your own.")
    disks = {"local-nvme": "local_disks", "ceph-block": "ceph_disks"}.get(storage_class)
    if disks and not any(host.settings[disks] for host in facts.workers):
        yield Problem(
            f"monitoring_storage_class is {storage_class}, but no worker has {disks}.", "Name some."
        )


def warnings(facts: Facts) -> Iterator[str]:
    if not facts.settings["monitoring_storage_class"]:
        yield "Without monitoring_storage_class, a drain of Prometheus' node loses the history that `cost` needs."
    if (days := facts.settings["monitoring_retention_days"]) < _DAYS_OF_COST:
        yield f"monitoring_retention_days is {days}, so `cost --since {_DAYS_OF_COST}d` will report a gap."


def context(facts: Facts) -> dict[str, Any]:
    dashboard = yaml.load(Path(__file__).with_name("dashboard.yml").read_bytes(), Loader=yaml.CSafeLoader)
    return {"dashboard": json.dumps(dashboard)}
