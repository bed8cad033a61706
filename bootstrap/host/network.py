"""The host's addresses, listeners, resolvers and firewall."""

from __future__ import annotations

import contextlib
import json
import re
import socket
from typing import TypedDict

from . import processes, units
from .files import read
from .shell import attempt, run, wait_until

_LISTENING = "0A"


class Address(TypedDict):
    interface: str
    address: str
    prefix: int
    mtu: int


class Network(TypedDict):
    addresses: list[Address]
    default_address: str
    nameservers: list[str]


def describe() -> Network:
    addresses: list[Address] = [
        {
            "interface": link["ifname"],
            "address": entry["local"],
            "prefix": entry["prefixlen"],
            "mtu": link["mtu"],
        }
        for link in json.loads(run(["ip", "-json", "-4", "address"]))
        for entry in link["addr_info"]
        if entry["scope"] == "global"
    ]
    routes = json.loads(run(["ip", "-json", "-4", "route", "show", "default"]))
    route = routes[0] if routes else {}
    on_route = [entry["address"] for entry in addresses if entry["interface"] == route.get("dev")]
    # With systemd-resolved, kubeadm gives the kubelet the file that lists the real servers.
    resolvers = read("/etc/resolv.conf") + "\n" + read("/run/systemd/resolve/resolv.conf")
    return {
        "addresses": addresses,
        "default_address": route.get("prefsrc") or next(iter(on_route), ""),
        "nameservers": re.findall(r"^\s*nameserver\s+(\S+)", resolvers, re.MULTILINE),
    }


def listeners() -> dict[str, str]:
    """By TCP port, the name of the program that listens on it."""
    rows = [line.split() for table in ("tcp", "tcp6") for line in read(f"/proc/net/{table}").splitlines()[1:]]
    ports = {f"socket:[{row[9]}]": str(int(row[1].split(":")[1], 16)) for row in rows if row[3] == _LISTENING}
    owners = processes.holders(ports.__contains__)
    return {
        port: processes.name(max(owners.get(inode, [0]))) or "the kernel" for inode, port in ports.items()
    }


def firewall() -> str:
    """The name of whatever drops incoming traffic by default, or nothing."""
    if "Status: active" in attempt(["ufw", "status"]).out:
        return "ufw"
    if units.is_running(units.show("firewalld.service")["firewalld.service"]):
        return "firewalld"
    if re.search(r"hook input .*policy drop", attempt(["nft", "list", "chains"]).out):
        return "nftables"
    if re.search(r"^(-P INPUT|-A INPUT -j) (DROP|REJECT)", attempt(["iptables", "-S", "INPUT"]).out, re.M):
        return "iptables"
    return ""


def neighbour(address: str) -> str:
    """The hardware address of whoever has this address on a local subnet. ARP passes any firewall."""
    route = json.loads(attempt(["ip", "-json", "route", "get", address]).out or "[{}]")[0]
    if "dev" not in route or "gateway" in route or route["dev"] == "lo":
        return ""
    # An entry from before would be believed for some seconds, so a stale one has to go first.
    attempt(["ip", "neighbour", "flush", "to", address])
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as prod, contextlib.suppress(OSError):
        prod.sendto(b"", (address, 9))

    def answer() -> str:
        entries = json.loads(run(["ip", "-json", "neighbour", "show", "to", address]))
        return str(next((entry["lladdr"] for entry in entries if "REACHABLE" in entry["state"]), ""))

    wait_until(answer, 0.6, every=0.2)
    return answer()
