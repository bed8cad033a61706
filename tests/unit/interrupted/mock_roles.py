"""What the roles do to the mock cluster. Joins and restarts take several changes, so a kill can fall between them."""

import json
import time

from bootstrap.host.shell import HostError
from bootstrap.observation import RoleEffect
from bootstrap.state.requests import data_folders
from bootstrap.state.survey import UNVERIFIED
from tests.unit.builders import RESTARTS, ready_node

RESTART_SECONDS = 30
_DISTURBING_ROLES = ("containerd", "kubernetes_packages", "control_plane")


class StillAtWork(Exception):
    """Raised by a role's hook. The other hosts of the play go on, and the hook is then called again."""


class InEarlyTask(StillAtWork):
    """Like `StillAtWork`, but Ansible has reported a task that starts no program on the host."""


class MockAnsible:
    def __init__(self, cluster, hooks):
        self._cluster, self._hooks = cluster, hooks

    def play(
        self,
        playbook,
        work,
        check_mode=False,
        on_done=lambda *_: None,
        is_cancelled=lambda: False,
        on_news=lambda: None,
    ):
        effects, unfinished = {}, list(work)
        while unfinished:
            host, variables = unfinished.pop(0)
            try:
                effects[host.name] = dict(
                    self._run_roles(self._cluster.hosts[host.name], variables, check_mode)
                )
            except StillAtWork as pause:
                if isinstance(pause, InEarlyTask):
                    on_news()
                if is_cancelled():
                    break
                unfinished.append((host, variables))
                time.sleep(0.001)
            else:
                on_news()
                on_done(host.name, effects[host.name])
        return effects

    def _run_roles(self, host, variables, check_mode):
        cluster, variables = self._cluster, json.loads(json.dumps(variables))
        for role in variables["bootstrap_roles"]:
            try:
                if check_mode:
                    yield role, RESTARTS if _would_restart(host, role, variables) else RoleEffect()
                    continue
                self._hooks.call(role, host)
                if not cluster.is_up(host):
                    raise HostError("It does not answer.")
                # require_packages.yml only checks or downloads packages.
                if role != "packages":
                    _run_role(cluster, host, role, variables)
                yield role, RoleEffect(changes=("Run it",))
            except HostError as error:
                yield role, RoleEffect(error=str(error), lost_connection=not cluster.is_up(host))
                return


def _would_restart(host, role, variables):
    if role not in _DISTURBING_ROLES or role not in host.receipts or not host.membership["joined"]:
        return False
    return host.receipts[role]["inputs"] != variables["bootstrap_receipts"][role]["inputs"]


def _run_role(cluster, host, role, variables):
    if role in ("control_plane", "node_join") and not host.membership["joined"]:
        (_init if variables.get("bootstrap_init") else _join)(cluster, host, variables)
    elif _would_restart(host, role, variables):
        restart(cluster, host)
    with cluster.changing(f"the role {role} on {host.name}"):
        if role == "kubernetes_upgrade":
            cluster.disturb(host, "upgraded")
            if host.membership["control_plane"]:
                cluster.data["configuration"]["kubernetesVersion"] = f"v{variables['kubernetes_version']}"
            return
        if role == "kubernetes_packages":
            host.kubelet_version = variables["kubernetes_version"]
        host.receipts[role] = variables["bootstrap_receipts"][role]


def restart(cluster, host):
    """Every restart is modelled as a reboot, which is the worst case."""
    cluster.disturb(host, "restarted")
    with cluster.changing(f"the start of a reboot of {host.name}"):
        host.restarts += 1
        host.down_until = cluster.now + RESTART_SECONDS
        host.probe["machine"]["boot_id"] = f"boot-{host.restarts}"
    cluster.now = max(cluster.now, host.down_until)


def register(cluster, host):
    """A kubelet that finds its Node keeps that Node as it is."""
    labels = {"kubernetes.io/hostname": host.name}
    if host.inventory_host.control_plane:
        labels["node-role.kubernetes.io/control-plane"] = ""
    fresh = {**ready_node(host.inventory_host), "labels": labels, "annotations": {}, "taints": [UNVERIFIED]}
    cluster.nodes.setdefault(host.name, fresh)
    host.runs_kubelet = True


def _begin(host, action, ca):
    """kubeadm_node first erases what an unfinished attempt has left."""
    host.runs_kubelet, host.runs_api, host.etcd_id = False, False, None
    host.membership.update(unfinished=action, ca=ca)


def _finish(cluster, host):
    is_control_plane = host.inventory_host.control_plane
    with cluster.changing(f"the start of the kubelet on {host.name}"):
        register(cluster, host)
        host.runs_api = is_control_plane
        host.membership.update(control_plane=is_control_plane, encrypts_secrets=is_control_plane)
        for member in cluster.members:
            member["voting"] |= member["id"] == host.etcd_id
    with cluster.changing(f"the end of kubeadm on {host.name}"):
        record = {"name": host.name, "address": host.address, **data_folders(host.inventory_host)}
        host.membership.update(joined=True, unfinished="", node_name=host.name, record=record)


def _join(cluster, host, variables):
    if not cluster.data["tokens"]:
        raise HostError("The join token has been revoked.")
    if host.name in cluster.nodes and cluster.nodes[host.name]["ready"]:
        raise HostError("A Node with this name is Ready already.")
    is_control_plane = host.inventory_host.control_plane
    if is_control_plane and not all(each["healthy"] and each["voting"] for each in cluster.etcd_members()):
        raise HostError("etcd takes no new member while another one is down or still learning.")
    with cluster.changing(f"the start of kubeadm join on {host.name}"):
        _begin(host, "join", variables["bootstrap_credentials"]["files"]["ca.crt"])
        host.membership["restoring"] = None
        if is_control_plane:
            cluster.add_member(host, voting=False)
    _finish(cluster, host)


def _init(cluster, host, variables):
    restoring = host.membership["restoring"]
    if not (restoring and host.staged_keys):
        cluster.violations.append(f"{host.name} ran kubeadm init without a backup")
        raise HostError("It would have made a new CA.")
    with cluster.changing(f"the seeding of {host.name}"):
        _begin(host, "init", host.staged_keys["ca.crt"])
        if running := [each.name for each in cluster.hosts.values() if each.etcd_id and cluster.is_up(each)]:
            cluster.violations.append(f"the old etcd still ran on {running} beside the restored one")
        cluster.data, cluster.members = json.loads(host.staged_snapshot[:-32]), []
        # The restored API takes every Node's old status for fresh.
        for node in cluster.nodes.values():
            node["heartbeat"] = cluster.now
        cluster.add_member(host, voting=True)
        host.staged_snapshot, host.staged_keys, restoring["seeded"] = b"", None, True
    _finish(cluster, host)
