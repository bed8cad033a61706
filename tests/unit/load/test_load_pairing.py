"""Tests the pairs that `measure` chooses and the verdicts on them, with a mock fabric in place of perftest."""

import random
from types import SimpleNamespace

import pytest

from bootstrap.load import pairs, tools
from bootstrap.load.checks import record as names
from bootstrap.load.checks.pairing import next_round
from tests.unit.load.outputs import NDR, files, statuses, write_bw


def play(monkeypatch, count, slow, traits=NDR):
    def fabric(one, other):
        return 0, write_bw(200 if slow & {one.address, other.address} else 390)

    monkeypatch.setitem(pairs._CHECKS, names.BANDWIDTH, (None, fabric))
    run = SimpleNamespace(progress=SimpleNamespace(step=lambda *words: None, idle=len))
    benches = [
        SimpleNamespace(host=SimpleNamespace(name=f"h{n}"), settings={}, records=[], run=run)
        for n in range(count)
    ]
    group = pairs._Group(
        names.BANDWIDTH, [pairs.End(each, each.host.name, {}, traits, "mlx5_0") for each in benches]
    )
    rounds = 0
    while chosen := group.next_round():
        rounds += 1
        assert len({host for pair in chosen for host in pair}) == 2 * len(chosen)
        for pair in chosen:
            group.test(pair)
    return rounds, statuses({bench.host.name: files(*bench.records) for bench in benches})


@pytest.mark.parametrize("traits", [NDR, {**NDR, "rate": 0}], ids=["threshold", "peers alone"])
def test_one_slow_end_is_named_wherever_it_is(monkeypatch, traits):
    dice = random.Random(6)
    cases = [(count, slow) for count in range(3, 9) for slow in range(count)]
    for count, slow in [*cases, (101, 100), (1000, dice.randrange(1000))]:
        rounds, found = play(monkeypatch, count, {f"h{slow}"}, traits)

        assert len(found) == count
        assert {host: status for host, status in found.items() if status != "pass"} == {f"h{slow}": "fail"}
        assert rounds <= 4


def test_several_slow_ends_are_named(monkeypatch):
    dice = random.Random(7)
    for _ in range(20):
        count = dice.randrange(10, 40)
        slow = {f"h{n}" for n in dice.sample(range(count), count // 5)}

        _, found = play(monkeypatch, count, slow)

        assert {host for host, status in found.items() if status != "pass"} == slow


def test_a_healthy_fleet_takes_one_round_and_a_hopeless_one_few(monkeypatch):
    assert play(monkeypatch, 40, set())[0] == 1
    rounds, found = play(monkeypatch, 41, {f"h{n}" for n in range(41)})
    assert (rounds <= 5, set(found.values())) == (True, {"fail"})


def test_whatever_the_results_rounds_are_matchings_and_come_to_an_end():
    dice = random.Random(8)
    for _ in range(200):
        hosts, results, luck = [f"h{n}" for n in range(dice.randrange(2, 30))], {}, dice.random()
        while chosen := next_round(hosts, results):
            assert len({host for pair in chosen for host in pair}) == 2 * len(chosen)
            assert not [pair for pair in chosen if pair in results or pair[::-1] in results]
            results |= {pair: dice.random() < luck for pair in chosen}
        assert {host for pair in results for host in pair} == set(hosts)
        assert len(results) <= 4 * len(hosts)


@pytest.mark.parametrize(
    ("written", "full"),
    [
        ("busybox", "docker.io/library/busybox:latest"),
        ("pytorch/pytorch:2", "docker.io/pytorch/pytorch:2"),
        ("mirror:5000/fio", "mirror:5000/fio:latest"),
        ("example.test/fio@sha256:ab", "example.test/fio@sha256:ab"),
    ],
)
def test_images_are_named_as_the_kubelet_would(written, full):
    assert tools.full_name(written) == full
