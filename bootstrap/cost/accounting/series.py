"""The DCGM exporter's series: how to ask for them, and what their labels mean."""

import itertools
import json
import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bootstrap.cost.accounting import nodes
from bootstrap.cost.accounting.period import MINUTE, Period

# Each with a label that it needs, and its value at full use.
# A MIG instance has no GPU_UTIL, and older GPUs have no profiling metrics.
_METRICS = (("DCGM_FI_DEV_GPU_UTIL", "UUID", 100), ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "GPU_I_ID", 1))
_LOOKBACK = 5 * MINUTE
# The mean triples Prometheus' work. With more samples than this, the last of each step estimates it well.
_MOST_AVERAGED = 25_000_000

Series = Mapping[str, Any]


class Intervals(NamedTuple):
    """The time between two samples, on the node that is scraped most often and on the one scraped least."""

    shortest: int
    longest: int


class Exporters(NamedTuple):
    """What is known of the exporter's own pods."""

    pods: frozenset[str] = frozenset()
    namespaces: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Stretch:
    """Consecutive steps of one series."""

    uuid: str
    node: str
    model: str
    # The MIG instance and its compute slices; "" and 0 for a whole GPU.
    instance: str
    slices: int
    # Namespace, pod and time slice.
    holder: tuple[str, str, str] | None
    first: int
    # For each step, from 0 to 1.
    use: list[float]

    @property
    def end(self) -> int:
        return self.first + len(self.use)


def selectors(*matchers: str) -> dict[str, int]:
    """Each with its value at full use."""
    return {
        metric + "{" + ",".join([f'{label}!=""', *matchers]) + "}": full_use
        for metric, label, full_use in _METRICS
    }


def equal_to(labels: Mapping[str, str]) -> list[str]:
    return [f"{label}={json.dumps(value, ensure_ascii=False)}" for label, value in labels.items()]


def query(selector: str, period: Period, gpus: int, intervals: Intervals) -> str:
    """The series that exist at each step's end, with the mean of the step's samples.

    Series that follow each other within a step would otherwise look like pods that share the GPU.
    """
    longest = intervals.longest
    current = selector if longest <= _LOOKBACK else f"last_over_time({selector}[{longest}ms])"
    if gpus * (period.end - period.start) > _MOST_AVERAGED * intervals.shortest:
        return current
    return f"avg_over_time({selector}[{period.step}ms]) and {current}"


def sample_interval(raw: Sequence[Series]) -> int:
    """The usual time between samples, to the second."""
    waits = [b[0] - a[0] for series in raw for a, b in itertools.pairwise(series["values"])]
    return max(1, round(statistics.median_low(waits or [30]))) * 1000


def gpu_intervals(raw: Sequence[Series]) -> list[int]:
    """Each GPU's interval, from those of its series that have enough samples to show one."""
    by_gpu: dict[str, list[int]] = {}
    for series in raw:
        if len(series["values"]) > 3:
            by_gpu.setdefault(series["metric"]["UUID"], []).append(sample_interval([series]))
    return [min(intervals) for intervals in by_gpu.values()]


def _holder(labels: Mapping[str, str], exporters: Exporters) -> tuple[str, str, str] | None:
    # Prometheus gives the exporter's own namespace and pod to every series. It renames those of the workload,
    # or with honorLabels lets them win; either way a free GPU seems to belong to the exporter.
    prefix = "exported_" if "exported_namespace" in labels else ""
    namespace, pod = labels.get(f"{prefix}namespace"), labels.get(f"{prefix}pod", "")
    is_exporter = pod in exporters.pods or namespace in exporters.namespaces
    # Without the `up` series of the exporter's pods, their usual name has to do.
    is_exporter |= not exporters.pods and "dcgm-exporter" in pod
    if not namespace or (not prefix and is_exporter):
        return None
    return namespace, pod, labels.get("vgpu", "")


def stretches(
    series: Series, full_use: float, period: Period, known_nodes: nodes.Nodes, exporters: Exporters
) -> Iterator[Stretch]:
    labels, points = series["metric"], series["values"]
    profile = re.search(r"(\d+)g\.", labels.get("GPU_I_PROFILE", ""))
    identity = (
        labels.get("UUID", ""),
        known_nodes.name(next(filter(None, map(labels.get, nodes.LABELS)), "(unknown)")),
        labels.get("modelName", "(unknown)"),
        labels.get("GPU_I_ID", ""),
        int(profile[1]) if profile else 0,
        _holder(labels, exporters),
    )

    def index(point: Sequence[Any]) -> int:
        return round((float(point[0]) * 1000 - period.reading(0)) / period.step)

    use = [float(value) / full_use for _, value in points]
    first = index(points[0])
    if (
        index(points[-1]) - first == len(use) - 1
        and not math.isnan(sum(use))
        and 0 <= min(use) <= max(use) <= 1
    ):
        yield Stretch(*identity, first, use)
        return
    # What is no share of the GPU, such as NaN or one of DCGM's codes for a blank, is a gap.
    known = [(index(point), min(u, 1)) for point, u in zip(points, use, strict=True) if 0 <= u < 2]
    for _, group in itertools.groupby(enumerate(known), lambda entry: entry[1][0] - entry[0]):
        run = [point for _, point in group]
        yield Stretch(*identity, run[0][0], [value for _, value in run])
