from typing import Any

from bootstrap.addons.facts import Facts


def context(facts: Facts) -> dict[str, Any]:
    return {"shares_gpus": False}
