"""Writes a host's network as a netplan configuration."""

from typing import Any

from bootstrap.host.os.site_network import Link, Route, SiteNetwork

_SECTIONS = {"ethernet": "ethernets", "bond": "bonds", "vlan": "vlans"}
_BOND_PARAMETERS = {
    "mode": "mode",
    "miimon": "mii-monitor-interval",
    "updelay": "up-delay",
    "downdelay": "down-delay",
    "arp_interval": "arp-interval",
    "arp_ip_target": "arp-ip-targets",
    "arp_validate": "arp-validate",
    "xmit_hash_policy": "transmit-hash-policy",
    "lacp_rate": "lacp-rate",
    "ad_select": "ad-select",
    "min_links": "min-links",
    "primary": "primary",
    "primary_reselect": "primary-reselect-policy",
    "fail_over_mac": "fail-over-mac-policy",
}


def _route(route: Route) -> dict[str, Any]:
    entry = {
        "to": route["to"],
        "via": route["via"],
        "scope": "" if route["via"] else "link",
        "metric": route["metric"],
        "from": route["source"],
        "on-link": route["on_link"],
    }
    return {key: value for key, value in entry.items() if value}


def _device(link: Link) -> dict[str, Any]:
    if link["kind"] == "ethernet":
        return {"match": {"macaddress": link["mac"]}, "set-name": link["name"]}
    if link["kind"] == "vlan":
        return {"id": link["vlan"], "link": link["lower"][0]}
    parameters = {
        _BOND_PARAMETERS[name]: value.split() if name == "arp_ip_target" else value
        for name, value in link["bond"].items()
    }
    # Pin the bond's MAC address. Otherwise networkd would derive a different one from the new machine id.
    return {"interfaces": list(link["lower"]), "macaddress": link["mac"], "parameters": parameters}


def netplan(network: SiteNetwork) -> dict[str, Any]:
    config: dict[str, Any] = {"version": 2}
    for link in network["links"]:
        entry = {**_device(link), "mtu": link["mtu"], "dhcp4": link["dhcp4"], "dhcp6": link["dhcp6"]}
        if link["dhcp4"]:
            # Identify the host to DHCP by its MAC address, because the default client id changes with the machine id.
            entry["dhcp-identifier"] = "mac"
        if link["addresses"]:
            entry["addresses"] = list(link["addresses"])
        if link["routes"]:
            entry["routes"] = [_route(route) for route in link["routes"]]
        if network["nameservers"] and (link["addresses"] or link["dhcp4"]):
            entry["nameservers"] = {
                "addresses": list(network["nameservers"]),
                "search": list(network["search"]),
            }
        config.setdefault(_SECTIONS[link["kind"]], {})[link["name"]] = entry
    return config
