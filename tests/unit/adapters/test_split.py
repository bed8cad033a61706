from hypothesis import given, settings
from hypothesis import strategies as st

from bootstrap.adapters.ansible import split


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(1, 3000), st.integers(1, 500), st.integers(1, 64))
def test_each_host_is_played_once_and_each_fork_is_used(count, forks, cpus):
    hosts, shares = list(range(count)), split(count, forks, cpus)

    assert [host for share, _ in shares for host in hosts[share]] == hosts
    assert all(hosts[share] and its_forks for share, its_forks in shares)
    assert sum(its_forks for _, its_forks in shares) == min(count, forks, 8 * cpus)
    assert len(shares) <= cpus


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(8, 3000), st.integers(8, 500), st.integers(1, 64))
def test_no_process_is_so_short_of_forks_that_a_few_hung_hosts_stop_it(count, forks, cpus):
    assert min(its_forks for _, its_forks in split(count, forks, cpus)) >= 8


def test_a_fleet_uses_every_core_and_a_few_hosts_one():
    assert len(split(1000, 256, 32)) == 32
    assert split(5, 50, 32) == [(slice(0, 5), 5)]
