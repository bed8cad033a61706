from typing import Any

from bootstrap.addons import sharing
from bootstrap.addons.facts import Facts

# These checks also cover the GPU Operator's device plugin, since `problems` runs even for an add-on that is off.
from bootstrap.addons.gpu_checks import problems

__all__ = ["context", "problems"]


def context(facts: Facts) -> dict[str, Any]:
    return {"configurations": sharing.configurations(facts.mig_profiles)}
