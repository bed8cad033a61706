"""Stops an output flag such as -o from overwriting an inventory, which one wrong tab completion could cause."""

import re
from pathlib import Path

from bootstrap.errors import Problem, Refused

_INVENTORY_CONTENT = re.compile(
    rb"^\W*\$ANSIBLE_VAULT;|^\W*\[[\w:-]+\]\s*$|^\s*\"?(hosts|children)\"?\s*:", re.MULTILINE
)


def check_is_no_inventory(file: Path, inventory: Path | None) -> None:
    if not file.is_file():
        return
    with file.open("rb") as opened:
        start = opened.read(1 << 16)
    is_markup = start.startswith(b"<")
    if (
        (inventory and inventory.exists() and file.samefile(inventory))
        or file.suffix.lower() == ".ini"
        or not {"group_vars", "host_vars"}.isdisjoint(file.resolve().parts)
        or (not is_markup and b"\0" not in start and _INVENTORY_CONTENT.search(start))
    ):
        raise Refused(Problem(f"{file} is an inventory or one of its files.", "Name another file to write."))
