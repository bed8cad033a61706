"""Groups servers by shape, and finds the parts and firmware in which a server differs from its peers."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from bootstrap.bmc_hardware import Disk, Section, Server
from bootstrap.errors import Problem

# A shape joins a more common shape of the same model if that one has at least this many times as many servers.
_RARE = 4
# Words that would make bootstrap read a pool's name as that of a control-plane group or a worker group.
_ROLE_WORD = re.compile(r"[a-z]*(control|ctrl|master|cp|worker|agent|minion|slave|node|plane)[a-z]*")


class Shape(NamedTuple):
    model: str
    gpu_model: str
    gpu_count: int
    memory_gib: int
    processors: str


def _shape(server: Server) -> Shape:
    gpu_models = Counter(gpu["model"] for gpu in server["gpus"])
    return Shape(
        f"{server['manufacturer']} {server['model']}".strip(),
        max(sorted(gpu_models), key=gpu_models.__getitem__, default=""),
        len(server["gpus"]),
        server["memory_gib"],
        _counted(server["processors"]),
    )


def shapes(servers: Mapping[str, Server]) -> dict[str, Shape]:
    """Maps each server's name to its shape.

    A server that has lost a GPU or a DIMM gets the shape that it should have, so that it is compared with its peers
    and is not put in a pool of its own.
    """
    own = {name: _shape(server) for name, server in servers.items()}
    counts = Counter(own.values())

    def rank(shape: Shape) -> tuple[bool, int, Shape]:
        return shape.gpu_count.bit_count() <= 1, counts[shape], shape

    usual: dict[tuple[str, str], Shape] = {}
    for shape in sorted(counts, key=rank):
        usual[shape.model, shape.gpu_model] = shape

    def intended(shape: Shape) -> Shape:
        common = usual[shape.model, shape.gpu_model]
        is_rare = counts[shape] == 1 or counts[shape] * _RARE <= counts[common]
        lacks_gpus = shape.gpu_count.bit_count() > 1 and shape.gpu_count < common.gpu_count
        return common if is_rare or lacks_gpus else shape

    return {name: intended(shape) for name, shape in own.items()}


def pool_name(shape: Shape, model: str, taken: Collection[str]) -> str:
    gpu = re.sub(r"(?i)nvidia|amd|tesla|instinct|\d+ ?gb.*", "", shape.gpu_model)
    words = f"{model[:24]} {shape.gpu_count}x {gpu[:20]}" if shape.gpu_count else model[:40]
    base = "_".join(["pool", *re.findall("[a-z0-9]+", _ROLE_WORD.sub("", words.lower()))])
    name, count = base, 1
    while name in taken:
        count += 1
        name = f"{base}_{count}"
    return name


def size(disk: Disk) -> str:
    if not disk["bytes"]:
        return "unknown size"
    gigabytes = disk["bytes"] / 10**9
    return f"{gigabytes / 1000:.2f} TB" if gigabytes >= 1000 else f"{gigabytes:.0f} GB"


def _counted(items: Iterable[str]) -> str:
    return ", ".join(f"{count} x {item}" for item, count in sorted(Counter(items).items())) or "none"


def traits(server: Server) -> dict[str, str]:
    """Maps each thing that peers should have in common to the server's value. Unread sections are left out."""
    drives = [disk for disk in server["disks"] if disk["kind"] != "volume"]
    listed: list[tuple[Section | None, str, str]] = [
        (None, "BIOS version", server["bios_version"] or "unknown"),
        ("bmc", "BMC version", server["bmc_version"] or "unknown"),
        ("processors", "Processors", _counted(server["processors"])),
        (None, "Memory", f"{server['memory_gib']} GiB"),
        ("gpus", "GPUs", _counted(gpu["model"] for gpu in server["gpus"])),
        ("nics", "Ethernet ports", str(len(server["nics"]))),
        ("adapters", "Network cards", _counted(card["model"] for card in server["adapters"])),
        ("disks", "Disks", _counted(f"{size(disk)} {disk['model']}" for disk in server["disks"])),
    ]
    found = {name: value for section, name, value in listed if section not in server["unread"]}
    versions = defaultdict(set)
    for part in (*server["gpus"], *server["adapters"]):
        versions[part["model"]].add(part["firmware"])
    for drive in drives:
        versions[drive["model"]].add(drive["firmware"])
    for model, firmware in sorted(versions.items()):
        if firmware - {""}:
            found[f"Firmware of {model}"] = " and ".join(sorted(firmware - {""}))
    return found


def differences(peers: Mapping[str, Server]) -> Iterator[Problem]:
    """Yields what each server has that most of its peers do not. In a tie, the servers of both sides are named."""
    values: dict[str, dict[str, str]] = defaultdict(dict)
    for name, server in peers.items():
        for trait, value in traits(server).items():
            values[trait][name] = value
    for trait, by_server in values.items():
        ranked = Counter(by_server.values()).most_common(2)
        for name, value in by_server.items():
            rival, count = next((entry for entry in ranked if entry[0] != value), ("", 0))
            if count == ranked[0][1]:
                others = f"{count} of its {len(peers) - 1} peers" if len(peers) > 2 else "its peer"
                verb = "has" if count == 1 else "have"
                yield Problem(f"{trait}: {value}, but {others} {verb} {rival}.", hosts=(name,))


def without_gpus(servers: Mapping[str, Server]) -> Iterator[Problem]:
    """Yields the servers that list no GPU although most servers of their model do."""
    balance: Counter[str] = Counter()
    for server in servers.values():
        balance[server["model"]] += 1 if server["gpus"] else -1
    for name, server in servers.items():
        if not server["gpus"] and balance[server["model"]] >= 0:
            step = "If it should have GPUs, power it on once, so that its BMC can list them."
            yield Problem("It lists no GPU, but other servers of its model do.", step, (name,))


def changes_since(earlier: Server, now: Server) -> Iterator[str]:
    before = traits(earlier)
    for trait, value in traits(now).items():
        if before.get(trait, value) != value:
            yield f"{trait}: {value}, and was {before[trait]} in the last run."
    if not {"disks", "nics"} & {*earlier["unread"], *now["unread"]}:
        gone = {disk["id"] for disk in earlier["disks"]} - {disk["id"] for disk in now["disks"]}
        gone |= {nic["mac"] for nic in earlier["nics"]} - {nic["mac"] for nic in now["nics"]}
        if gone - {""}:
            found = f"These disks and NICs have gone since the last run: {', '.join(sorted(gone - {''}))}."
            yield f"{found} Check reimage_disk and nic_macs."
