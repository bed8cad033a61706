"""A small cluster goes through the simulation in benchmarks/when_idle.py."""

import pytest

from benchmarks.when_idle import WAYS, Scenario, simulate
from benchmarks.when_idle_cluster import Cluster
from benchmarks.when_idle_jobs import SEREN, Band, JobMix

SMALL = Scenario(nodes=40)


def test_between_jobs_loses_little_more_than_the_outages_where_the_usual_wait_loses_much():
    idle = simulate(SMALL, WAYS["--when-idle, then waits for every job"])
    usual = simulate(SMALL, WAYS["usual order, waits for every job"])
    assert (idle.jobs_killed, idle.nodes_left) == (usual.jobs_killed, usual.nodes_left) == (0, 0)
    assert 1 <= idle.times_least <= 1.5 < usual.times_least


def test_draining_one_rack_at_a_time_keeps_the_loss_low():
    """The simulation itself asserts that the drained nodes share a rack."""
    cost = simulate(Scenario(nodes=40, racks=4), WAYS["--when-idle, then waits for every job"])
    assert (cost.jobs_killed, cost.nodes_left) == (0, 0) and cost.times_least <= 1.5


def test_batches_lose_exactly_the_outages_and_kill_jobs():
    cost = simulate(SMALL, WAYS["cordon and drain in batches"])
    assert cost.times_least == pytest.approx(1) and cost.jobs_killed > 0 and cost.nodes_left == 0


def test_only_the_unused_gpus_of_a_cordoned_node_count_as_lost():
    cluster = Cluster(1, JobMix([Band(1, 10**9, 10**9, 1)]), demand=3 / 8, seed=1)
    (node,) = cluster.nodes.values()
    for is_cordoned, until in ((False, 50), (True, 150), (False, 200)):
        cluster.set_cordon(node, is_cordoned)
        cluster.clock.run_until(until)
    assert cluster.lost == 5 * 100


def test_the_seren_mix_has_the_published_figures_of_its_trace():
    def mean(figure):
        return sum(band.weight * figure(band) for band in SEREN.bands) / sum(b.weight for b in SEREN.bands)

    def share_under_122_seconds(band):
        return min(1, max(0, (122 - band.shortest) / (band.longest - band.shortest)))

    figures = (lambda b: b.gpus, lambda b: b.mean, lambda b: b.gpus * b.mean, share_under_122_seconds)
    assert list(map(mean, figures)) == pytest.approx([5.68, 1414, 32405, 0.5], rel=0.01)
