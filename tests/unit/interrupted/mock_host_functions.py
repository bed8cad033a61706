"""What the functions of `bootstrap.host` that work on the host itself do to a mock host."""

import base64
import hashlib

from bootstrap.host import download, evidence, files, lock, probe, repair_copy, rollback_point, site_gate
from bootstrap.host.api import kube
from bootstrap.host.bundle import bundle_copy, bundle_setup
from bootstrap.host.gpu import device_users, gpu_identities, gpu_pods, gpu_reset, gpu_state
from bootstrap.host.kubernetes import (
    control_plane_pods,
    etcd_image,
    images,
    pod_sandbox,
    restoration,
    teardown,
)
from bootstrap.host.os import (
    activity,
    bug_report,
    disk_layout,
    dmi,
    host_key,
    install_facts,
    installed_os,
    reboot,
    units,
)
from bootstrap.host.shell import HostError
from tests.unit.builders import bare_probe
from tests.unit.interrupted import mock_api, mock_roles
from tests.unit.reimage import servers


def _probe(cluster, host, request):
    is_joined = host.membership["joined"]
    is_control_plane = is_joined and host.membership["control_plane"]
    serves = is_control_plane and cluster.serves_api(host)
    receipts = {
        role: {"digest": receipt["digest"], "inputs": receipt["inputs"], "drift": [], "stopped": []}
        for role, receipt in host.receipts.items()
    }
    if "containerd" in receipts:
        is_bad = host.setting("containerd", "containerd_version") in cluster.bad_containerd.get(host.name, ())
        receipts["containerd"]["stopped"] = ["containerd.service"] if is_bad else []
    voters = [member["address"] for member in cluster.members if member["voting"]]
    return {
        **host.probe,
        "receipts": receipts,
        "gpu": host.gpus and host.gpus.probe("nvidia_driver" in receipts),
        "fitness": bare_probe(host.inventory_host)["fitness"] if request["urls"] and not is_joined else None,
        "lock": _read_lock(cluster, host),
        "last_run": host.last_run,
        "cluster": mock_api.view(cluster) if serves else None,
        "cluster_error": "its API server is not ready" if is_control_plane and not serves else "",
        "etcd_voters": voters if is_control_plane and not serves else [],
    }


def _read_lock(cluster, host):
    return host.lock and {**host.lock, "seconds_left": host.lock["renewed_at"] + 20 - cluster.now}


def _take_lock(cluster, host, owner, description, lifetime, command):
    holder = _read_lock(cluster, host)
    if holder and holder["owner"] != owner and holder["seconds_left"] > 0:
        return holder
    host.lock = {"owner": owner, "description": description, "command": command, "renewed_at": cluster.now}
    return None


def _release_lock(cluster, host, owner):
    if host.lock and host.lock["owner"] == owner:
        host.lock, host.last_run = None, owner


def _is_api_ready(cluster, host, address=""):
    ip = address.partition(":")[0] or host.address
    behind = [each for each in cluster.hosts.values() if each.address == ip] or cluster.hosts.values()
    return any(map(cluster.serves_api, behind))


def _installed_os(cluster, host):
    return {
        "machine_id": host.probe["machine"]["machine_id"],
        "age_seconds": 0 if host.installs else 10**7,
        "product_uuid": host.uuid,
        "has_receipts": bool(host.receipts),
        "is_live": False,
        "is_booting": cluster.now < host.down_until + 5,
    }


def _places(cluster, host, paths):
    """/data set is on disks of its own."""
    return {
        path: {"disks": ["/dev/sdb"], "on_root": False}
        if path.startswith("/data set")
        else {"disks": ["/dev/sda"], "on_root": True}
        for path in paths
    }


def _leave_cluster(cluster, host):
    cluster.disturb(host, "reset")
    host.resets += host.membership["joined"]
    with cluster.changing(f"the start of the reset of {host.name}"):
        host.membership.update(joined=False, unfinished="reset", record=None)
        host.runs_kubelet, host.runs_api, host.etcd_id = False, False, None
    host.membership.update(ca="", unfinished="", control_plane=False, node_name="", encrypts_secrets=False)
    for role in teardown.CLUSTER_ROLES:
        host.receipts.pop(role, None)


def _reset(cluster, host, folders):
    _forget_restore(cluster, host)
    _leave_cluster(cluster, host)


def _control_unit(cluster, host, verb, unit):
    mock_roles.register(cluster, host)
    if unit in ("kubelet.service", "nvidia-persistenced.service"):
        host.undergo("restart")


def _gpu_users(cluster, host):
    pods = cluster.pods_on(host.name)
    return [{"process": "python", "pod": each["uid"]} for each in pods if each["gpus"] or each["daemon_set"]]


def _pods_on_gpus(cluster, host, buses):
    return [each["uid"] for each in cluster.pods_on(host.name) if each.get("bus") in buses]


def _gpu_identities(cluster, host):
    serials = host.gpus.serials if host.gpus else {}
    return {bus: {"serial": serial, "uuid": serial, "model": "H100"} for bus, serial in serials.items()}


def _reset_gpus(cluster, host, buses):
    if _gpu_users(cluster, host):
        raise HostError("The GPUs are in use.")
    cluster.disturb(host, "given a GPU reset")
    host.undergo("reset")


def _reboot(cluster, host, boot_id):
    if host.probe["machine"]["boot_id"] == boot_id:
        cluster.disturb(host, "rebooted")
        cluster.boot(host, "reboot")


