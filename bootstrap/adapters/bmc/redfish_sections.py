"""Reads one server's Redfish collections, and notes the sections of its hardware that could not be read."""

from collections.abc import Iterable
from typing import Any

from bootstrap.adapters.bmc.redfish_logs import Resource
from bootstrap.adapters.bmc.redfish_reader import Missing, Reader, Unreadable, is_present
from bootstrap.bmc_hardware import Section


class Sections:
    def __init__(self, reader: Reader, unread: Iterable[Section]) -> None:
        self.reader = reader
        self.unread = set(unread)

    def members(self, section: Section, collection: Any) -> list[Resource]:
        """Returns the readable members of a collection or list of links, without those that stand for empty slots."""
        try:
            references = self.reader.references(collection)
        except Missing:
            # Firmware often links to a collection that this model or licence does not have.
            return []
        except Unreadable:
            self.unread.add(section)
            return []
        members = []
        for reference in references:
            try:
                members.append({**reference, **self.reader.follow(reference)})
            except Unreadable:
                self.unread.add(section)
        return list(filter(is_present, members))
