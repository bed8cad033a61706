"""Checks and converts the cells of one spreadsheet row. No error quotes a cell, since any cell may be a password."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from typing import Literal

from bootstrap.bmc_address import BmcAddress

Role = Literal["control_plane", "worker", "both", "other"]

_CONTROL_PLANE = {"controlplane", "master", "controller", "control", "ctrl", "cp"}
_WORKER = {"worker", "agent", "compute", "gpu", "cpu", "training", "inference"}
# The other words that a role may have. Any further word, as in "db master", may mean a server of another system.
_NEUTRAL = {"k8s", "kubernetes", "kube", "cluster", "node", "server", "host", "plane", "etcd", "and"}
# What a spreadsheet program saves for a long number, or for text that it took for a formula.
_MANGLED = re.compile(r"[0-9][.,][0-9]+E\+[0-9]{2}|#(NAME\?|VALUE!|REF!|ERROR!|N/A)")
_NAME = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*", re.IGNORECASE)
_SYSTEM_URL = re.compile(r"(.*)/redfish/v1/systems/([^/]+)/?", re.IGNORECASE)
SYSTEM_ID = re.compile(r"[\w.:-]+", re.ASCII)


@dataclass(frozen=True)
class Row:
    line: int
    bmc: BmcAddress
    system: str = ""
    user: str = ""
    password: str = field(default="", repr=False)
    fingerprint: str = ""
    name: str = ""
    address: str = ""
    prefix: str = ""
    gateway: str = ""
    mac: str = ""
    serial: str = ""
    rack: str = ""
    role: Role = "worker"

    @property
    def label(self) -> str:
        """What reports call the row's server until the server has a name in the inventory."""
        return self.name or str(self.bmc).partition("://")[2] + (f"/{self.system}" if self.system else "")


def parse_row(line: int, cells: Mapping[str, str]) -> Row:
    """Raises `ValueError`, with the problem and the next step. `cells` maps each column to its text."""
    if any("\N{REPLACEMENT CHARACTER}" in text for text in cells.values()):
        raise ValueError('a cell is not UTF-8 text. Save the sheet as "CSV UTF-8".')
    cells = {column: _plain(column, text) for column, text in cells.items()}
    if not all(text.isprintable() for text in cells.values()):
        raise ValueError("a cell holds a line break or a control character. Write each value on one line.")
    for column in ("password", "serial"):
        if _MANGLED.fullmatch(cells.get(column, "")):
            step = "Format the column as text, and type the value again."
            raise ValueError(f"the spreadsheet program took the {column} for a number or a formula. {step}")
    bmc, system = cells["bmc"], cells.get("system", "")
    if in_url := _SYSTEM_URL.fullmatch(bmc):
        bmc, system = in_url[1], system or in_url[2]
    if system and not SYSTEM_ID.fullmatch(system):
        raise ValueError("the system is not a Redfish id. Write it like System.Embedded.1.")
    if not re.fullmatch(r"[\w .@\\+$-]*", cells.get("user", "")):
        raise ValueError("the user has other characters than letters, digits and .@\\+$-_. Correct it.")
    name, address = cells.get("name", ""), cells.get("address", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+){3}(/[0-9]+)?", name):
        name, address = "", address or name
    address, _, prefix = address.partition("/")
    row = Row(
        line=line,
        bmc=_bmc(bmc),
        system=system,
        user=cells.get("user", ""),
        password=cells.get("password", ""),
        fingerprint=_fingerprint(cells.get("fingerprint", "")),
        name=_name(name),
        address="" if address.lower() == "dhcp" else _ipv4(address, "the host's address"),
        prefix=_prefix(prefix or cells.get("prefix", "")),
        gateway=_ipv4(cells.get("gateway", ""), "the gateway"),
        mac=":".join(re.findall("..", re.sub(r"[:.\s-]", "", cells.get("mac", "").lower()))),
        serial=cells.get("serial", ""),
        # The rack becomes the value of a Kubernetes label.
        rack=re.sub(r"[^A-Za-z0-9_.-]+", "-", cells.get("rack", ""))[:63].strip("-_."),
        role=_role(cells.get("role", "")),
    )
    _check_subnet(row)
    return row


