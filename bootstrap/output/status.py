"""The fleet as one table."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bootstrap.operations.status import GpuStatus, HostStatus, Status
from bootstrap.output.table import show_whole


def _gpus(gpus: GpuStatus) -> str:
    count = f"{gpus.answering}/{gpus.count}" if gpus.driver and gpus.answering < gpus.count else gpus.count
    model = (gpus.model or "NVIDIA").removeprefix("NVIDIA ")
    return f"{count} x {model}" + (f", {gpus.mig_devices} MIG" if gpus.mig_devices else "")


def _cells(name: str, host: HostStatus) -> dict[str, str | None]:
    return {
        "HOST": name,
        "STATE": host.state + (", cordoned" if host.cordoned else ""),
        "UPGRADE": host.rollout.step if host.rollout else None,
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
        colours = {"STATE": "green" if host.ready else "red"}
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
    for warning in status.warnings:
        console.print(Text(f"Warning: {warning}", "yellow"))
