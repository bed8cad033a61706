"""The pure parts of `cost`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bootstrap.cli.output.cost import _cell
from bootstrap.cost.accounting import gaps, series
from bootstrap.cost.accounting.advice import Adviser
from bootstrap.cost.accounting.ledger import Account, Ledger
from bootstrap.cost.accounting.nodes import Nodes
from bootstrap.cost.accounting.period import HOUR, MINUTE, Period, divide
from bootstrap.cost.accounting.prices import price_of
from bootstrap.cost.accounting.report import report
from bootstrap.errors import Refused
from tests.unit.builders import Site

MONTH = 720 * HOUR


def stretch(uuid, slices, team, first, use):
    holder = (team, "pod", "") if team else None
    return series.Stretch(uuid, "w1", "NVIDIA H100", str(slices), slices, holder, first, use)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(
        st.builds(
            stretch,
            st.sampled_from("ab"),
            st.sampled_from([0, 1, 3, 7]),
            st.sampled_from(["", "x", "y"]),
            st.integers(0, 6),
            st.lists(st.sampled_from([0, 0.5, 1]), min_size=1, max_size=4),
        ),
        max_size=8,
    )
)
def test_a_gpu_is_booked_once_whatever_series_tell_of_it(stretches):
    once, twice = Ledger(), Ledger()
    once.add(stretches)
    twice.add(stretches * 2)
    present = {(s.uuid, step) for s in stretches for step in range(s.first, s.end)}
    assert sum(booked.time for booked in once.accounts.values()) == pytest.approx(len(present))
    assert all(booked.used <= booked.time + 1e-9 for booked in once.accounts.values())
    assert once.accounts == twice.accounts


def test_a_value_that_is_no_share_is_a_gap():
    period = Period(0, 6 * MINUTE, MINUTE, 6)
    values = [
        [period.reading(n) / 1000, v] for n, v in enumerate(["50", "NaN", "101", "0", "2147483632", "-1"])
    ]
    found = series.stretches(
        {"metric": {"UUID": "a"}, "values": values}, 100, period, Nodes([]), series.Exporters()
    )
    assert [(s.first, s.use) for s in found] == [(0, [0.5]), (2, [1, 0])]


def test_a_worker_that_never_reported_is_named_even_without_gpu_count():
    site = Site(1, 5, gpu_prices={"H100": 1})
    site.set("w3", gpu_count=8)
    site.set("w4", gpus_ignored=True)
    site.replace("w5", pools=("cpu",))
    ledger = Ledger()
    ledger.add([stretch("a", 0, "x", 0, [1])])

    found = report(site.survey().inventory, Period(0, HOUR, HOUR, 1), ledger)

    assert [warning.partition(" ever")[0] for warning in found.warnings] == ["No GPU of w2"]
    assert [gap.node for gap in found.gaps] == ["w3"]


def test_a_node_is_due_until_the_end_only_while_it_is_in_the_inventory():
    arrivals = {"stays": {0: 1, 10: -1}, "left": {0: 8, 4: -8}, "died": {2: 8, 6: -8}}
    found, missing = gaps.find(
        Period(0, 10 * HOUR, HOUR, 10), arrivals, {"stays": 0, "died": 0}, set(arrivals)
    )
    assert ([(gap.node, gap.start[11:13], gap.end[11:13]) for gap in found], missing) == (
        [("died", "06", "10")],
        32,
    )


@pytest.mark.parametrize(("gpus", "minutes"), [(8, 1), (64, 2), (1000, 30), (8000, 60)])
def test_queries_cover_the_month_within_the_limits_of_prometheus(gpus, minutes):
    period = divide(0, MONTH, gpus, 30_000)
    queries = list(period.queries(gpus, 30_000))
    assert period.step == minutes * MINUTE
    assert [step for steps in queries for step in steps] == list(range(period.steps))
    assert all(len(steps) < 11_000 and len(steps) * minutes * 2 * gpus < 5_000_000 for steps in queries)


def test_too_fine_a_step_is_refused():
    with pytest.raises(Refused, match="longer --step"):
        divide(0, MONTH, 8000, 30_000, MINUTE)


@pytest.mark.parametrize(
    ("model", "price"),
    [
        ("NVIDIA A100-SXM4-40GB", 1),
        ("NVIDIA-A100-SXM4-80GB", 2),
        ("NVIDIA A100 80GB PCIe", None),
        ("NVIDIA A10", None),
        ("NVIDIA L40S", None),
        ("NVIDIA L4", 0),
    ],
)
def test_the_name_with_the_most_whole_words_gives_the_price(model, price):
    assert price_of(model, {"a100": 1, "A100 80GB": "2", "A100-PCIe": 3, "L4": 0}) == price


def test_advice_comes_dearest_first_and_spares_what_is_busy_or_shared():
    adviser = Adviser("EUR")
    for pool, model, team, shared, used in [
        ("dev", "NVIDIA L4", "a", False, 20),
        ("lab", "NVIDIA H100", "b", False, 5),
        ("busy", "NVIDIA H100", "a", False, 90),
        ("sliced", "NVIDIA H100", "a", True, 20),
        ("spare", "NVIDIA H100", "", False, 0),
    ]:
        adviser.add(Account("w1", model, team, shared), pool, 100, used, 2)
    assert adviser.advice() == [
        "Pool spare had no pod on 100% of its GPU-hours (200 EUR idle). "
        "Fill it with gpu-low-priority jobs, or shrink it.",
        "Pool lab would gain from sharing: pods held a whole NVIDIA H100 and used 5% of it (190 EUR idle). "
        "Try MIG or time-slicing.",
        "Team b held 100 GPU-hours and used 5% of them (190 EUR idle). Look for forgotten notebooks and stalled jobs.",
        "Pool dev would gain from sharing: pods held a whole NVIDIA L4 and used 20% of it (160 EUR idle). "
        "Try time-slicing.",
    ]


def test_names_stay_text_in_a_spreadsheet():
    for name in ("=A1", "+1", "-1", "@a", " =A1", "007", "1e5", "3-4", "(12)", "mar-1", "SEPT2", "true"):
        assert _cell(name) == f"'{name}"
    for name in ("gpu01", "NVIDIA L4", "(unallocated)", "marketing"):
        assert _cell(name) == name


@pytest.mark.parametrize(
    ("reported", "node"),
    [
        ("G1", "g1"),
        ("g1.site.test", "g1"),
        ("g2", "g2.site.test"),
        ("g2.elsewhere.test", "g2.elsewhere.test"),
        ("g3", "g3"),
    ],
)
def test_a_reported_name_is_a_node_s_only_if_it_can_be_no_other_s(reported, node):
    assert Nodes(["g1", "g2.site.test", "g3.a.test", "g3.b.test"]).name(reported) == node
