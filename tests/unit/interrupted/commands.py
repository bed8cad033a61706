"""Runs the real commands on a mock cluster, each as a new process would.

    cluster = MockCluster()
    outcome = commands.remove(cluster, "w1", on={teardown.reset: lambda call: call.run.winding_down.set()})

`on` maps a host function or a role's name to a hook, which is called just before it. A hook can raise
HostError to make the call fail, or return the answer that the host is to give.
"""

import contextlib
import copy
import hashlib
import json
import pickle
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from bootstrap.adapters import run_lock
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.adapters.journal import Journal
from bootstrap.cluster import command as cluster_command
from bootstrap.cluster.plan.types import PlanOptions
from bootstrap.cluster.planning import plan_for
from bootstrap.host.api import cluster_records, node_records
from bootstrap.host.shell import HostError
from bootstrap.install import command as install_command
from bootstrap.install import guards as install_guards
from bootstrap.install import records as install_records
from bootstrap.install.plan.install_plan import InstallOptions
from bootstrap.maintenance import bmc_guard, driver, idle_marks, run_lease, step_runner
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.rollout_rules import Budgets
from bootstrap.model import Inventory
from bootstrap.os_install import attempt
from bootstrap.parking import command as parking_command
from bootstrap.parking import park_change, wake_change
from bootstrap.parking.scaler import Scaler
from bootstrap.recovery import backup_file, parked_nodes
from bootstrap.recovery import remove as remove_command
from bootstrap.recovery import restore as restore_command
from bootstrap.reimage import command as reimage_command
from bootstrap.reimage.plan.reimage_types import ReimageOptions
from bootstrap.repair import command as repair_command
from bootstrap.repair import reboot_command, restarts, vendor_folder
from bootstrap.repair import reinstall as repair_reinstall
from bootstrap.run import Run
from bootstrap.state.survey import UNVERIFIED
from bootstrap.status import command as status_command
from bootstrap.upgrade import command as upgrade_command
from bootstrap.upgrade.plan.options import UpgradeOptions
from bootstrap.watch import upkeep_jobs
from tests.unit.builders import CA
from tests.unit.interrupted.mock_clock import MockClock, MockEvent, MockThreadPool
from tests.unit.interrupted.mock_cluster import OWN_LABEL, OWN_TAINT, MockHost
from tests.unit.interrupted.mock_fleet import MockFleet
from tests.unit.interrupted.mock_installers import MockBmc, MockInstallMedia, MockSiteInstaller
from tests.unit.interrupted.mock_roles import MockAnsible
from tests.unit.recovery.backups import a_backup

_USE_TIME = [
    m for name, m in sys.modules.items() if name.startswith("bootstrap.") and vars(m).get("time") is time
]
_USE_BMCS = (
    attempt,
    bmc_guard,
    install_guards,
    restarts,
    vendor_folder,
    park_change,
    wake_change,
    parked_nodes,
)
_NO_FLAGS = DrainPolicy()
WAITS_FOR_JOBS = DrainPolicy(wait_for_jobs=86400)


class Call(NamedTuple):
    """What a hook is given."""

    host: MockHost
    run: Run
    clock: MockClock


class _Hooks:
    def __init__(self, hooks, clock):
        self._hooks, self._clock, self.run = hooks, clock, None

    def call(self, name, host):
        return self._hooks[name](Call(host, self.run, self._clock)) if name in self._hooks else None


class _PlainCalls(ControlPlanes):
    """Takes the place of HedgedCalls, whose threads would not take turns."""

    def call(self, seconds, function, *args):
        return super().call(function, *args)


def _mock_time(patch, clock):
    for module in _USE_TIME:
        patch.setattr(module, "time", clock)
    # The lock's threads wait in real time. For them time stands still, so the holder never loses the lock.
    frozen = SimpleNamespace(**vars(time) | {"monotonic": lambda: 1, "sleep": lambda _: clock.sleep(5)})
    patch.setattr(run_lock, "time", frozen)
    patch.setattr(run_lock, "RENEW_EVERY", 3600)
    patch.setattr(driver, "_TICK_SECONDS", 5)
    patch.setattr(step_runner, "threading", SimpleNamespace(Event=lambda: MockEvent(clock.let_steps_run)))
    patch.setattr(step_runner, "ThreadPoolExecutor", lambda size: MockThreadPool(clock))
    patch.setattr(step_runner, "wait", clock.wait_for_steps)


