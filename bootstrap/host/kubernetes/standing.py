"""What keeps a playbook, which has no planner, from acting on this host."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .membership import Membership

_BRIDGE = "10-bootstrap-bridge.conflist"


def obstacles(
    member: Membership, address: str, control_plane: bool, cni: str, gpu_processes: Sequence[str]
) -> Iterator[str]:
    record = member["record"]
    if member["restoring"]:
        yield "A restore was begun. Finish it with `bootstrap restore`."
    if member["leftovers"]:
        yield f"Another cluster left {', '.join(member['leftovers'])}. Reset it if that may be erased."
    if control_plane and member["unfinished"] == "join":
        yield "Its join was cut short, and etcd may need it for quorum. Finish with `bootstrap cluster`."
    if member["joined"] and not record:
        yield "Its cluster was built by other means. Take it over with `bootstrap cluster --adopt`."
    if record and record["address"] != address:
        yield f"It joined as {record['address']}, not {address}. Set ip={record['address']} for it."
    if member["joined"] and member["control_plane"] != control_plane:
        yield "A node cannot change between worker and control plane. Correct its group."
    if cni == "bridge" and (others := [name for name in member["cni_configs"] if name != _BRIDGE]):
        yield f"It has another pod network ({', '.join(others)}). Set cni=none."
    if gpu_processes and not member["joined"]:
        yield f"Joining would disturb its GPU work ({', '.join(gpu_processes[:3])}). Leave it out with --limit."
