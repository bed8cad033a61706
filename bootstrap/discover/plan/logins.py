"""Decides which BMCs are asked, with which login, and whether a BMC's certificate may receive a password."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bootstrap.bmc_address import BmcAddress
from bootstrap.bmc_hardware import Server
from bootstrap.discover.plan.known import KnownInventory
from bootstrap.discover.plan.rows import Row, plain_fingerprint
from bootstrap.errors import Problem, Refused

CERTIFICATES_FILE = "bmc_certificates.txt"
# Recorded instead of a fingerprint if a CA signed the certificate. Such a certificate may be renewed.
SIGNED = "signed-by-a-ca"
# Seconds to wait for one answer, unless bmc_timeout is set.
ANSWER_SECONDS = 10


@dataclass(frozen=True)
class Visit:
    """One login to one BMC, for all the rows that name the BMC."""

    rows: tuple[Row, ...]
    bmc: BmcAddress
    # The IP address and port that `bmc` leads to.
    endpoint: str
    # The bmc_* settings. bmc_password holds the password, wherever it came from.
    settings: Mapping[str, Any] = field(repr=False)
    # The environment variable that the password came from, if any.
    password_variable: str
    is_known: bool


@dataclass(frozen=True)
class Answer:
    servers: Sequence[Server] = ()
    fingerprint: str = ""
    is_signed: bool = False
    error: str = ""


def password_of(settings: Mapping[str, Any], environment: Mapping[str, str]) -> str:
    from_variable = environment.get(settings.get("bmc_password_env", ""), "").rstrip("\r\n")
    return settings.get("bmc_password") or from_variable


def plan_visits(
    rows: Sequence[Row],
    endpoints: Mapping[BmcAddress, str],
    known: KnownInventory,
    extra: Mapping[str, Any],
    environment: Mapping[str, str],
) -> tuple[list[Visit], list[tuple[Row, Row]]]:
    """Returns the visits, and each row that repeats a BMC, paired with the row that has it first.

    `extra` has the settings from -e. Raises `Refused` if a BMC has no user or no password.
    """
    visits: dict[str, Visit] = {}
    repeats = []
    for row in rows:
        endpoint = endpoints[row.bmc]
        if not (visit := visits.get(endpoint)):
            visits[endpoint] = _visit(row, endpoint, known, extra, environment)
            continue
        same = (
            first
            for first in visit.rows
            if not (first.system and row.system) or first.system.lower() == row.system.lower()
        )
        if first := next(same, None):
            repeats.append((row, first))
        else:
            visits[endpoint] = replace(visit, rows=(*visit.rows, row))
    problems = []
    for setting, what, step in (
        ("bmc_username", "user", "Add a username column, or pass -e bmc_username=NAME."),
        (
            "bmc_password",
            "password",
            "Add a password column, or export a variable and pass -e bmc_password_env=VARIABLE.",
        ),
    ):
        if lacking := [visit.rows[0].label for visit in visits.values() if not visit.settings[setting]]:
            problems.append(Problem(f"No BMC {what} is given.", step, tuple(lacking)))
    if problems:
        raise Refused(*problems)
    return list(visits.values()), repeats


def _visit(
    row: Row, endpoint: str, known: KnownInventory, extra: Mapping[str, Any], environment: Mapping[str, str]
) -> Visit:
    listed = {"bmc_username": row.user, "bmc_password": row.password, "bmc_fingerprint": row.fingerprint}
    host = next(iter(known.sharing(row.bmc)), None)
    # The first source that has a value wins. For a host in the inventory, the person's edits beat the spreadsheet.
    sources = [extra, host.settings, listed] if host else [listed, extra, known.site]
    settings = {
        name: next((source[name] for source in sources if source.get(name)), default)
        for name, default in known.site.items()
    }
    with_password = next((source for source in sources if password_of(source, environment)), {})
    bmc = host.bmc if host and host.bmc and host.bmc.scheme != "ipmi" else row.bmc
    settings |= {
        "bmc_address": str(bmc),
        "bmc_password": password_of(with_password, environment),
        "bmc_password_env": "",
        "bmc_timeout": settings["bmc_timeout"] or ANSWER_SECONDS,
        "bmc_verify_certificate": (host.settings if host else known.site)["bmc_verify_certificate"],
    }
    variable = "" if with_password.get("bmc_password") else with_password.get("bmc_password_env", "")
    return Visit((row,), bmc, endpoint, settings, variable, is_known=bool(host))


def distrust(visit: Visit, recorded: str, fingerprint: str, is_signed: bool) -> Problem | None:
    """Returns why the BMC must not get the password, or None if it may.

    `recorded` is what an earlier run recorded for this BMC. `fingerprint` is "" for a BMC without TLS.
    """
    pinned = plain_fingerprint(visit.settings["bmc_fingerprint"])
    shows = f"The BMC at {visit.bmc} shows the certificate {fingerprint}"
    accept = (
        "set it as bmc_fingerprint, or in the spreadsheet's fingerprint column if the host is not listed yet."
    )
    step = f"No password was sent. If the BMC's own page shows that fingerprint, {accept}"
    if not fingerprint:
        if recorded or pinned:
            found = f"The BMC at {visit.bmc} has a recorded certificate, but this address has no TLS."
            return Problem(found, "No password was sent. Use its https:// address.")
        return None
    if pinned:
        return None if pinned == fingerprint else Problem(f"{shows}, but {pinned} is pinned.", step)
    if is_signed and (recorded in ("", SIGNED) or visit.settings["bmc_ca_file"]):
        return None
    if recorded not in ("", SIGNED):
        found = f"{shows}, but an earlier run recorded {recorded}."
        return None if recorded == fingerprint else Problem(found, step)
    needs_ca = visit.settings["bmc_ca_file"] or (visit.is_known and visit.settings["bmc_verify_certificate"])
    return Problem(f"{shows}, which no trusted CA signed.", step) if recorded or needs_ca else None
