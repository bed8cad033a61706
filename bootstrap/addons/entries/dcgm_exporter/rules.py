from typing import Any

from bootstrap.addons.facts import Facts


def context(facts: Facts) -> dict[str, Any]:
    counts = ("gpu_time_slices", "gpu_mps_clients")
    return {"shares_gpus": any(host.settings[name] > 1 for host in facts.gpu_hosts for name in counts)}
