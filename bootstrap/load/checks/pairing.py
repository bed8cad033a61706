"""Who is tested with whom. In a round each host has at most one partner, so its pairs can run at once."""

from collections.abc import Mapping, Sequence

Pair = tuple[str, str]
MOST_PARTNERS = 3


def next_round(hosts: Sequence[str], results: Mapping[Pair, bool]) -> list[Pair]:
    """`results` says of each pair so far whether it did well. Empty once more rounds would tell nothing.

    One good result clears both ends. A host without one is settled by doing badly with a cleared partner, and
    with one more: the first may have been cleared only afterwards, or the path between the two may be at fault.
    """
    partners: dict[str, set[str]] = {host: set() for host in hosts}
    for one, other in results:
        partners[one].add(other)
        partners[other].add(one)
    cleared = {host for pair, is_good in results.items() if is_good for host in pair}
    if len(hosts) == 3 and 0 < len(results) < 3:
        # Two of three pairs can share a slow end, and would then look normal.
        return [(a, b) for a in hosts for b in hosts if a < b and b not in partners[a]][:1]
    open_cases = [
        host
        for host in hosts
        if host not in cleared
        and len(partners[host] & cleared) < 2
        and len(partners[host]) < MOST_PARTNERS + bool(cleared)
    ]
    # Cleared hosts first. They wait in line, the least used ahead.
    free = dict.fromkeys(sorted((host for host in hosts if host in cleared), key=lambda h: len(partners[h])))
    waiting = dict.fromkeys(sorted(open_cases, key=lambda host: len(partners[host])))
    pairs = []
    while waiting:
        del waiting[host := next(iter(waiting))]
        for line in (free, waiting):
            if (partner := next((each for each in line if each not in partners[host]), None)) is not None:
                del line[partner]
                pairs.append((host, partner))
                break
    return pairs
