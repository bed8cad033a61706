"""The supporting queries of `cost`.

They find which series belong to this cluster, how often the GPUs are scraped, and which nodes reported before the
period.
"""

import itertools
import json
import re
from collections.abc import Collection, Mapping, Sequence

from bootstrap.cost.accounting import nodes, series
from bootstrap.cost.accounting.nodes import Nodes
from bootstrap.cost.accounting.period import HOUR
from bootstrap.cost.prometheus import Prometheus
from bootstrap.errors import Problem, Refused

# What Thanos, Mimir, Grafana's agents and OpenTelemetry usually call the label that tells clusters apart.
_CLUSTER_LABELS = ("cluster", "cluster_name", "k8s_cluster", "k8s_cluster_name")
_HISTORY = 30 * 24 * HOUR
# The scrape interval is estimated from about `_WINDOWS` time windows, spread over the period. Each window is long
# enough to hold several samples even if Prometheus scrapes only once an hour.
_WINDOW = 6 * HOUR
_WINDOWS = 12
_NAMES_IN_A_QUERY = 50


def _one_of(label: str, values: Collection[str]) -> str:
    return f"{label}=~{json.dumps('|'.join(map(re.escape, sorted(values))), ensure_ascii=False)}"


def reported_nodes(source: Prometheus, selectors: Sequence[str], start: int, end: int) -> set[str]:
    return {name for label in nodes.LABELS for name in source.label_values(label, selectors, start, end)}


def cluster_label(
    source: Prometheus, inventory_nodes: Nodes, cluster_name: str, start: int, end: int
) -> dict[str, str]:
    """Returns the label and value that mark this cluster's series, or {} if no usual cluster label marks its nodes.

    Refuses if several clusters have nodes with this inventory's names, and none of them is called `cluster_name`.
    """

    def has_our_nodes(label: str, value: str) -> bool:
        selectors = list(series.selectors(*series.equal_to({label: value})))
        return any(name in inventory_nodes for name in reported_nodes(source, selectors, start, end))

    for label in _CLUSTER_LABELS:
        values = source.label_values(label, list(series.selectors()), start, end)
        candidates = [value for value in values if has_our_nodes(label, value)]
        # "No such label" is a candidate too. This cluster's own series may lack the label, while the series that other
        # clusters remote-write to the same Prometheus have it.
        if candidates and has_our_nodes(label, ""):
            candidates.append("")
        if len(candidates) == 1:
            return {label: candidates[0]}
        if cluster_name in candidates:
            return {label: cluster_name}
        if candidates:
            listed = ", ".join(value or f"without the label {label}" for value in candidates)
            found = f"{source.name} has nodes with this inventory's names in the clusters {listed}."
            raise Refused(Problem(found, f"Choose this cluster with --series {label}=NAME."))
    return {}


def exporters(source: Prometheus, matchers: Sequence[str], start: int, end: int) -> series.Exporters:
    jobs = source.label_values("job", list(series.selectors(*matchers)), start, end)
    targets = [f"up{{{','.join([_one_of('job', jobs), *matchers])}}}"]
    # On a series that has exported_namespace, the label `namespace` is the exporter's own. If no pod held a GPU during
    # the period, there is no such series, so the query below also searches 30 days before and after the period.
    renamed = list(series.selectors(*matchers, 'exported_namespace!=""'))
    return series.Exporters(
        frozenset(source.label_values("pod", targets, start, end) if jobs else ()),
        frozenset(source.label_values("namespace", renamed, start - _HISTORY, end + _HISTORY)),
    )


def sample_intervals(
    source: Prometheus, matchers: Sequence[str], gpus: Sequence[str], start: int, end: int
) -> series.Intervals | None:
    """Estimates the shortest and the longest scrape interval.

    Returns None if no GPU has samples. The estimate uses one GPU over the whole period, and the GPUs with the fewest
    and the most samples in a few time windows.
    """

    def raw(uuids: Collection[str], length: int, until: int) -> list[series.Series]:
        selectors = series.selectors(*matchers, _one_of("UUID", uuids))
        return [found for selector in selectors for found in source.query(f"{selector}[{length}ms]", until)]

    # Prometheus also lists GPUs whose samples lie just outside the period, so find the first GPU with samples.
    first = next(filter(None, (raw([uuid], end - start, end) for uuid in gpus)), None)
    if not first:
        return None
    intervals = [series.sample_interval(first)]
    counts = " or ".join(f"count_over_time({each}[{_WINDOW}ms])" for each in series.selectors(*matchers))
    per_gpu = f"max by (UUID) ({counts})"
    for until in range(end, start, -max(_WINDOW, (end - start) // _WINDOWS)):
        # Measure the scrape interval of the GPU with the most samples, and of the three with the fewest. Three are
        # taken, since a GPU may have few samples because it failed, and not because it is scraped rarely.
        if extremes := source.query(f"bottomk(3, {per_gpu}) or topk(1, {per_gpu})", until):
            intervals += series.gpu_intervals(raw([e["metric"]["UUID"] for e in extremes], _WINDOW, until))
    return series.Intervals(min(intervals), max(intervals))


def reported_before(
    source: Prometheus, matchers: Sequence[str], spellings: Mapping[str, str], start: int
) -> set[str]:
    """Returns the nodes that reported in the 30 days before `start`.

    `spellings` maps a node's name in the series to its name in the inventory.
    """
    reported = set()
    names = sorted(spellings)
    for label, first in itertools.product(nodes.LABELS, range(0, len(names), _NAMES_IN_A_QUERY)):
        selectors = series.selectors(*matchers, _one_of(label, names[first : first + _NAMES_IN_A_QUERY]))
        samples = " or ".join(f"count_over_time({selector}[{_HISTORY}ms])" for selector in selectors)
        for found in source.query(f"count by ({label}) ({samples})", start - 1):
            reported.add(spellings[found["metric"][label]])
    return reported
