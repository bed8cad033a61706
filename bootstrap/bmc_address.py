"""The parsed setting `bmc_address`: a BMC's protocol, host and port."""

import contextlib
import re
from dataclasses import dataclass
from ipaddress import IPv6Address

_PORTS = {"https": 443, "http": 80, "ipmi": 623}
_FORM = re.compile(
    r"((?P<scheme>https|http|ipmi)://)?"
    r"((?P<name>[a-z0-9][a-z0-9_-]{0,62}(\.[a-z0-9_-]{1,63})*)\.?|\[(?P<ipv6>[0-9a-f:]+)\])"
    r"(:(?P<port>[0-9]{1,5}))?(/redfish/v1)?/?"
)


@dataclass(frozen=True)
class BmcAddress:
    scheme: str
    name: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "BmcAddress":
        """Raises `ValueError` for an invalid address. The error does not quote the text, which may hold a password."""
        with contextlib.suppress(ValueError):
            text = f"[{IPv6Address(text)}]"
        if parts := _FORM.fullmatch(text.lower()):
            scheme = parts["scheme"] or "https"
            port = int(parts["port"] or _PORTS[scheme])
            with contextlib.suppress(ValueError):
                if 0 < port < 65536:
                    return cls(scheme, parts["name"] or str(IPv6Address(parts["ipv6"])), port)
        raise ValueError("bmc_address must be HOST[:PORT], alone or after https://, http:// or ipmi://.")

    @property
    def device(self) -> tuple[str, int | None]:
        """Identifies the BMC: its Redfish and IPMI addresses give the same value if they use the default ports."""
        return self.name, None if self.port == _PORTS[self.scheme] else self.port

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{self.scheme}://{name}" + ("" if self.port == _PORTS[self.scheme] else f":{self.port}")
