"""Preflight for the host's routes that overlap the ranges of pods and Services."""

import ipaddress
from collections.abc import Iterator

from bootstrap.model import Host
from bootstrap.plan.host_checks import Finding
from bootstrap.plan.survey import Survey

# Anything wider stands for a default route, as a VPN's 0.0.0.0/1 does.
_WIDEST_PREFIX = 8


def _overlaps(survey: Survey, host: Host) -> Iterator[tuple[str, str, bool]]:
    """Each overlap's setting and description, and whether the route lies within the cluster's range."""
    for route in survey.probe(host)["network"]["routes"]:
        destination = ipaddress.IPv4Network(route["destination"], strict=False)
        for name in ("pod_subnet", "service_subnet"):
            subnet = ipaddress.IPv4Network(host.settings[name])
            if destination.prefixlen >= _WIDEST_PREFIX and destination.overlaps(subnet):
                found = f"{name} {subnet} overlaps its route to {destination} ({route['path']})."
                yield name, found, destination.subnet_of(subnet)


def problems(survey: Survey, host: Host) -> Iterator[Finding]:
    for name, found, is_within in _overlaps(survey, host) if not survey.is_member(host) else ():
        if not survey.members:
            yield found, f"Choose another {name}, or remove or narrow the route."
        # A running cluster cannot change its ranges, and its own routes win over a wider one.
        elif is_within:
            yield found, "Remove the route, also from the host's network configuration."


def warnings(survey: Survey, host: Host) -> Iterator[Finding]:
    # With cni=none, a member's routes may be those of a pod network that is not known here.
    if survey.is_member(host) and survey.cni != "none":
        for _, found, is_within in _overlaps(survey, host):
            if is_within:
                yield found, "Remove the route, or this host may not reach those addresses in the cluster."
