"""Just enough OpenPGP to pin a repository's key: bare hosts have no gpg."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Collection, Iterator

from .shell import HostError

_PRIMARY_KEY = 6
_ARMOR = re.compile(
    rb"-----BEGIN PGP PUBLIC KEY BLOCK-----.*?\n\s*\n(.*?)\n(?:=\S{4}\s*)?-----END", re.DOTALL
)


def _packets(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each packet's tag, body and whole encoding (RFC 9580, section 4.2)."""
    while data:
        first = data[0]
        if not first & 0x80:
            raise ValueError("not a packet")
        if not first & 0x40:
            tag, start = (first >> 2) & 15, 1 + (1 << (first & 3))
            size = int.from_bytes(data[1:start], "big")
        elif data[1] < 192:
            tag, start, size = first & 63, 2, data[1]
        elif data[1] < 224:
            tag, start, size = first & 63, 3, ((data[1] - 192) << 8) + data[2] + 192
        else:
            tag, start, size = first & 63, 6, int.from_bytes(data[2:6], "big")
        if start + size > len(data):
            raise ValueError("cut short")
        yield tag, data[start : start + size], data[: start + size]
        data = data[start + size :]


def keys(key_file: bytes) -> dict[str, bytes]:
    """By fingerprint, each key with its subkeys and signatures, in binary form."""
    blocks = _ARMOR.findall(key_file)
    found: dict[str, bytes] = {}
    current = ""
    for tag, body, packet in _packets(b"".join(map(base64.b64decode, blocks)) if blocks else key_file):
        if tag == _PRIMARY_KEY:
            current = hashlib.sha1(b"\x99" + len(body).to_bytes(2, "big") + body).hexdigest().upper()
        if current:
            found[current] = found.get(current, b"") + packet
    return found


def pinned_keyring(key_file: bytes, fingerprints: Collection[str], origin: str) -> bytes:
    """Only the pinned keys of the file: apt would trust any other that came along."""
    try:
        offered = keys(key_file)
    except (ValueError, IndexError):
        raise HostError(
            f"{origin} is not an OpenPGP key. Check the repository setting and any proxy."
        ) from None
    wanted = tuple(fingerprint.replace(" ", "").upper() for fingerprint in fingerprints)
    keyring = b"".join(key for fingerprint, key in offered.items() if fingerprint.endswith(wanted))
    if not keyring:
        raise HostError(
            f"{origin} has the key {', '.join(offered) or 'of nobody'}, but {' or '.join(wanted)} is needed. "
            "If the publisher has announced a new key, add it to the repository's key fingerprints setting."
        )
    return keyring
