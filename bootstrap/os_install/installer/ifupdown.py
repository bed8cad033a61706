"""Writes a host's network for Debian: files for the new OS, and a script for the installer.

The installer needs the script because it cannot set up bonds itself.
"""

from collections.abc import Iterator
from shlex import join, quote

from bootstrap.host.os.site_network import Link, Route, SiteNetwork

_NIC_WITH_MAC = """nic() {
  for folder in /sys/class/net/*; do
    if [ -e "$folder/device" ] && [ "$(cat "$folder/address")" = "$1" ]; then basename "$folder"; return; fi
  done
  echo "no NIC has the address $1" >&2
  return 1
}"""


def _route(route: Route, link: Link) -> str:
    words = ["ip", *(["-6"] if ":" in route["to"] else []), "route", "replace", route["to"]]
    for key, value in (("via", route["via"]), ("dev", link["name"]), ("src", route["source"])):
        words += [key, value] if value else []
    words += ["metric", str(route["metric"])] if route["metric"] else []
    return join([*words, *(["onlink"] if route["on_link"] else [])])


def _routes(link: Link) -> list[str]:
    """Returns the link's route commands. Routes without a gateway come first, as a gateway may depend on one."""
    return [_route(route, link) for route in sorted(link["routes"], key=lambda route: bool(route["via"]))]


def _add_vlan(link: Link) -> str:
    return (
        join(["ip", "link", "add", "link", link["lower"][0], "name", link["name"]])
        + f" type vlan id {link['vlan']}"
    )


def _stanzas(link: Link) -> Iterator[str]:
    name = link["name"]
    yield f"\nauto {name}\niface {name} inet manual"
    if link["kind"] == "bond":
        yield f"    bond-slaves {' '.join(link['lower'])}"
        yield from (f"    bond-{option.replace('_', '-')} {value}" for option, value in link["bond"].items())
        yield f"    hwaddress {link['mac']}"
    if link["kind"] == "vlan":
        # Create the VLAN interface explicitly. ifupdown does that by itself only for a name such as eth0.100.
        yield f"    pre-up test -e /sys/class/net/{name} || {_add_vlan(link)}"
    yield f"    mtu {link['mtu']}"
    if link["dhcp4"]:
        yield f"iface {name} inet dhcp"
    if link["dhcp6"]:
        yield f"iface {name} inet6 dhcp"
    for address in link["addresses"]:
        yield f"iface {name} {'inet6' if ':' in address else 'inet'} static\n    address {address}"
    yield from (f"    up {command}" for command in _routes(link))


def interfaces(network: SiteNetwork) -> str:
    """Returns the text of /etc/network/interfaces. Bond members get no entry, because the bond brings them up."""
    members = {name for link in network["links"] if link["kind"] == "bond" for name in link["lower"]}
    lines = [line for link in network["links"] if link["name"] not in members for line in _stanzas(link)]
    return "\n".join(["source /etc/network/interfaces.d/*\n\nauto lo\niface lo inet loopback", *lines, ""])


def link_files(network: SiteNetwork) -> dict[str, str]:
    """Returns the .link files for /etc/systemd/network, which make each NIC keep its name."""
    return {
        f"10-{link['name']}.link": f"[Match]\nPermanentMACAddress={link['mac']}\n\n[Link]\nName={link['name']}\n"
        for link in network["links"]
        if link["kind"] == "ethernet"
    }


def resolv_conf(network: SiteNetwork) -> str:
    search = [f"search {' '.join(network['search'])}\n"] if network["search"] else []
    return "".join([*search, *(f"nameserver {server}\n" for server in network["nameservers"])])


def _create(link: Link) -> Iterator[str]:
    name = quote(link["name"])
    if link["kind"] == "vlan":
        yield f"modprobe 8021q\n{_add_vlan(link)}"
    if link["kind"] == "bond":
        options = f"/sys/class/net/{name}/bonding"
        yield f"modprobe bonding max_bonds=0\necho +{name} > /sys/class/net/bonding_masters"
        for option, value in link["bond"].items():
            words = [f"+{target}" for target in value.split()] if option == "arp_ip_target" else [value]
            yield from (f"echo {quote(word)} > {options}/{option}" for word in words)
        yield f"ip link set dev {name} address {quote(link['mac'])}"
        for member in map(quote, link["lower"]):
            yield f"ip link set dev {member} down\necho +{member} > {options}/slaves"


def _renamed(links: list[Link]) -> list[Link]:
    names = {link["name"]: f"install{number}" for number, link in enumerate(links)}
    return [
        {
            **link,
            "name": names[link["name"]],
            "lower": [names[name] for name in link["lower"]],
            "bond": {
                option: names.get(value, value) if option == "primary" else value
                for option, value in link["bond"].items()
            },
        }
        for link in links
    ]


def installer_script(network: SiteNetwork) -> str:
    """Returns a BusyBox script that sets up the network in the installer.

    The links get names of their own there. The kernel refuses a name that any NIC has, even as an alternative name,
    and the installer's udev gives each NIC all of its usual names.
    """
    links = _renamed(network["links"])
    lines = ["#!/bin/sh", "set -e", _NIC_WITH_MAC]
    for link in links:
        if link["kind"] == "ethernet":
            lines += [f"now=$(nic {quote(link['mac'])})", 'ip link set dev "$now" down']
            lines.append(f'ip link set dev "$now" name {link["name"]}')
    for link in links:
        name = link["name"]
        lines += [*_create(link), f"ip link set dev {name} mtu {link['mtu']}", f"ip link set dev {name} up"]
        lines += [f"ip addr add {quote(address)} dev {name}" for address in link["addresses"]]
        lines += [f"udhcpc -i {name} -n -q -t 30"] if link["dhcp4"] else []
        lines += _routes(link)
    return "\n".join([*lines, ""])
