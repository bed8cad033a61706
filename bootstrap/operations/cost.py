"""`cost`: reads the period from Prometheus piece by piece, and prices it."""

import collections
import contextlib
import json
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from bootstrap.adapters import prometheus
from bootstrap.adapters.prometheus import PARALLEL_QUERIES, Prometheus
from bootstrap.cost import prices, series
from bootstrap.cost.ledger import Ledger
from bootstrap.cost.period import Period, divide, iso
from bootstrap.cost.report import Report, report
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.model import Inventory
from bootstrap.operations.run import Run


@dataclass(frozen=True)
class Span:
    """In milliseconds."""

    start: int
    end: int
    step: int | None = None


def check_inventory(inventory: Inventory) -> None:
    """Most of what keeps a cluster from being built does not keep it from being priced."""
    ours = [p for p in inventory.blockers if p.found.startswith(("gpu_prices", "gpu_count", "cost_currency"))]
    if ours or not inventory.control_planes:
        raise Refused(*ours or inventory.blockers)
    prices.check(inventory.hosts.values())


def cluster_prometheus(run: Run) -> contextlib.AbstractContextManager[Prometheus]:
    run.phase("Reading the cluster's Prometheus")
    survey = run.look_at_control_planes()
    if not survey.serving:
        silent = [absence.problem for absence in survey.observation.absent.values()]
        next_step = "See `bootstrap status`, or name a Prometheus with --prometheus URL."
        raise Failed(*silent, Problem("No control plane serves the API.", next_step))
    return prometheus.in_cluster(run.fleet, survey.serving)


def cost(inventory: Inventory, source: Prometheus, span: Span) -> Report:
    gpus = source.label_values("UUID", list(series.SELECTORS), span.start, span.end)
    if not gpus:
        raise _no_data(source, span)
    interval = _sample_interval(source, span, gpus)
    period = divide(span.start, span.end, len(gpus), interval, span.step)
    ledger = Ledger()
    for stretches in _read(source, period, len(gpus), interval):
        ledger.add(stretches)
    if not ledger.accounts:
        raise _no_data(source, span)
    result = report(inventory, period, ledger)
    result.warnings.extend(f"Prometheus warns: {warning}" for warning in sorted(source.warnings))
    return result


def _no_data(source: Prometheus, span: Span) -> Failed:
    found = f"{source.name} has no DCGM_FI_DEV_GPU_UTIL from {iso(span.start)} to {iso(span.end)}."
    return Failed(Problem(found, "Check that it scrapes the DCGM exporter, and how long it keeps data."))


def _sample_interval(source: Prometheus, span: Span, gpus: list[str]) -> int:
    """The index also lists GPUs whose samples lie just outside the span."""
    for uuid in gpus:
        for selector in series.SELECTORS:
            samples = f"{selector[:-1]},UUID={json.dumps(uuid)}}}[{span.end - span.start}ms]"
            if raw := source.query(samples, span.end):
                return series.sample_interval(raw)
    raise _no_data(source, span)


def _read(source: Prometheus, period: Period, gpus: int, interval: int) -> Iterator[list[series.Stretch]]:
    def read(steps: range) -> list[series.Stretch]:
        times = period.reading(steps[0]), period.reading(steps[-1]), period.step
        return [
            stretch
            for selector, full_use in series.SELECTORS.items()
            for found in source.query_range(series.query(selector, period, gpus, interval), *times)
            for stretch in series.stretches(found, full_use, period)
        ]

    # Only a few answers are held at once, however long the period.
    asked: collections.deque[Future[list[series.Stretch]]] = collections.deque()
    with ThreadPoolExecutor(PARALLEL_QUERIES) as pool:
        for steps in period.queries(gpus, interval):
            asked.append(pool.submit(read, steps))
            if len(asked) == PARALLEL_QUERIES:
                yield asked.popleft().result()
        yield from (answer.result() for answer in asked)
