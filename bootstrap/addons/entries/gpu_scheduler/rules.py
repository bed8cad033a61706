from typing import Any

from bootstrap.addons import sharing
from bootstrap.addons.facts import Facts


def context(facts: Facts) -> dict[str, Any]:
    names = [sharing.GPU, *map(sharing.mig_resource, facts.mig_profiles)]
    return {"resources": [{"name": name, "weight": 1} for name in names]}
