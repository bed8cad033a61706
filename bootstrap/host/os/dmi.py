"""What the firmware says this machine is."""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict

from ..files import read

_DMI = Path("/sys/class/dmi/id")


class Identity(TypedDict):
    """As reported, placeholders included."""

    uuid: str
    serials: list[str]


def identity() -> Identity:
    # Not the chassis's serial: the nodes of one enclosure share it.
    serials = (read(_DMI / name).strip() for name in ("product_serial", "board_serial"))
    return {"uuid": read(_DMI / "product_uuid").strip(), "serials": list(filter(None, serials))}
