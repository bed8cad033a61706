"""Recognizes a spreadsheet's columns by their headers."""

import re
from collections.abc import Sequence

_BMC = "(?:bmc|ipmi|i?drac|ilo|xcc|imm|cimc|irmc|i?lom|redfish|oob|outofband)+(?:mgmt|management)?"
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


def find_columns(cells: Sequence[str]) -> dict[str, list[int]]:
    """Maps each column that the header row has to its positions. Several positions mean that it is ambiguous."""
    # "IP (BMC)" is read whole first, and "Password (factory)" then without its remark.
    spellings = [
        [re.sub(r"[\W_]", "", text) for text in (cell.lower(), re.sub(r"[(\[].*", "", cell.lower()))]
        if len(cell) < 80
        else []
        for cell in cells
    ]
    words = [next((text for text in texts if _is_header(text)), "") for texts in spellings]
    found: dict[str, list[int]] = {}
    for column, patterns in _PATTERNS.items():
        for pattern in patterns:
            if positions := [n for n, word in enumerate(words) if pattern.fullmatch(word)]:
                found[column] = positions
                words = ["" if n in positions else word for n, word in enumerate(words)]
                break
    return found


def _is_header(word: str) -> bool:
    return any(pattern.fullmatch(word) for patterns in _PATTERNS.values() for pattern in patterns)
