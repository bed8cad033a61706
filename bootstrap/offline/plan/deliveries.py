"""Decides which hosts get the bundle, and which stop using it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from bootstrap.host.bundle.bundle_service import PORT
from bootstrap.host.bundle.bundle_setup import RECEIPT, Setup
from bootstrap.model import Host
from bootstrap.offline.plan.manifest import digest
from bootstrap.offline.plan.systems import System
from bootstrap.offline.stored_bundle import StoredBundle
from bootstrap.state.survey import Survey


@dataclass(frozen=True)
class Delivery:
    host: Host
    # The change, as the plan shows it.
    change: str
    # None if the host stops using the bundle.
    setup: Setup | None = field(default=None, repr=False)
    # The digest for the host's receipt.
    stamp: str = ""


@dataclass(frozen=True)
class BundleWork:
    # None if the inventory does not set offline_bundle.
    bundle: StoredBundle | None = None
    # Maps each host name to its delivery. A host that is up to date has none.
    hosts: Mapping[str, Delivery] = field(default_factory=dict)

    def changes_on(self, host_name: str) -> list[str]:
        return [self.hosts[host_name].change] if host_name in self.hosts else []


def system_of(survey: Survey, host: Host) -> System | None:
    """Returns the system that the probe found on the host. None if the host is unreachable or unsupported."""
    if host.name not in survey.probes:
        return None
    machine = survey.probe(host)["machine"]
    system = System(machine["os"], machine["os_version"], machine["arch"])
    return system if system.is_supported else None


def with_bundle(survey: Survey, chosen: Collection[str], bundle_digest: str, program: str) -> list[Delivery]:
    """Returns the deliveries to the `chosen` hosts and to all control planes, since every host downloads from those."""
    found = []
    for host in survey.answered:
        system = system_of(survey, host)
        if not system or not (host.control_plane or host.name in chosen):
            continue
        own_address = survey.address(host)
        setup = Setup(
            program=program,
            address=own_address if host.control_plane else "",
            servers=[f"{each}:{PORT}" for each in survey.control_plane_addresses if each != own_address],
            os_archives=system.archives,
            kept_sources=list(host.settings["bundle_kept_apt_sources"]),
        )
        stamp, receipt = digest([bundle_digest, setup]), survey.probe(host)["receipts"].get(RECEIPT)
        if not receipt:
            change = "keep a copy, and download from it" if host.control_plane else "download from it"
        elif receipt["digest"] != stamp:
            change = "bring its copy up to date" if host.control_plane else "bring its index up to date"
        else:
            change = "; ".join([*receipt["drift"], *(f"start {unit}" for unit in receipt["stopped"])])
        if change:
            found.append(Delivery(host, f"{RECEIPT}: {change}", setup, stamp))
    return found


def without_bundle(survey: Survey, chosen: Collection[str]) -> list[Delivery]:
    """Returns the hosts that stop using the bundle. The control planes keep it while --limit spares another user."""
    users = [host for host in survey.answered if RECEIPT in survey.probe(host)["receipts"]]
    leaves_users_out = any(host.name not in survey.inventory.selected for host in users)
    return [
        Delivery(host, f"{RECEIPT}: stop using it, and restore the host's own apt sources")
        for host in users
        if host.name in chosen and not (host.control_plane and leaves_users_out)
    ]
