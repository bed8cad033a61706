"""Finds GPU sharing settings that conflict: time slicing, MPS and MIG."""

from collections.abc import Iterator

from bootstrap.addons import sharing
from bootstrap.addons.facts import Facts, HostFacts
from bootstrap.errors import Problem


def _findings(host: HostFacts) -> Iterator[tuple[str, str]]:
    settings = host.settings
    slices, mps = settings["gpu_time_slices"] > 1, settings["gpu_mps_clients"] > 1
    strategy, has_mig = settings["mig_strategy"], any(host.mig_layout)
    if settings["gpu_plugin"] == "none" and (slices or mps or strategy == "mixed"):
        yield (
            "With gpu_plugin=none, nothing would share its GPUs.",
            "Configure your own plugin, or set gpu_plugin.",
        )
    if slices and mps:
        yield "It has both gpu_time_slices and gpu_mps_clients.", "Keep one of the two."
    if mps and (has_mig or strategy == "mixed"):
        yield "MPS does not work with MIG.", "Unset gpu_mps_clients, or mig_layout and mig_strategy."
    if strategy == "none" and has_mig:
        yield "With mig_strategy=none, no pod could use its MIG instances.", "Unset mig_strategy."
    if strategy == "single" and not sharing.is_uniform(host.mig_layout):
        found = "mig_strategy=single needs one profile on all GPUs, which its mig_layout does not give."
        yield found, "Set mig_strategy=mixed, or unset it."


def problems(facts: Facts) -> Iterator[Problem]:
    for host in facts.gpu_hosts:
        yield from (Problem(found, step, (host.name,)) for found, step in _findings(host))
