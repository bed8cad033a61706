"""What is expected of each GPU model and link type, where the inventory does not say."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml


@dataclass(frozen=True)
class GpuThresholds:
    nvlinks: int
    temperature: int
    memory_temperature: int
    remapped_rows: int
    pcie_matters: bool


@cache
def _data() -> Any:
    return yaml.load(Path(__file__).with_name("thresholds.yml").read_bytes(), Loader=yaml.CSafeLoader)


@cache
def of_gpu(model: str) -> GpuThresholds:
    entries = _data()["gpus"]
    own = entries[-1] | next(entry for entry in entries if re.search(entry["pattern"], model))
    return GpuThresholds(**{name: value for name, value in own.items() if name != "pattern"})


def of_link(link_layer: str) -> dict[str, int]:
    return dict(_data()["links"].get(link_layer, {}))
