"""Finds the nodes that have booted outside any rollout or repair, and have not been examined since.

A node's health service notices only the parts that disappear while it runs. It does not report a GPU or a port
that was already gone at boot, and no gate has checked such a boot.
"""

from collections.abc import Iterable

from bootstrap.maintenance.core import rollout_rules
from bootstrap.model import Host
from bootstrap.repair.plan.triage import ClusterState


class Boots:
    def __init__(self) -> None:
        # Maps each host name to the latest boot id that its Node has shown.
        self._ids: dict[str, str] = {}
        # Maps the name of each host that needs an examination to the time since which it has been Ready, or to None
        # while it is NotReady. An examination without a verdict restarts that time.
        self._unexamined: dict[str, float | None] = {}

    def has_news(self, hosts: Iterable[Host], state: ClusterState) -> bool:
        return any(self._has_booted(host, state) for host in hosts)

    def observe(self, hosts: Iterable[Host], state: ClusterState) -> None:
        """Notes the nodes whose boot id has changed.

        If `has_news` is true, the caller must first reread the rollout records, or a run's own reboot could look
        unplanned.
        """
        for host in hosts:
            node = state.nodes.get(host.node_name)
            if not (node and node["boot_id"]):
                continue
            if self._has_booted(host, state):
                # A node that a rollout or repair has rebooted needs no examination, because that run's gate checks it.
                self._unexamined.pop(host.name, None)
                if not state.record(host):
                    self._unexamined[host.name] = None
            self._ids[host.name] = node["boot_id"]
            if host.name in self._unexamined:
                since = self._unexamined[host.name] or state.now
                self._unexamined[host.name] = since if rollout_rules.is_ready(host, node) else None

    def due(self, hosts: Iterable[Host], state: ClusterState) -> list[Host]:
        """Returns the hosts to examine after a boot. Cordoned hosts, and those that no repair may take, are left out.

        A host is due once it has been Ready for repair_dead_after, so that its drivers and links are up.
        """
        return [
            host
            for host in hosts
            if (since := self._unexamined.get(host.name))
            and state.now - since >= host.settings["repair_dead_after"]
            and not (state.record(host) or state.reason_to_leave(host))
            # Whoever cordoned and rebooted a node may still be working on its hardware.
            and not state.nodes[host.node_name]["cordoned"]
        ]

    def note_examined(self, host: Host, state: ClusterState, has_verdict: bool) -> None:
        """Marks the host as examined, unless the examination gave no verdict or the host booted again meanwhile."""
        since = self._unexamined.get(host.name)
        if not since or state.now - since < host.settings["repair_dead_after"]:
            return
        if has_verdict:
            del self._unexamined[host.name]
        else:
            self._unexamined[host.name] = state.now

    def _has_booted(self, host: Host, state: ClusterState) -> bool:
        node = state.nodes.get(host.node_name)
        return bool(node and node["boot_id"] and self._ids.get(host.name) not in (None, node["boot_id"]))
