"""Recognizes a spreadsheet's columns by their headers."""

import re
from collections.abc import Mapping, Sequence

from bootstrap.discover.plan.identity import folded

_BMC_NAME = "(?:bmc|ipmi|i?drac|ilo|xcc|imm|cimc|irmc|i?lom|redfish|oob|outofband)"
_BMC = f"(?:{_BMC_NAME}[0-9]{{0,2}})+(?:mgmt|management|lan|network|interface)?"
_MANAGEMENT = "(?:mgmt|mgt|management)"
_HOST = "(?:host|os|node|server|system|machine|device|inband|primary|data|ssh|ansible)"
_ADDRESS = "(?:ip(?:v[46])?(?:addr(?:ess(?:es)?)?|s)?|addr(?:ess(?:es)?)?)"
_USER = "(?:user(?:name|id)?|login(?:name)?|account)"
_PASSWORD = "(?:password|passwd|pass|pwd|pw)"
_MAC = "mac(?:addr(?:ess)?)?"

# Maps each column to its headers, in lower case and without punctuation, from the most to the least specific. A header
# serves only the first column that takes it. So a plain "IP" is the BMC's address, unless another header names the BMC.
_HEADERS = {
    "bmc": (
        f"{_BMC}(?:{_ADDRESS}|url|uri|endpoint)|{_ADDRESS}{_BMC}",
        f"{_BMC}s?",
        f"{_BMC}(?:host(?:name)?|fqdn|dns(?:name)?|name)",
        f"{_MANAGEMENT}{_ADDRESS}?",
        f"{_ADDRESS}|url|endpoint",
        "host",
    ),
    "user": (f"{_BMC}{_USER}|{_USER}{_BMC}", f"{_MANAGEMENT}{_USER}", _USER),
    "password": (
        f"{_BMC}{_PASSWORD}|{_PASSWORD}{_BMC}",
        f"{_MANAGEMENT}{_PASSWORD}",
        _PASSWORD,
        f"(?:factory|default|initial|unique)(?:{_BMC})?{_PASSWORD}",
    ),
    "system": (f"{_BMC}system(?:id)?", "systemid"),
    "fingerprint": (f"(?:{_BMC})?(?:cert(?:ificate)?|tls|sha256)?fingerprint",),
    "name": ("(?:os|inventory)?hostname", f"{_HOST}name", "name|fqdn", "host|node", "server|machine"),
    "address": (f"{_HOST}{_ADDRESS}|{_ADDRESS}{_HOST}|ansiblehost", _ADDRESS, f"{_MANAGEMENT}{_ADDRESS}"),
    "prefix": (
        f"{_HOST}(?:prefix(?:length)?|(?:sub)?netmask|mask)",
        "prefix(?:length)?|(?:sub)?netmask|mask",
    ),
    "gateway": (f"{_HOST}(?:gateway|gw)", "(?:default)?(?:gateway|gw)"),
    "mac": (f"(?:{_HOST}|pxe|boot|nic1?|eth0){_MAC}", _MAC),
    "serial": ("servicetag", f"{_HOST}?serial(?:number|no|nr)?|sn"),
    "rack": ("rack(?:name|id|number|no|nr)?", "cabinet"),
    "role": (f"(?:{_HOST}|k8s|kubernetes|cluster)?roles?", "function|purpose|nodetype"),
}
_PATTERNS = {column: [re.compile(header) for header in headers] for column, headers in _HEADERS.items()}
# A remark in brackets that says whose value the column holds, or for which other network it is.
_OWNER = re.compile(
    rf"\b(?:{_BMC_NAME}|{_HOST}|{_MANAGEMENT}|ib|ipoib|infiniband|roce|rdma|storage|pdu|switch|bios|vip|old)[0-9]*\b"
)


def find_columns(cells: Sequence[str]) -> dict[str, list[int]]:
    """Maps each column that the header row has to its positions. Several positions mean that it is ambiguous."""
    words = [next(filter(_is_header, _spellings(cell)), "") for cell in cells]
    found: dict[str, list[int]] = {}
    for column, patterns in _PATTERNS.items():
        for pattern in patterns:
            positions = [n for n, word in enumerate(words) if pattern.fullmatch(word)]
            if column in ("prefix", "gateway") and pattern is patterns[-1]:
                positions = [n for n in positions if not _follows_bmc(n, found)]
            if positions:
                found[column] = positions
                words = ["" if n in positions else word for n, word in enumerate(words)]
                break
    return found


def rival_bmc_headers(cells: Sequence[str], columns: Mapping[str, list[int]]) -> list[str]:
    """Returns the unused headers that may mean the BMC's address, if a general header such as "IP" was taken for it."""
    if re.search(_BMC_NAME, folded(cells[columns["bmc"][0]])):
        return []
    used = {position for positions in columns.values() for position in positions}
    names_bmc = re.compile(rf"(?<![a-z]){_BMC_NAME}", re.IGNORECASE)
    other_fact = re.compile(r"mac|version|firmware|fw|licen[sc]e|type|vendor|vlan|port|mask|gateway")
    return [
        cell
        for position, cell in enumerate(cells)
        if position not in used and names_bmc.search(cell) and not other_fact.search(cell.lower())
    ]


def _spellings(cell: str) -> list[str]:
    """Returns the ways to read a header. "Password (see label)" is a password, but "Password (OS)" is not the BMC's."""
    if len(cell) >= 80:
        return []
    head, *remarks = re.split(r"[(\[]", cell.lower(), maxsplit=1)
    remark = "".join(remarks)
    spellings = [head + remark, remark + head]
    if not _OWNER.search(remark) or re.match(_BMC_NAME, head):
        spellings.append(head)
    return list(map(folded, spellings))


def _follows_bmc(position: int, found: Mapping[str, list[int]]) -> bool:
    """Whether the nearest address column on the left is the BMC's. A netmask or gateway there is the BMC's too."""
    on_left = [(n, column) for column in ("bmc", "address") for n in found.get(column, []) if n < position]
    return bool(on_left) and max(on_left)[1] == "bmc"


def _is_header(word: str) -> bool:
    return any(pattern.fullmatch(word) for patterns in _PATTERNS.values() for pattern in patterns)
