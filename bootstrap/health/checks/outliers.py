"""Versions and limits in which a host differs from its peers. Link widths and rates have their own checks."""

from collections.abc import Hashable

from bootstrap.health.checks.facts import Facts
from bootstrap.health.checks.findings import CannotRun, Check, Findings, passed, warn
from bootstrap.health.checks.peers import Peers, traits


def _part(facts: Facts, trait: str, key: Hashable) -> str:
    if isinstance(key, int):
        return facts.gpu_part(key)
    return next((port.part for port in facts.ports or () if (port.key, port.adapter) == key), trait)


def differing(trait: str, name: str, next_step: str, unit: str = "") -> Check:
    def check(facts: Facts, peers: Peers) -> Findings:
        own = [(key, value) for each, key, value in traits(facts) if each == trait and value is not None]
        if not own:
            raise CannotRun(f"The evidence shows no {name}")
        compared = [(key, value, norm) for key, value in own if (norm := peers.norm(trait, key))]
        if not compared:
            raise CannotRun("No other host of its pool and model to compare with")
        for key, value, norm in compared:
            if value != norm.value:
                found, expected = f"its {name} is {value}{unit}", f"{norm.value}{unit}, {norm.source}"
                yield warn(_part(facts, trait, key), found, expected, next_step)
        yield passed(
            f"{', '.join(sorted({str(value) for _, value in own}))}{unit}, as is usual among its peers"
        )

    return check


driver = differing(
    "driver", "driver", "Set one nvidia_driver_version for the pool, and run `bootstrap upgrade`."
)
kernel = differing("kernel", "kernel", "Bring the pool to one kernel with `bootstrap upgrade`.")
vbios = differing("vbios", "VBIOS", "Apply the vendor's firmware bundle to the whole pool.")
nic_firmware = differing("firmware", "adapter firmware", "Bring the pool to one version with mlxfwmanager.")
power_limit = differing("power_limit", "power limit", "Set one limit with `nvidia-smi -pl`.", " W")
