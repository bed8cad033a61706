"""Inventories and probes for tests of the pure layers.

site = Site().built()
site.probes["w1"]["gpu_processes"] = ["train (pid 7)"]
site.lose("cp1")
plan = site.plan()
"""

import dataclasses
import json
from pathlib import Path

import pytest

from bootstrap.adapters import role_sources
from bootstrap.cluster.plan import role_work
from bootstrap.cluster.plan.planner import make_plan
from bootstrap.cluster.plan.types import PlanOptions
from bootstrap.errors import Problem, Refused
from bootstrap.inventory import settings
from bootstrap.inventory.host_settings import OverDefaults
from bootstrap.model import Connection, Host, Inventory
from bootstrap.observation import Absence, Observation, RoleEffect, UnreachableReason
from bootstrap.state import node_marks
from bootstrap.state.requests import data_folders
from bootstrap.state.survey import Survey

CA = "a" * 64
VERSION = "1.34.3"
VIP = "192.0.2.10"
HARMLESS = RoleEffect(changes=("Write a file",))
RESTARTS = RoleEffect(changes=("Run it",), disturbs=("restarts it",))


def make_host(name, address="192.0.2.11", **overrides):
    """A control plane if its name starts with cp, else a worker."""
    defaults = {key: setting.default for key, setting in settings.catalog().items()}
    given = {"kubernetes_version": VERSION, "api_vip": VIP, "cni": "bridge", **overrides}
    values = OverDefaults(defaults | given, given)
    control_plane = name.startswith("cp")
    return Host(name, name, control_plane, not control_plane, Connection(address), values)


def bare_probe(host):
    """Of a fresh host that passes preflight."""
    address = host.connection.address
    return {
        "machine": {
            "os": "debian", "os_version": "13", "codename": "trixie", "arch": "amd64", "kernel": "6.12.0",
            "systemd": True, "cgroup_version": 2, "cpus": 8, "memory_mb": 16000,
            "free_mb": {"/var/lib/containerd": 100000},
            "machine_id": f"id-{host.name}", "product_uuid": f"uuid-{host.name}", "boot_id": "boot",
        },
        "network": {
            "addresses": [{"interface": "eth0", "address": address, "prefix": 24, "mtu": 1500}],
            "default_address": address, "nameservers": ["192.0.2.1"], "routes": [],
        },
        "membership": {
            "ca": "", "joined": False, "control_plane": False, "unfinished": "", "record": None,
            "node_name": "", "folders_in_use": {}, "leftovers": [], "cni_configs": [], "encrypts_secrets": False,
            "certificates_expire": None, "restoring": None,
        },
        "fitness": {
            "listeners": {"22": "sshd"}, "foreign_balancers": [], "runs_our_keepalived": False,
            "firewall": "", "unreachable": {}, "vip_holder": "",
        },
        "receipts": {}, "installers": [], "gpu_processes": [], "lock": None, "last_run": "",
        "cluster": None, "cluster_error": "", "etcd_voters": [], "gpu": None, "gpu_pods": [], "containerd_packages": {},
        "kubelet_flags": "", "amd_gpus": [], "device_users": [], "passthrough": None,
        "rdma": {
            "adapters": [], "ports": [], "ofed": False, "peermem": False, "memlock": None,
            "lifelines": {"interfaces": {}, "networks": {}},
        },
    }  # fmt: skip


def ready_node(host):
    labels, taints = node_marks.wanted_labels(host), node_marks.wanted_taints(host)
    edit, _ = node_marks.node_edit(labels, taints, None)
    return {
        "ready": True, "reason": "", "reporting": True, "cordoned": False, "boot_id": "boot", "gpus": 0,
        "version": host.settings["kubernetes_version"], "address": host.connection.address, "system_uuid": "",
        "labels": labels, "taints": taints, "annotations": edit["annotations"], "amd_gpus": 0,
    }  # fmt: skip


