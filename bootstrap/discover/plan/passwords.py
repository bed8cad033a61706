"""Decides how the inventory refers to each new server's BMC password, which it never holds in the clear."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bootstrap.discover.plan.ini import Template, Value
from bootstrap.discover.plan.known import KnownInventory
from bootstrap.discover.plan.logins import password_of
from bootstrap.discover.plan.matching import Found

VAULT_PREFIX = "vault_bmc_password_"


@dataclass
class Passwords:
    site: dict[str, Value] = field(default_factory=dict)
    # Maps each new host that does not inherit the site's password to its own settings.
    hosts: dict[str, dict[str, Value]] = field(default_factory=dict)
    # Maps the name of each new vault variable to its password.
    to_encrypt: dict[str, str] = field(default_factory=dict, repr=False)


def plan_passwords(
    servers: Sequence[Found],
    known: KnownInventory,
    overrides: Mapping[str, set[str]],
    has_vault: bool,
    environment: Mapping[str, str],
) -> Passwords:
    """`overrides` maps each new host to the settings that it would get from its groups instead of from the site."""
    plan = Passwords()
    new = [found for found in servers if not found.host]
    vault_names = {password: name for name, password in known.vaulted.items()}
    unused_names = (name for n in itertools.count(1) if (name := f"{VAULT_PREFIX}{n}") not in known.vaulted)
    variables = {host.settings["bmc_password_env"] for host in known.hosts}

    def password(found: Found) -> str:
        return str(found.visit.settings["bmc_password"])

    def refer_to(found: Found, variable: str) -> dict[str, Value]:
        if found.visit.password_variable:
            return {"bmc_password_env": found.visit.password_variable}
        if not has_vault:
            # A variable that is set to something else would give the BMC a wrong password.
            while variable in variables or environment.get(variable, password(found)) != password(found):
                variable += "_2"
            variables.add(variable)
            return {"bmc_password_env": variable}
        if password(found) not in vault_names:
            name = vault_names[password(found)] = next(unused_names)
            plan.to_encrypt[name] = password(found)
        return {"bmc_password": Template(f"{{{{ {vault_names[password(found)]} }}}}")}

    site_password = password_of(known.site, environment)
    if not known.exists and new:
        common, count = Counter(map(password, new)).most_common(1)[0]
        if count * 2 > len(new):
            site_password = common
            plan.site = refer_to(next(found for found in new if password(found) == common), "BMC_PASSWORD")
    elif not site_password and (variable := known.site["bmc_password_env"]):
        # The site's variable is not exported now. A host that uses it has just logged in with the password.
        users = (each for each in servers if each.host and each.host.settings["bmc_password_env"] == variable)
        site_password = next(map(password, users), "")
    for found in new:
        has_site_password, from_groups = password(found) == site_password, overrides[found.name]
        if has_site_password and from_groups.isdisjoint(("bmc_password", "bmc_password_env")):
            continue
        own: dict[str, Value]
        if has_site_password and not known.site["bmc_password"]:
            own = {"bmc_password_env": known.site["bmc_password_env"]}
        else:
            own = refer_to(found, "BMC_PASSWORD_" + re.sub(r"\W", "_", found.name.upper()))
        if known.site["bmc_password"] or "bmc_password" in plan.site or "bmc_password" in from_groups:
            # An inherited bmc_password would win over the host's bmc_password_env.
            own.setdefault("bmc_password", "")
        plan.hosts[found.name] = own
    return plan
