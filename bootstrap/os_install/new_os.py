"""Decides whether the machine at a reinstalled host's address is that host, running a new OS."""

from collections.abc import Collection

from bootstrap.host.os.installed_os import InstalledOs


def doubt(system: InstalledOs, old_machine_ids: Collection[str], product_uuid: str) -> str:
    """Returns why `system` may not be the host's new OS, or "" if it is. `product_uuid` is empty if unknown."""
    answering = system["product_uuid"].lower()
    if product_uuid and answering and answering != product_uuid.lower():
        return (
            f"Another machine answers at its address: the UUID is {answering}, not {product_uuid}. "
            "If its board was replaced, set bmc_serial."
        )
    if system["is_live"]:
        return "Its installer is still running."
    if system["machine_id"] in old_machine_ids:
        return "It runs its old OS, or an image with the same /etc/machine-id."
    return "It has the old OS's /var/lib/bootstrap." if system["has_receipts"] else ""
