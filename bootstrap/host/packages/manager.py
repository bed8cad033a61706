"""The host's package manager, under names that are not specific to a distribution. Only apt is supported."""

from __future__ import annotations

from .apt import Apt as Transaction
from .apt import PackageSet
from .apt_families import Family
from .apt_indexes import FULL_DISK_SIGNS
from .apt_sources import Source
from .apt_sources import entries as repositories
from .dpkg import STILL_LOCKED, Package, installed, lock_holders, stanzas, upstream

__all__ = [
    "FULL_DISK_SIGNS",
    "STILL_LOCKED",
    "Family",
    "Package",
    "PackageSet",
    "Source",
    "Transaction",
    "installed",
    "lock_holders",
    "repositories",
    "stanzas",
    "upstream",
]
