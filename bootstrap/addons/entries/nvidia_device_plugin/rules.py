from typing import Any

from bootstrap.addons import sharing
from bootstrap.addons.facts import Facts


def context(facts: Facts) -> dict[str, Any]:
    return {"configurations": sharing.configurations(facts.mig_profiles)}
