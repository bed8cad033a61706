"""The rules that Calico and Cilium share."""

from collections.abc import Iterator

from bootstrap.addons.facts import Facts
from bootstrap.errors import Problem


def host_mtu(facts: Facts) -> int:
    """Returns the smallest MTU of the interfaces that hold the nodes' addresses.

    An unreachable host may have the smallest MTU, so the remembered MTU also counts while any host's MTU is unknown.
    """
    known = [host.mtu for host in facts.hosts if host.mtu]
    if len(known) < len(facts.hosts) and "mtu" in facts.remembered:
        known.append(facts.remembered["mtu"])
    return min(known)


def takes_default(facts: Facts, name: str) -> bool:
    """Whether the pod network gets the feature `name`, which is on by default.

    A network that was installed before that default existed stays without the feature, because turning the feature on
    would restart the network's pods.
    """
    return bool(facts.remembered.get(name, not facts.remembered))


def problems(facts: Facts) -> Iterator[Problem]:
    running = facts.remembered.get("mtu", 0)
    for host in facts.hosts:
        if not host.is_member and 0 < host.mtu < running:
            found = f"Its MTU is {host.mtu}, and the pod network sends packets of {running} bytes."
            yield Problem(
                found, f"Set the MTU of the interface with {host.address} to {running}.", (host.name,)
            )


def warnings(facts: Facts) -> Iterator[str]:
    least = host_mtu(facts)
    smallest = tuple(host.name for host in facts.hosts if host.mtu == least)
    if smallest and any(host.mtu > least for host in facts.hosts):
        yield str(Problem(f"Its MTU is {least}, which limits the pod network on all hosts.", hosts=smallest))