def _check_subnet(row: Row) -> None:
    if not (row.address and row.prefix):
        return
    subnet = IPv4Network(f"{row.address}/{row.prefix}", strict=False)
    if subnet.prefixlen < 31 and IPv4Address(row.address) in (subnet[0], subnet[-1]):
        raise ValueError("the host's address is the first or last of its subnet. Correct it, or the netmask.")
    if row.gateway and IPv4Address(row.gateway) not in subnet:
        step = 'Correct it. If the column is for the BMCs, change its header to "BMC gateway".'
        raise ValueError(f"the gateway is not in the host's subnet. {step}")


def _plain(column: str, text: str) -> str:
    """Undoes what a spreadsheet program or a keyboard does to a value: full-width letters, and 24.0 for 24."""
    if column in ("user", "password"):
        return text
    text = unicodedata.normalize("NFKC", text)
    if column == "prefix" and re.fullmatch(r"[0-9]\.?[0-9]*[eE]\+?0?[01]", text):
        text = str(float(text))
    return (
        re.sub(r"^([0-9]+)[.,]0+$", r"\1", text) if column in ("prefix", "rack", "serial", "system") else text
    )


def _bmc(text: str) -> BmcAddress:
    try:
        address = BmcAddress.parse(re.sub(r"^([0-9]+(\.[0-9]+){3})/[0-9]{1,2}$", r"\1", text))
    except ValueError:
        raise ValueError("the BMC's address is not HOST[:PORT] or https://HOST[:PORT]. Correct it.") from None
    # The resolver would read 10.0.1 as 10.0.0.1, and 10.0.0.010 as 10.0.0.8. The password would go to another device.
    if re.fullmatch(r"(.*\.)?(0x[0-9a-f]*|[0-9][0-9-]*)", address.name) and ":" not in address.name:
        _ipv4(address.name, "the BMC's address")
    return address


def _ipv4(text: str, what: str) -> str:
    try:
        return text and str(IPv4Address(text))
    except ValueError:
        step = "Write four numbers without leading zeros, such as 10.0.0.7."
        raise ValueError(f"{what} is not an IPv4 address. {step}") from None


def _prefix(text: str) -> str:
    try:
        return text and str(IPv4Network(f"0.0.0.0/{text.removeprefix('/')}").prefixlen)
    except ValueError:
        raise ValueError("the netmask is not valid. Write it like 24 or 255.255.255.0.") from None


def _name(text: str) -> str:
    name = re.sub(r"[ _]+", "-", text).removesuffix(".")
    if name and (len(name) > 63 or not _NAME.fullmatch(name)):
        raise ValueError("the host name is not valid. Use at most 63 letters, digits, dots and hyphens.")
    return name


def plain_fingerprint(text: str) -> str:
    return re.sub("[: ]", "", text)[-64:].lower()


def _fingerprint(text: str) -> str:
    if text and not re.fullmatch("[0-9a-f]{64}", plain_fingerprint(text)):
        raise ValueError("the fingerprint is not SHA-256. Write its 64 hexadecimal digits.")
    return plain_fingerprint(text)


def _role(text: str) -> Role:
    # A word with a digit is a number or a model, as in "worker 3" and "GPU (H100)".
    plain = [word for word in re.findall(r"[^\W_]+", text.lower()) if word.isalpha()]
    words = {word if word in _NEUTRAL else word.removesuffix("s") for word in plain}
    if words - _CONTROL_PLANE - _WORKER - _NEUTRAL:
        return "other"
    if words & _CONTROL_PLANE:
        return "both" if "worker" in words else "control_plane"
    return "worker" if words & _WORKER or words == {"node"} or not text else "other"
