from typing import Any

from bootstrap.addons.facts import Facts
from bootstrap.addons.pod_network import host_mtu, problems, remember, warnings

__all__ = ["context", "problems", "remember", "warnings"]


def context(facts: Facts) -> dict[str, Any]:
    return {"host_mtu": host_mtu(facts)}
