from typing import Any

from bootstrap.addons import plugin_xids, sharing
from bootstrap.addons.facts import Facts

# The imported `problems` checks the GPU sharing settings. It is called even when this add-on is turned off, so the
# settings are also checked when the GPU Operator provides the device plugin.
from bootstrap.addons.gpu_checks import problems

__all__ = ["context", "problems"]


def context(facts: Facts) -> dict[str, Any]:
    return {
        "configurations": sharing.configurations(facts.mig_profiles),
        "harmless_xids": plugin_xids.ignored(),
    }