class Site:
    """Bare hosts cp1… and w1…, with what probing them would find. Tests edit `probes` and `view` directly."""

    def __init__(self, control_planes=3, workers=2, **settings):
        self.hosts, self.probes, self.absent, self.clock_offsets = {}, {}, {}, {}
        self.view = None
        self._settings = settings
        for kind, count in (("cp", control_planes), ("w", workers)):
            for number in range(1, count + 1):
                self.add(f"{kind}{number}")

    def add(self, name, **settings):
        self.hosts[name] = make_host(name, f"192.0.2.{11 + len(self.hosts)}", **self._settings | settings)
        self.probes[name] = bare_probe(self.hosts[name])

    def set(self, *names, **settings):
        """Edits the inventory, for the named hosts or all."""
        self._settings |= {} if names else settings
        for name in names or self.hosts:
            self.replace(name, settings={**self.hosts[name].settings, **settings})

    def replace(self, name, **fields):
        self.hosts[name] = dataclasses.replace(self.hosts[name], **fields)

    def built(self):
        """As `cluster` leaves the hosts."""
        survey = self.survey()
        configuration = {
            "kubernetesVersion": f"v{survey.running_version}",
            "controlPlaneEndpoint": survey.api_address,
            "networking": {f"{kind}Subnet": survey.settings[f"{kind}_subnet"] for kind in ("pod", "service")},
        }
        self.view = {
            "nodes": {host.node_name: ready_node(host) for host in self.hosts.values()},
            "etcd": [
                {"id": str(n), "name": h.name, "address": survey.address(h), "voting": True, "healthy": True}
                for n, h in enumerate(survey.control_planes, 161)
            ],
            "configuration": json.dumps(configuration),
            "leftover_tokens": 0,
            "rollout": {},
            "former_nodes": {},
            "adopted": {},
            "own_settings": None,
            "pod_faults": {},
            "addons": {"installed": {}, "releases": {}, "other_daemon_sets": {}, "has_bridge": False},
            "has_nvidia_runtime_class": True,
        }
        for name, its in self.plan_from(survey).hosts.items():
            host, probe = its.host, self.probes[name]
            probe["membership"].update(
                ca=CA,
                joined=True,
                control_plane=host.control_plane,
                encrypts_secrets=host.control_plane,
                node_name=host.node_name,
                record={"name": host.node_name, "address": host.connection.address, **data_folders(host)},
            )
            probe["receipts"] = {
                role: {**stamp, "drift": [], "stopped": []}
                for role, stamp in its.variables["bootstrap_receipts"].items()
            }
            self.view["nodes"][host.node_name].update(
                labels=its.node_edit["labels"],
                taints=list(its.node_edit["add_taints"]),
                annotations=its.node_edit["annotations"],
            )
            probe.update(fitness=None, cluster=self.view if host.control_plane else None)
        return self

    def lose(self, name, kind=UnreachableReason.DOWN):
        del self.probes[name]
        self.absent[name] = Absence(kind, Problem(f"It is {kind.name}.", "Look at it.", (name,)))
        self._leave(name)

    def wipe(self, name):
        self.probes[name] = bare_probe(self.hosts[name])
        self._leave(name)

    def _leave(self, name):
        if not self.view or name not in self.view["nodes"]:
            return
        self.view["nodes"][name].update(ready=False, reporting=False)
        members = self.view["etcd"]
        for member in members:
            member["healthy"] &= member["name"] != name
        if sum(member["healthy"] for member in members) <= len(members) // 2:
            self.stop_api()

    def stop_api(self):
        for probe in self.probes.values():
            if probe["cluster"]:
                probe["etcd_voters"] = [member["address"] for member in self.view["etcd"] if member["voting"]]
                probe.update(cluster=None, cluster_error="its API server is not ready (etcd)")

    def survey(self, limit=None):
        inventory = Inventory(Path("inventory.ini"), dict(self.hosts), frozenset(limit or self.hosts))
        return Survey(inventory, Observation(self.probes, self.absent, self.clock_offsets))

    def plan(self, limit=None, **options):
        return self.plan_from(self.survey(limit), **options)

    def plan_from(self, survey, rehearsal=None, **options):
        """`rehearsal` is what check mode reports of every role."""
        rehearsals = {name: dict.fromkeys(role_work.ROLES, rehearsal) for name in self.hosts if rehearsal}
        return make_plan(survey, role_sources.catalog(), PlanOptions(**options), rehearsals)

    def refusal(self, limit=None, **options):
        with pytest.raises(Refused) as refused:
            self.plan(limit, **options)
        return str(refused.value)


def busy(plan):
    """The hosts on which the plan changes, holds back or rehearses anything."""
    return {name for name, its in plan.hosts.items() if its.changes or its.pending or its.to_rehearse}
