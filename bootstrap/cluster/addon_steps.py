"""Where the add-ons come into `cluster`: the pod network before nodes are verified, and the rest after."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bootstrap.adapters import role_sources
from bootstrap.addons import sharing
from bootstrap.addons.installer import Installer, Started, describe
from bootstrap.addons.plan import addon_facts, addon_nodes, addon_plan
from bootstrap.addons.plan.addon_plan import AddonPlan
from bootstrap.cluster.apply import ClusterApply
from bootstrap.cluster.plan.role_work import HELM
from bootstrap.host.addons.addon_pods import Lack
from bootstrap.host.api import cluster_view
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.state import node_marks
from bootstrap.state.requests import probe_request
from bootstrap.state.survey import Survey

# With any of these, where the plugin runs and what it offers is the site's own business.
_PLACING_VALUES = {
    "affinity",
    "config",
    "daemonsets",
    "devicePlugin",
    "migStrategy",
    "nodeSelector",
    "tolerations",
}
# For a plugin that is up to register, and its kubelet to report.
_ADVERTISE_SECONDS = 120
# For a kubelet that has just joined to say what it lacks.
_REGISTER_SECONDS = 30


def start_pod_network(state: ClusterApply) -> None:
    steps = _AddonSteps(state)
    for name, fault in steps.pod_network([each.host for each in state.to_verify() if each.admit]).items():
        state.fail(state.plan.hosts[name].host, fault)
    state.pod_network_failed = steps.pod_network_failed
    state.addon_installer = steps.installer


def install_addons(state: ClusterApply) -> None:
    steps = _AddonSteps(state)
    steps.finish([each.host for each in state.to_verify() if each.changes], state.fresh_probes)
    state.pod_network_failed = steps.pod_network_failed


def _helm_hosts(state: ClusterApply) -> list[Host]:
    """The control planes that can run Helm."""
    survey, going = state.survey, state.going()
    up = [*survey.serving, *(each.host for each in going)]
    had = {host.name for host in up if HELM in survey.probe(host)["receipts"]}
    usable = (had | {each.host.name for each in going if HELM in each.roles}) - state.helm_errors.keys()
    return [host for host in survey.control_planes if host.name in usable]


class _AddonSteps:
    def __init__(self, state: ClusterApply) -> None:
        self._run, self._api, self._survey = state.run, state.api, state.survey
        self._plans = dict(state.plan.addons)
        self._warnings = state.outcome.warnings
        # The installer remembers the pod network that the earlier phase has started.
        self.installer = state.addon_installer or Installer(
            state.run, state.api, _helm_hosts(state), state.outcome
        )
        self.installer.gpu_lacks = self._gpu_lacks
        self._changed: Sequence[Host] = ()
        self._plugin_up_since: float | None = None

    def pod_network(self, entering: Sequence[Host]) -> dict[str, str]:
        """Installs it, and waits for these hosts' nodes. By host, why the pod network leaves it not Ready."""
        its = next((its for its in self._plans.values() if its.addon.pod_network), None)
        if not its or not (its.changes or (entering and its.record)):
            return {}
        name, waiting = its.addon.name, {host.node_name: host.name for host in entering}
        self._run.phase(f"Starting the pod network, {name}")
        is_unchanged = its.record and not its.changes
        started = Started(its, its.record) if its.record and is_unchanged else self.installer.start(its)
        faults: dict[str, str] = {}
        # By pod, why one of those nodes' own pods will not start.
        failed_pods: dict[str, Lack] = {}

        def hopeless(asked: Started, explain: bool) -> list[Lack]:
            # Most pods have nowhere to run until a node has been verified.
            return [
                lack
                for lack in (self.installer.readiness(asked, explain)["lacks"] if waiting else ())
                if (lack["final"] or explain) and lack["reason"] != "Unschedulable"
            ]

        def is_decided(explain: bool = False) -> bool:
            assert started
            nodes = self._api.call(cluster_view.nodes)
            is_early = (
                time.monotonic() - started.since < _REGISTER_SECONDS * self._run.inventory.timeout_factor
            )
            for node_name in list(waiting):
                node = nodes.get(node_name)
                # What else keeps a node down is found when it is verified.
                awaits_network = is_early or (node and "NetworkReady=false" in node["reason"])
                if (node and node["ready"]) or not awaits_network:
                    del waiting[node_name]
            # Asked first, so that a node's own pod which fails between the two looks is not taken for shared.
            anywhere = [] if is_unchanged else hopeless(started, explain)
            # A node's own pod fails that node alone. What the nodes share, such as the operator, fails all.
            for lack in hopeless(replace(started, only=list(waiting)), explain):
                if (node_name := lack["node"]) in waiting:
                    faults[waiting.pop(node_name)] = describe(self._run, name, lack)
                    failed_pods[lack["what"]] = lack
            for lack in anywhere:
                if lack["what"] not in failed_pods:
                    self.installer.give_up(started, lack)
                    return True
            return not waiting

        if started and not self._run.wait_until(
            is_decided, its.addon.timeout, 1, what=f"{name} to start", hosts=waiting.values()
        ):
            is_decided(explain=True)
        if started and failed_pods and not is_unchanged and not self.pod_network_failed:
            self.installer.give_up(started, next(iter(failed_pods.values())))
        if self.pod_network_failed:
            faults |= dict.fromkeys(
                waiting.values(), f"It is not Ready, since the pod network {name} failed."
            )
        return faults

    @property
    def pod_network_failed(self) -> bool:
        return any(its.addon.pod_network and self.installer.result(n).error for n, its in self._plans.items())

    def finish(self, changed: Sequence[Host], fresh: Mapping[str, Probe]) -> None:
        self._changed = changed
        with_disks = [host for host in changed if host.settings["ceph_disks"]]
        fresh = {**fresh, **self._run.fleet.observe(with_disks, probe_request).probes}
        if fresh and self._plans:
            self._plan_again(fresh)
        if any(its.changes for its in self._plans.values()):
            self._run.phase("Installing the add-ons")
        self.installer.converge(self._plans, [host.node_name for host in changed])

    def _plan_again(self, fresh: Mapping[str, Probe]) -> None:
        """A host shows its RDMA ports only once it has their driver, and its checked disks by a receipt."""
        before = self._survey
        probes = dict(before.probes)
        for name, probe in fresh.items():
            probes[name] = {
                **probes[name],
                "gpu": probe["gpu"],
                "rdma": probe["rdma"],
                "receipts": probe["receipts"],
            }
        self._survey = Survey(before.inventory, replace(before.observation, probes=probes))
        again, _ = addon_plan.make(self._survey, addon_facts.facts(self._survey, role_sources.catalog()), ())
        for name, its in self._plans.items():
            if its.rendered and not its.addon.pod_network and name in again:
                self._plans[name] = again[name]

    def _gpu_lacks(self, its: AddonPlan) -> list[Lack]:
        survey = self._survey
        if _PLACING_VALUES & set(survey.settings["addon_values"].get(its.addon.name) or ()):
            return []
        self._plugin_up_since = self._plugin_up_since or time.monotonic()
        waited = time.monotonic() - self._plugin_up_since
        nodes = self._api.call(cluster_view.nodes)
        lacks: list[Lack] = []
        for host in survey.answered if its.changes else self._changed:
            node, probe = nodes.get(host.node_name), survey.probe(host)
            if not (node and node["ready"] and host.worker and probe["gpu"]) or host.settings["gpus_ignored"]:
                continue
            tolerated = (*node_marks.wanted_taints(host), "nvidia.com/gpu", "node.kubernetes.io/")
            if not all(taint.startswith(tolerated) for taint in node["taints"]):
                continue
            wanted = addon_nodes.advertised_gpus(probe, node["labels"].get(sharing.LABEL))
            if node["gpus"] == wanted or (wanted is None and node["gpus"]):
                continue
            lack: Lack = {
                "what": f"Node {host.node_name}",
                "node": "",
                "reason": f"it advertises {node['gpus']} GPUs" + (f", not {wanted}" if wanted else ""),
                "detail": f"Read the log of its plugin's pod, in the namespace {its.addon.namespace}.",
                "final": wanted is not None
                and waited > _ADVERTISE_SECONDS * self._run.inventory.timeout_factor,
            }
            # A node that has some, and that this run has not touched, more likely has a GPU that is unwell.
            if lack["final"] and node["gpus"] and host not in self._changed:
                if (warning := describe(self._run, its.addon.name, lack)) not in self._warnings:
                    self._warnings.append(warning)
            else:
                lacks.append(lack)
        return lacks
