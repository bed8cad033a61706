"""The output of `bootstrap status`: a table of the hosts, followed by faults and pending changes."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bootstrap.cli.output.table import show_whole
from bootstrap.errors import name_hosts
from bootstrap.status.command import GpuStatus, HostStatus, Status


def _gpus(gpus: GpuStatus) -> str:
    count = f"{gpus.answering}/{gpus.count}" if gpus.driver and gpus.answering < gpus.count else gpus.count
    model = (gpus.model or "NVIDIA").removeprefix("NVIDIA ")
    return f"{count} x {model}" + (f", {gpus.mig_devices} MIG" if gpus.mig_devices else "")


def _state(host: HostStatus) -> str:
    words = [host.state]
    if host.faults:
        words.append("faulty")
    if host.cordoned:
        words.append("cordoned")
    return ", ".join(words)


def _pending(status: Status) -> list[str]:
    """Returns one line for each pending change, which names the hosts that need the change."""
    hosts: dict[str, list[str]] = {}
    for name, host in status.hosts.items():
        for change in host.pending:
            hosts.setdefault(change, []).append(name)
    lines = [f"Pending on {name_hosts(names)}: {change}" for change, names in hosts.items()]
    for name, addon in status.addons.items():
        lines += [f"Pending for the add-on {name}: {change}" for change in addon.pending]
    if lines:
        lines.append(
            "`bootstrap plan` shows which of these need a drain. `bootstrap upgrade` rolls them out."
        )
    return lines


def _cells(name: str, host: HostStatus) -> dict[str, str | None]:
    return {
        "HOST": name,
        "STATE": _state(host),
        "UPGRADE": host.rollout.step if host.rollout else "pending" if host.pending else None,
        "ROLE": ",".join(host.roles),
        "POOL": host.pool,
        "ADDRESS": host.address,
        "VERSION": host.kubernetes,
        "GPUS": _gpus(host.gpus) if host.gpus else None,
        "DRIVER": host.gpus.driver if host.gpus else None,
        "LINKS": host.links,
        "ETCD": host.etcd,
        "CERTS UNTIL": host.certificates_expire,
    }


def show(console: Console, status: Status) -> None:
    rows = [_cells(name, host) for name, host in status.hosts.items()]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    table = Table(*columns, box=None, pad_edge=False)
    for row, host in zip(rows, status.hosts.values(), strict=True):
        colours = {"STATE": "green" if host.ready and not host.faults else "red"}
        table.add_row(*(Text(row[column] or "-", colours.get(column, "")) for column in columns))
    show_whole(console, table)
    if status.api and status.ca_fingerprint:
        console.print(f"\nAPI {status.api}, CA {status.ca_fingerprint[:12]}")
    if status.addons:
        listed = (" ".join(filter(None, (name, addon.version))) for name, addon in status.addons.items())
        console.print(Text(f"Add-ons: {', '.join(listed)}"))
    for name, addon in status.addons.items():
        for line in addon.faults:
            console.print(Text(f"{name}: {line}"))
    for name, host in status.hosts.items():
        for line in filter(
            None, [host.error, host.rollout.reason if host.rollout else "", *host.faults, *host.drift]
        ):
            console.print(Text(f"{name}: {line}"))
    for line in _pending(status):
        console.print(Text(line))
    for warning in status.warnings:
        console.print(Text(f"Warning: {warning}", "yellow"))
