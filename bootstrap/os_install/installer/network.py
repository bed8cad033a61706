"""Chooses the network for a new OS: the one in reimage_network if that is set, or else the host's current one."""

import re
from collections.abc import Iterator, Mapping
from ipaddress import IPv4Address, IPv4Interface, ip_address
from typing import Any

from bootstrap.errors import Problem
from bootstrap.host.os.site_network import Link, SiteNetwork
from bootstrap.model import Host

_KINDS = ("ethernet", "bond", "vlan")
_BOND_MODES = (
    "802.3ad",
    "active-backup",
    "balance-alb",
    "balance-rr",
    "balance-tlb",
    "balance-xor",
    "broadcast",
)
_NAME = re.compile(r"\w[\w.-]{0,14}", re.ASCII)
_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")
_DOMAIN = re.compile(r"\w[\w.-]{0,252}", re.ASCII)


def left_out(settings: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Returns the address ranges and RDMA ports to ignore when the host's current network is copied to the new OS.

    bootstrap's roles and the pod network set those up again after the reinstall. The result is passed to
    `install_facts.describe`, which reads the host's current network.
    """
    ranges = [settings[name] for name in ("pod_subnet", "service_subnet", "api_vip") if settings[name]]
    rails = [
        *settings["roce_ports"][: len(settings["roce_addresses"])],
        *settings["infiniband_ports"][: len(settings["ipoib_addresses"])],
    ]
    return ranges, rails


def choose_network(host: Host, running: SiteNetwork | None) -> SiteNetwork | list[Problem]:
    if written := host.settings["reimage_network"]:
        try:
            return _from_setting(written)
        except ValueError as error:
            return [Problem(f"reimage_network {error}", "Correct it.", (host.name,))]
    if running is None:
        step = "Set reimage_network, with its macs, address, gateway and nameservers."
        return [Problem("It does not answer, so its network is unknown.", step, (host.name,))]
    step = "Set reimage_network to what the new OS should have, or use reimage_method pxe or command."
    problems = [Problem(f"{found} cannot be carried over.", step, (host.name,)) for found in _faults(running)]
    return problems or {
        **running,
        # A bond or a VLAN must come after the links that it is built on.
        "links": sorted(running["links"], key=lambda link: _KINDS.index(link["kind"])),
        "search": [name for name in running["search"] if _DOMAIN.fullmatch(name)],
    }


def _faults(network: SiteNetwork) -> Iterator[str]:
    links = {link["name"]: link for link in network["links"]}
    macs = [link["mac"] for link in links.values() if link["kind"] == "ethernet"]
    for name, link in links.items():
        lower = [links[below]["kind"] if below in links else "" for below in link["lower"]]
        if link["kind"] not in _KINDS:
            yield f"Its {link['kind']} interface {name}"
        elif not _NAME.fullmatch(name):
            yield f"The interface name {name!r}"
        elif link["kind"] == "ethernet" and (macs.count(link["mac"]) > 1 or not _MAC.fullmatch(link["mac"])):
            yield f"{name}, which has no MAC address of its own,"
        elif link["kind"] == "bond" and set(lower) != {"ethernet"}:
            yield f"The bond {name}, which is not made of Ethernet NICs alone,"
        elif link["kind"] == "vlan" and lower not in (["ethernet"], ["bond"]):
            yield f"The VLAN {name}, which is on neither a NIC nor a bond,"
    yield from (f"Its routing, with {what}," for what in network["unusual"])
    if not any(link["addresses"] or link["dhcp4"] for link in links.values()):
        yield "A network without an address of the site's"
    elif not network["nameservers"] and not any(link["dhcp4"] for link in links.values()):
        yield "A network whose only DNS server is the host itself, or that has none,"


def _link(name: str, kind: str, mtu: int, lower: list[Link], mac: str = "") -> Link:
    return Link(
        name=name,
        kind=kind,
        mac=mac,
        mtu=mtu,
        lower=[link["name"] for link in lower],
        vlan=0,
        bond={},
        addresses=[],
        dhcp4=False,
        dhcp6=False,
        routes=[],
    )


def _written_links(written: Mapping[str, Any]) -> list[Link]:
    macs = [mac.lower().replace("-", ":") for mac in written.get("macs") or []]
    mode, vlan, mtu = (
        (written.get("bond_mode") or "").lower(),
        written.get("vlan"),
        written.get("mtu") or 1500,
    )
    if not macs or len(set(macs)) < len(macs) or not all(map(_MAC.fullmatch, macs)):
        raise ValueError("needs macs: each NIC's address once and in quotes, such as '3c:ec:ef:00:00:01'.")
    if (mode or len(macs) > 1) and mode not in _BOND_MODES:
        raise ValueError(f"needs a bond_mode, one of {', '.join(_BOND_MODES)}.")
    if not 1280 <= mtu <= 9978 or not 0 <= (vlan or 0) <= 4094:
        raise ValueError("needs an mtu from 1280 to 9978, and a vlan from 1 to 4094.")
    links = [_link(f"mgmt{n}", "ethernet", mtu, [], mac) for n, mac in enumerate(macs)]
    if mode:
        links.append({**_link("bond0", "bond", mtu, links, macs[0]), "bond": {"mode": mode, "miimon": "100"}})
    if vlan:
        links.append({**_link(f"{links[-1]['name']}.{vlan}", "vlan", mtu, links[-1:]), "vlan": vlan})
    return links


def _from_setting(written: Mapping[str, Any]) -> SiteNetwork:
    """Parses the setting reimage_network.

    Raises ValueError if the setting is invalid. The caller puts "reimage_network " before the error's text.
    """
    links = _written_links(written)
    address, top = written.get("address") or "", links[-1]
    top["dhcp4"] = address.lower() == "dhcp"
    if not top["dhcp4"] and ("/" not in address or not written.get("nameservers")):
        raise ValueError(
            "needs an address with its prefix (10.0.0.7/24) and nameservers, or the address dhcp."
        )
    try:
        nameservers = [str(ip_address(server.split("%")[0])) for server in written.get("nameservers") or []]
        interface = None if top["dhcp4"] else IPv4Interface(address)
        gateway = IPv4Address(written["gateway"]) if written.get("gateway") else None
    except ValueError as error:
        raise ValueError(f"has a bad address: {error}.") from None
    if interface:
        top["addresses"] = [str(interface)]
    if gateway and not (interface and gateway in interface.network):
        raise ValueError(f"has the gateway {gateway}, which is not in the subnet of a static address.")
    if gateway:
        top["routes"] = [
            {"to": "0.0.0.0/0", "via": str(gateway), "metric": 0, "source": "", "on_link": False}
        ]
    return {"links": links, "nameservers": nameservers, "search": [], "unusual": []}
