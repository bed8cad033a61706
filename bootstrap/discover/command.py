"""The flow of `bootstrap discover`: read the spreadsheet and the folder, ask the BMCs, and add to the inventory."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bootstrap.authoring.init import cluster_settings
from bootstrap.discover import bmcs
from bootstrap.discover.folder import RECORD_FILE, Certificates, Folder
from bootstrap.discover.plan import sheet
from bootstrap.discover.plan.choices import BootDisk
from bootstrap.discover.plan.discovery import plan_discovery, readings_after
from bootstrap.discover.plan.edits import needed_edits
from bootstrap.discover.plan.known import KnownInventory
from bootstrap.discover.plan.logins import plan_visits
from bootstrap.discover.plan.matching import Found, match
from bootstrap.errors import Problem, Refused, grouped, name_hosts
from bootstrap.inventory.findings import Findings
from bootstrap.inventory.load import quiet_ansible
from bootstrap.model import InventoryOptions
from bootstrap.outcome import HostOutcome, Outcome

_FROM_EXTRA_VARS = ("bmc_username", "bmc_password", "bmc_password_env", "bmc_ca_file", "bmc_timeout")


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    path: Path
    # The inventory as it is after the run.
    inventory: KnownInventory
    found: list[Found]
    disks: Mapping[str, BootDisk]
    edits: list[Problem]


def discover(
    file: Path, directory: Path, options: InventoryOptions, forks: int, announce: Callable[[str], None]
) -> Result:
    listed = _read_sheet(file)
    folder, ansible_warnings = Folder(directory), Findings()
    with folder.locked(), quiet_ansible(ansible_warnings):
        # Importing Ansible prints warnings, so it happens only now that its output is captured.
        from bootstrap.discover.existing import read_extra, read_inventory
        from bootstrap.inventory import vault
        from bootstrap.inventory.files import Files

        files = Files()
        files.unlock(options)
        vault_passwords = vault.passwords()
        if vault_passwords:
            folder.check_room_for_vault()
        folder.check_inventory_is_plain()
        known, readings = read_inventory(folder.inventory, files), folder.readings()
        extra, unused = read_extra(folder.inventory, files, options.extra_vars)
        unused += [name for name in extra if name not in _FROM_EXTRA_VARS]
        extra = {name: value for name, value in extra.items() if name in _FROM_EXTRA_VARS}
        given = _given(extra, options)
        endpoints = bmcs.resolve({row.bmc for row in listed.rows}, forks)
        visits, repeats = plan_visits(listed.rows, endpoints, known, extra, os.environ)

        announce(f"Asking {len(visits)} BMCs" if len(visits) > 1 else "Asking the BMC")
        matches = match(bmcs.ask_all(visits, Certificates(directory), forks), repeats, known, readings)
        discovery = plan_discovery(
            matches, known, bool(vault_passwords), os.environ, given, cluster_settings()
        )

        # The inventory is written after all that it refers to. New servers are marked as listed only after that, or a
        # killed run would make them look as if the person had removed them.
        if to_encrypt := discovery.passwords.to_encrypt:
            folder.add_vault_file(_encrypted(to_encrypt, vault_passwords[0]))
        if discovery.text:
            folder.save_readings(readings_after(matches, are_listed=False))
            folder.add_to_inventory(discovery.text)
            known = read_inventory(folder.inventory, files)
        if matches.found or matches.removed:
            folder.save_readings(readings_after(matches, are_listed=True))

    edits = list(needed_edits(known, discovery.disks, os.environ)) if known.exists else []
    hosts = {found.name: HostOutcome() for found in matches.found}
    for new in discovery.new_hosts:
        hosts[new.found.name].changes.append(f"added to {' and '.join(new.groups)}")
    for edit in edits:
        for name in edit.hosts:
            hosts[name].pending.append(edit.found)
    hosts |= {name: HostOutcome(error=error, set_aside=True) for name, error in matches.set_aside.items()}
    problems = [*matches.warnings, *discovery.warnings]
    for found in matches.removed:
        step = f"To have it added again, delete its line in {RECORD_FILE}."
        problems.append(
            Problem("It was taken out of the inventory, and stays out.", step, (found.row.label,))
        )
    # A warning names every one of its hosts, since the person must visit each.
    warnings = [*listed.warnings, *(f"{', '.join(each.hosts)}: {each.detail}" for each in grouped(problems))]
    if unused:
        warnings.append(f"discover does not use these variables from -e: {name_hosts(unused)}.")
    outcome = Outcome(hosts, [*warnings, *dict.fromkeys(map(str, ansible_warnings.problems()))])
    if not matches.found and not matches.removed:
        outcome.error = "No server could be read, so the inventory was not written."
    return Result(outcome, folder.inventory, known, matches.found, discovery.disks, grouped(edits))


def _read_sheet(file: Path) -> sheet.Sheet:
    try:
        with file.open("rb") as opened:
            return sheet.parse_sheet(opened.read(sheet.MOST_BYTES + 1), file.name)
    except OSError as error:
        raise Refused(Problem(f"Cannot read {file}: {error.strerror}.", "Check the path.")) from None


def _given(extra: Mapping[str, Any], options: InventoryOptions) -> dict[str, str]:
    """Returns the settings from the command line that a new inventory keeps."""
    ca_file = extra.get("bmc_ca_file")
    given = {
        "ansible_user": options.user or "",
        "bmc_ca_file": str(Path(ca_file).expanduser().absolute()) if ca_file else "",
    }
    for name, value in {**extra, **given}.items():
        if name != "bmc_password" and not (str(value).isprintable() and not re.search(r"[{#]", str(value))):
            raise Refused(Problem(f"{name} holds a brace, a # or a control character.", "Correct it."))
    return {name: value for name, value in given.items() if value}


def _encrypted(passwords: Mapping[str, str], vault_password: bytes) -> bytes:
    from ansible.parsing.vault import VaultLib, VaultSecret

    # The tag stops Ansible from reading a password such as {{x}} as a template.
    text = "".join(
        f"{name}: !unsafe {json.dumps(value, ensure_ascii=False)}\n" for name, value in passwords.items()
    )
    return bytes(VaultLib().encrypt(text.encode(), VaultSecret(vault_password)))