@contextlib.contextmanager
def _process(cluster, command, limit, on):
    clock = MockClock(cluster)
    hooks = _Hooks(on or {}, clock)
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("XDG_STATE_HOME", folder)
        _mock_time(patch, clock)
        patch.setattr(attempt, "SiteInstaller", partial(MockSiteInstaller, cluster, hooks))
        patch.setattr(run_lease, "HedgedCalls", _PlainCalls)
        patch.setattr(run_lease, "renewing", lambda *_: contextlib.nullcontext())
        for module in (install_command, reimage_command, repair_reinstall):
            patch.setattr(module, "InstallMedia", MockInstallMedia)
        for module in _USE_BMCS:
            patch.setattr(module, "open_bmc", partial(MockBmc, cluster, hooks))
        hosts = dict(cluster.site.hosts)
        inventory = Inventory(Path(folder, "inventory.ini"), hosts, frozenset(limit or hosts))
        progress = SimpleNamespace(**dict.fromkeys(("phase", "step", "idle", "say"), lambda *_: None))
        with contextlib.closing(Journal(command, ())) as journal:
            hooks.run = run = Run(
                command, inventory, MockFleet(cluster, Path(folder), hooks), journal, progress
            )
            run.stop, run.ansible = MockEvent(clock.sleep), MockAnsible(cluster, hooks)
            try:
                yield run
            finally:
                run.stop.set()
                clock.finish_steps()
                summaries = Path(folder).rglob(vendor_folder.SUMMARY)
                cluster.vendor_folders |= {str(path.parent): path.read_text() for path in summaries}
                assert cluster.violations == []


def _agree(shown):
    pass


def upgrade(cluster, *limit, policy=_NO_FLAGS, on=None, confirm=_agree, **options):
    with _process(cluster, "upgrade", limit, on) as run:
        return upgrade_command.upgrade(run, UpgradeOptions(**options), policy, confirm)


def upkeep(cluster, *limit):
    """Rolls out pending changes, as `watch` does in its maintenance window."""
    with _process(cluster, "upgrade", limit, None) as run:
        return upkeep_jobs.roll_out(run, run.look(), (), dry_run=False)


def reimage(cluster, *limit, policy=_NO_FLAGS, on=None, confirm=_agree, **options):
    with _process(cluster, "reimage", limit, on) as run:
        return reimage_command.reimage(run, ReimageOptions(**options), policy, confirm)


def install(cluster, *limit, on=None, confirm=_agree, **options):
    """The command's record files are replaced by `cluster.install_records`, which a kill point copies."""

    def save(host, record):
        with cluster.changing(f"saving the record of {host.name}"):
            cluster.install_records[host.name] = copy.deepcopy(record)

    def forget(host):
        with cluster.changing(f"deleting the record of {host.name}"):
            cluster.install_records.pop(host.name, None)

    with _process(cluster, "install", limit, on) as run, pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            install_records, "load", lambda host: copy.deepcopy(cluster.install_records.get(host.name))
        )
        patch.setattr(install_records, "save", save)
        patch.setattr(install_records, "forget", forget)
        return install_command.install(run, InstallOptions(**options), confirm)


def remove(cluster, *names, policy=_NO_FLAGS, on=None, confirm=_agree, erase_local_volumes=False):
    with _process(cluster, "remove", (), on) as run:
        return remove_command.remove(run, names, policy, (), erase_local_volumes, confirm)


def repair(cluster, *limit, policy=WAITS_FOR_JOBS, on=None, confirm=_agree, dry_run=False):
    with _process(cluster, "repair", limit, on) as run:
        return repair_command.repair(run, repair_command.RepairOptions(bool(limit), dry_run), policy, confirm)


def reset_breaker(cluster, dry_run=False):
    with _process(cluster, "repair", (), None) as run:
        return repair_command.reset_breaker(run, dry_run, _agree)


def reboot(cluster, *limit, policy=_NO_FLAGS, on=None, confirm=_agree, **budgets):
    with _process(cluster, "reboot", limit, on) as run:
        return reboot_command.reboot(run, Budgets(**budgets), policy, confirm)


def park(cluster, *limit, policy=_NO_FLAGS, on=None, confirm=_agree):
    with _process(cluster, "power", limit, on) as run:
        return parking_command.park(run, policy, confirm)


def unpark(cluster, *limit, on=None, confirm=_agree):
    with _process(cluster, "power", limit, on) as run:
        return parking_command.unpark(run, confirm)


