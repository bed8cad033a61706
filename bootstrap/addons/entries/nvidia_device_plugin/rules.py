from typing import Any

from bootstrap.addons import sharing
from bootstrap.addons.facts import Facts

# These hold for the GPU Operator's plugin too.
from bootstrap.addons.gpu_checks import problems

__all__ = ["context", "problems"]


def context(facts: Facts) -> dict[str, Any]:
    return {"configurations": sharing.configurations(facts.mig_profiles)}
