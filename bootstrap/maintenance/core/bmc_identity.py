"""Decides whether a BMC belongs to the host whose settings name it."""

import re
from uuid import UUID

from bootstrap.errors import Problem
from bootstrap.host.os.dmi import Identity
from bootstrap.model import Host

# Matches the placeholder serial numbers that vendors leave in firmware, in lower case and without punctuation.
_NO_SERIAL = re.compile(
    r".{0,3}|(.)\1*|0?1234(5(6(7(8(90?)?)?)?)?)?(abcdef|ab)?|(tobe|not).*|.*(serial|default|unknown|empty|invalid).*"
    r"|none|null|oem.*|unspecified|undefined|unavailable|dummy.*"
)
_NO_UUID = (
    UUID("03000200-0400-0500-0006-000700080009"),
    UUID("12345678-1234-5678-90ab-cddeefaabbcc"),
    UUID("00112233-4455-6677-8899-aabbccddeeff"),
    UUID(bytes=bytes(range(16))),
    # The UUID of a Dell server that has no service tag.
    UUID("4c4c4544-0000-2010-8020-80c04f202020"),
)


def _same_uuid(one: UUID, other: UUID) -> bool:
    """Whether two UUIDs are equal in any of the byte orders that firmware uses.

    SMBIOS swaps the bytes of the first three fields, IPMI reverses all 16 bytes, and firmware confuses the two.
    """
    return one.bytes_le in (other.bytes_le, other.bytes, other.bytes[::-1])


def usable_uuid(text: str) -> UUID | None:
    try:
        value = UUID(text.strip())
    except ValueError:
        return None
    is_filler = len(set(value.bytes)) <= 2 or any(_same_uuid(value, known) for known in _NO_UUID)
    return None if is_filler else value


def usable_serials(texts: list[str]) -> set[str]:
    plain = (re.sub(r"[\W_]", "", text.lower()) for text in texts)
    return {serial for serial in plain if not _NO_SERIAL.fullmatch(serial)}


def _uuids_agree(bmc: Identity, host: Identity) -> bool | None:
    """Whether the UUIDs match. None if the BMC or the host has no usable UUID."""
    bmc_uuid, host_uuid = usable_uuid(bmc["uuid"]), usable_uuid(host["uuid"])
    return _same_uuid(bmc_uuid, host_uuid) if bmc_uuid and host_uuid else None


def reports_uuid(bmc: Identity, uuid: str) -> bool:
    """Whether the BMC reports this UUID, in any byte order. A placeholder UUID never matches."""
    return bool(_uuids_agree(bmc, {"uuid": uuid, "serials": []}))


def _serials_agree(bmc: Identity, host: Identity) -> bool | None:
    bmc_serials, host_serials = usable_serials(bmc["serials"]), usable_serials(host["serials"])
    return bool(bmc_serials & host_serials) if bmc_serials and host_serials else None


def _describe(identity: Identity) -> str:
    parts = [f"serial {serial!r}" for serial in dict.fromkeys(identity["serials"])]
    parts += [f"UUID {identity['uuid']!r}"] if identity["uuid"] else []
    return " and ".join(parts) or "no serial or UUID"


def disproof(host: Host, bmc: Identity, own: Identity | None, recorded_uuid: str = "") -> Problem | None:
    """Returns why the BMC cannot be trusted to be this host's, or None if it is proven to be.

    `own` is the identity that the host itself reports, or None if the host is unreachable. `recorded_uuid` is the
    system UUID from the host's Node or rollout record, and is compared only if `own` is None.
    """
    known: Identity = own or {"uuid": recorded_uuid, "serials": []}
    by_uuid, by_serial = _uuids_agree(bmc, known), _serials_agree(bmc, known)
    reports = f"The BMC at {host.settings['bmc_address']} reports {_describe(bmc)}"
    host_identity = f"the host has {_describe(known)}" if own else f"its Node has {_describe(known)}"
    correct_step = "Correct bmc_address: it may be another machine's."
    confirm_step = "set bmc_serial to the serial on the machine's label."

    def problem(found: str, next_step: str) -> Problem:
        return Problem(found, next_step, (host.name,))

    if own and False in (by_uuid, by_serial) and not (by_uuid or by_serial):
        return problem(f"{reports}, but {host_identity}.", correct_step)
    if stated := host.settings["bmc_serial"]:
        claim: Identity = {"uuid": stated, "serials": [stated]}
        if not (usable_uuid(stated) or usable_serials([stated])):
            return problem(
                f"bmc_serial is {stated!r}, a placeholder that proves nothing.",
                "Set it to the machine's UUID.",
            )
        if _uuids_agree(bmc, claim) or _serials_agree(bmc, claim):
            return None
        return problem(f"{reports}, but bmc_serial is {stated!r}.", f"{correct_step} Or correct bmc_serial.")
    if by_uuid is False:
        # The UUIDs differ. A matching serial does not outweigh that, because it may be that of an enclosure with
        # several servers. The operator can still confirm the BMC with bmc_serial, because the Node's UUID may come from
        # a mainboard that has since been replaced.
        return problem(f"{reports}, but {host_identity}.", f"{correct_step} If it is right, {confirm_step}")
    if by_uuid or by_serial:
        return None
    lacking = host_identity if own or recorded_uuid else "the host does not answer and no Node has its UUID"
    return problem(
        f"{reports}, and {lacking}, so nothing proves that it is this host's.", f"To go on, {confirm_step}"
    )