def scale(cluster, seconds, on=None, dry_run=False):
    """Runs the scaler of `watch` for this long. Returns its events and the lines that it has logged."""
    events, lines, end = [], [], cluster.now + seconds
    with _process(cluster, "watch", (), on) as run:
        survey = run.look_at_control_planes()
        api = ControlPlanes(run.fleet, survey.serving)
        scaler = Scaler(run, survey, api, events.append, lines.append, dry_run)
        while cluster.now < end:
            if not scaler.tick():
                cluster.now += 1
    return events, lines


def build(cluster, options, on, limit=()):
    """Runs `cluster`."""
    with _process(cluster, "cluster", limit, on) as run:
        return cluster_command.cluster(run, options, list(cluster.hosts), _agree)


def plan_cluster(cluster):
    with _process(cluster, "cluster", (), None) as run:
        return plan_for(run, run.look(preflight=True), PlanOptions())


def status(cluster):
    with _process(cluster, "status", (), None) as run:
        return status_command.status(run)


def backup(cluster, folder):
    """Writes a real backup file, whose snapshot is the mock's data as JSON. The CA's text is its fingerprint."""
    described, data = a_backup(nodes=sorted(cluster.nodes)), json.dumps(cluster.data).encode()
    described["keys"]["ca.crt"] = CA
    path = folder / "cluster.backup"
    backup_file.write(path, described, [data, hashlib.sha256(data).digest()], None)
    return path


def restore(cluster, path, roll_back=False, on=None, confirm=_agree):
    cluster.may_lose_quorum = True
    with _process(cluster, "restore", (), on) as run, path.open("rb") as file:
        return restore_command.restore(run, backup_file.BackupFile(path, file, []), roll_back, (), confirm)


def _after_kill(state):
    killed = pickle.loads(state)
    # The mock does not renew the lock or the Lease, as the killed run would have done until its end.
    for lock in filter(None, (host.lock for host in killed.hosts.values())):
        lock["renewed_at"] = killed.now
    killed.leases = {
        holder: min(end, killed.now + run_lease.LIFETIME) for holder, end in killed.leases.items()
    }
    return killed


def killed_at(cluster, command, moment):
    """Returns the cluster that `command` leaves if it is killed at the first moment whose name starts with `moment`."""
    cluster.kill_points = []
    command(cluster)
    return _after_kill(next(state for name, state in cluster.kill_points if name.startswith(moment)))


def kill_everywhere(cluster, command, check):
    """Kills `command` before and after each of its changes, runs it again, and has `check` judge each result.

    One whole run supplies the states that the kills leave. The state after its last change is judged with no
    second run: the work is complete by then, and the same `reimage` or `restore` would mean a new one.
    """
    cluster.kill_points = []
    outcome = command(cluster)
    kill_points, cluster.kill_points = cluster.kill_points, None
    check(cluster, outcome)
    assert len(kill_points) > 5
    for moment, state in kill_points[:-1]:
        killed = _after_kill(state)
        try:
            check(killed, command(killed))
        except Exception as error:
            error.add_note(f"The first run was killed {moment}.")
            raise


def assert_in_order(cluster, nodes=None, cordoned=(), dead=()):
    """These Nodes, or all, serve with the operator's own marks, and no run has left anything behind."""
    nodes = set(nodes or cluster.hosts)
    assert set(cluster.nodes) == nodes
    assert {name for name, node in cluster.nodes.items() if node["cordoned"]} == set(cordoned)
    for name in nodes - set(dead):
        node, host = cluster.nodes[name], cluster.hosts[name]
        assert node["ready"] and OWN_LABEL.items() <= node["labels"].items(), name
        assert OWN_TAINT in node["taints"] and UNVERIFIED not in node["taints"], name
        assert idle_marks.TAINT not in node["taints"], name
        assert host.membership["joined"] and host.membership["ca"] == CA, name
        assert not host.membership["restoring"] and not host.staged_snapshot, name
    members = sorted((each["name"], each["voting"] and each["healthy"]) for each in cluster.etcd_members())
    assert members == sorted((name, True) for name in nodes - set(dead) if name.startswith("cp"))
    assert not cluster.data["rollout"] and not cluster.data[node_records.FORMER_NODE]
    assert not cluster.data["config_maps"].get(cluster_records.PROGRESS)
    assert not cluster.data["tokens"]


def errors(outcome):
    return {name: host.error for name, host in outcome.hosts.items() if host.error}


def fail(call):
    """A hook that makes the call fail."""
    raise HostError("It broke.")


def only_on(name, hook):
    """Limits a hook to one host."""
    return lambda call: hook(call) if call.host.name == name else None