def _power_off(cluster, host):
    cluster.disturb(host, "shut down")
    host.is_off, host.down_until = True, float("inf")


def _save_repairs(cluster, host, record):
    host.repair_copy = record


def _no_bug_report(cluster, host):
    raise HostError("nvidia-bug-report.sh is not installed.")


def _step_down(cluster, host):
    host.runs_api = False


def _prepare_key(cluster, host):
    host.next_key = f"ssh-ed25519 own-{host.name}-{len(cluster.changes)}"
    return host.next_key


def _activate_key(cluster, host):
    host.key, host.next_key, host.has_image_key = host.next_key, None, False


def _save_rollback_point(cluster, host):
    host.rollback_point = dict(host.receipts)


def _receive(cluster, host, offset, chunk):
    host.staged_keys = None
    host.staged_snapshot = (host.staged_snapshot if offset else b"") + base64.b64decode(chunk)


def _stage(cluster, host, sha256, keys, revision, etcd_data_dir):
    if hashlib.sha256(host.staged_snapshot).hexdigest() != sha256:
        raise HostError("The snapshot differs from the one that was sent.")
    host.staged_keys = keys


def _unstage(cluster, host):
    host.staged_snapshot, host.staged_keys = b"", None


def _begin_restore(cluster, host, backup_id):
    host.membership["restoring"] = {"backup": backup_id, "seeded": False}


def _forget_restore(cluster, host):
    _unstage(cluster, host)
    host.membership["restoring"] = None


def _clear(cluster, host, folders):
    has_own_data = bool(host.etcd_id) and host.membership["unfinished"] not in ("init", "join")
    host.saved_etcd_folders += has_own_data
    _leave_cluster(cluster, host)
    return "/var/backups/bootstrap/before-restore" if has_own_data else ""


def _renew_certificates(cluster, host):
    host.membership["certificates_expire"] = cluster.now + 365 * 86400
    mock_roles.restart(cluster, host)


def _switch_bundle_on(cluster, host, setup, index, stamp):
    host.receipts[bundle_setup.RECEIPT] = {"digest": stamp, "inputs": {}}


# Each mock takes the cluster and the host, and then the arguments of the real function.
READS = {
    probe.probe: _probe,
    probe.clock: lambda cluster, host: cluster.now,
    activity.snapshot: lambda cluster, host: "",
    kube.is_ready: _is_api_ready,
    rollback_point.load: lambda cluster, host: host.rollback_point,
    repair_copy.load: lambda cluster, host: host.repair_copy,
    evidence.collect: lambda cluster, host, ports: host.gpus.evidence(host.name) if host.gpus else {},
    gpu_identities.known: _gpu_identities,
    gpu_state.users_by_pod: _gpu_users,
    device_users.by_pod: lambda cluster, host: host.probe["device_users"],
    gpu_pods.on_gpus: _pods_on_gpus,
    gpu_pods.running: lambda cluster, host: [
        each["uid"] for each in cluster.pods_on(host.name) if each["gpus"]
    ],
    reboot.current: lambda cluster, host: {"id": host.probe["machine"]["boot_id"], "is_complete": True},
    bug_report.create: _no_bug_report,
    files.read: lambda cluster, host, path: "",
    site_gate.objection: lambda cluster, host, command, name, timeout: "",
    pod_sandbox.image: lambda cluster, host: "pause",
    pod_sandbox.dns_fault: lambda cluster, host, uid: "",
    installed_os.describe: _installed_os,
    host_key.from_image: lambda cluster, host: host.key if host.has_image_key else "",
    install_facts.describe: lambda cluster, host, *left_out: servers.facts(),
    disk_layout.describe: lambda cluster, host: servers.facts()["disks"],
    disk_layout.places: _places,
    dmi.identity: lambda cluster, host: {"uuid": host.uuid, "serials": []},
    download.unreachable: lambda cluster, host, url, proxy: "",
    etcd_image.containerd_answers: lambda cluster, host: True,
    etcd_image.objection: lambda cluster, host, documents: "",
    images.pull: lambda cluster, host, documents: [],
    bundle_copy.lacking: lambda cluster, host, digests: [],
    bundle_copy.free_bytes: lambda cluster, host: 1 << 40,
    teardown.flush: lambda cluster, host: None,
    # The lock needs no kill points of its own: every other kill point leaves it held.
    lock.read: _read_lock,
    lock.take: _take_lock,
    lock.last_owner: lambda cluster, host: host.last_run,
    lock.release: _release_lock,
}
WRITES = {
    bundle_setup.begin_copy: lambda cluster, host: None,
    bundle_setup.switch_on: _switch_bundle_on,
    rollback_point.save: _save_rollback_point,
    control_plane_pods.renew_certificates: _renew_certificates,
    units.control: _control_unit,
    gpu_reset.reset: _reset_gpus,
    reboot.request: _reboot,
    reboot.power_off: _power_off,
    repair_copy.save: _save_repairs,
    teardown.step_down: _step_down,
    teardown.reset: _reset,
    teardown.forget_restore: _forget_restore,
    host_key.prepare: _prepare_key,
    host_key.activate: _activate_key,
    restoration.receive: _receive,
    restoration.stage: _stage,
    restoration.unstage: _unstage,
    restoration.begin: _begin_restore,
    restoration.clear: _clear,
}
