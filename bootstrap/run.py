"""`Run`: the inventory, connections, log and lock that every command uses to work on hosts."""

import contextlib
import itertools
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Protocol

from bootstrap.adapters import host_keys, private_folders, run_lock
from bootstrap.adapters.ansible import Ansible
from bootstrap.adapters.control_planes import PATIENCE_SECONDS, ControlPlanes
from bootstrap.adapters.fleet import Fleet, open_fleet
from bootstrap.adapters.journal import Journal
from bootstrap.errors import Failed, LockedOut, Problem, Refused, Stopped, name_hosts
from bootstrap.host import probe
from bootstrap.host.api import cluster_records
from bootstrap.model import Host, Inventory
from bootstrap.observation import Observation, UnreachableReason
from bootstrap.state import cluster_checks
from bootstrap.state.requests import probe_request
from bootstrap.state.survey import Survey
from bootstrap.waits import waiting

_INSTALLER_SECONDS = 1200


class Progress(Protocol):
    def phase(self, title: str) -> None: ...

    def step(self, host: str, stage: str, detail: str = "") -> None: ...

    def idle(self, host: str) -> None: ...

    def say(self, line: str) -> None: ...


class Run:
    def __init__(
        self, command: str, inventory: Inventory, fleet: Fleet, journal: Journal, progress: Progress
    ) -> None:
        self.command = command
        # A random id, which is stored as the holder of the rollout records and Leases that this run takes.
        self.id = secrets.token_hex(8)
        self.inventory = inventory
        self.fleet = fleet
        self.journal = journal
        self.progress = progress
        # Setting this event stops all work at once. It is set, for example, when the run loses its lock or Lease, and
        # by Ctrl-C. During a rollout, the first Ctrl-C sets only `winding_down`.
        self.stop = threading.Event()
        # Setting this event asks a rollout to finish the nodes that it has begun to change, and to start no others.
        self.winding_down = threading.Event()
        self.can_wind_down = False
        self.ansible = Ansible(fleet, journal, progress.step, self.stop, progress.idle)
        self._keys_tried: set[str] = set()

    def phase(self, title: str) -> None:
        self.journal.write("phase", title)
        self.journal.timings.begin(title)
        self.progress.phase(title)

    @contextlib.contextmanager
    def able_to_wind_down(self) -> Iterator[None]:
        """Inside this context, the first Ctrl-C sets `winding_down` and does not stop the run."""
        self.can_wind_down = True
        try:
            yield
        finally:
            self.can_wind_down = False

    def check_running(self) -> None:
        if self.stop.is_set():
            found = "This run could not renew its lock on most control planes, so it stopped."
            raise Stopped(Problem(found, "Check that the control planes answer, and run this again."))

    def open_api(self, hosts: Sequence[Host], patience: float = PATIENCE_SECONDS) -> ControlPlanes:
        """Returns the way to the API for a command that changes the cluster. The caller must close it.

        Once the run has stopped, a call that fails is not retried, because another run may by then hold the lock or
        Lease. The first attempt is still made, so that a run that stops can tidy up.
        """
        return ControlPlanes(self.fleet, hosts, patience, before_retry=self.check_running)

    def wait_until(
        self,
        condition: Callable[[], object],
        timeout: float,
        every: float = 0.5,
        *,
        what: str = "",
        hosts: Collection[str] = (),
        exact: bool = False,
    ) -> bool:
        """Polls `condition` until it is true. Returns False if the timeout passes first.

        `what` and `hosts` tell the operator what the run is waiting for; see `waits.Wait`. The timeout is multiplied by
        the timeout_factor setting unless `exact` is set. Set `exact` for a timeout that the operator chose.
        """
        deadline = time.monotonic() + timeout * (1 if exact else self.inventory.timeout_factor)
        with waiting(what, hosts):
            while not condition():
                self.check_running()
                if time.monotonic() > deadline:
                    return False
                self.stop.wait(every)
        return True

    def look(self, preflight: bool = False) -> Survey:
        self.phase(f"Looking at {len(self.inventory.hosts)} hosts")
        selected = self.inventory.selected
        observation = self.fleet.observe(
            self.inventory.hosts.values(),
            lambda host: probe_request(host, preflight and host.name in selected),
        )
        for name, absence in observation.absent.items():
            self.journal.write(name, absence.problem.detail)
        survey = Survey(self.inventory, observation)
        return self.look(preflight) if self._learn_reissued_keys(survey) else survey

    def look_again(self, earlier: Survey, hosts: Sequence[Host], preflight: bool = False) -> Survey:
        """Returns the survey with new probes of `hosts` and the control planes.

        Probing the whole fleet for each node would take time that grows with the square of the fleet's size.
        """
        checked = {host.name for host in hosts if preflight}
        looked_at = {host.name: host for host in (*hosts, *earlier.control_planes)}
        seen = self._observe_again(looked_at.values(), lambda host: probe_request(host, host.name in checked))
        return self._updated(earlier, looked_at, seen)

    def probe_again(self, earlier: Survey, hosts: Sequence[Host]) -> Survey:
        """Returns the survey with new probes of `hosts`. Its view of the cluster may be old, or missing."""
        seen = self.fleet.observe(hosts, probe_request)
        if any(absence.kind is UnreachableReason.KEY_CHANGED for absence in seen.absent.values()):
            # Only a control plane can tell whether a reimage gave the host that key.
            return self.look_again(earlier, hosts)
        return self._updated(earlier, {host.name for host in hosts}, seen)

    def _updated(self, earlier: Survey, looked_at: Collection[str], seen: Observation) -> Survey:
        old = earlier.observation
        probes = {name: probe for name, probe in old.probes.items() if name not in looked_at}
        absent = {name: absence for name, absence in old.absent.items() if name not in looked_at}
        return Survey(
            self.inventory,
            Observation({**probes, **seen.probes}, {**absent, **seen.absent}, seen.clock_offsets, seen.time),
        )

    def _observe_again(
        self, hosts: Collection[Host], request_for: Callable[[Host], probe.Request]
    ) -> Observation:
        """Probes the hosts, and probes them again if a reimage has given any of them a new host key.

        A bootstrap run on another machine may have reimaged a host since this run began, even more than once.
        """
        seen = self.fleet.observe(hosts, request_for)
        self._keys_tried -= {host.name for host in hosts}
        has_new_keys = self._learn_reissued_keys(Survey(self.inventory, seen))
        return self.fleet.observe(hosts, request_for) if has_new_keys else seen

    def look_at_control_planes(self) -> Survey:
        """Probes only the control planes, for callers that need the cluster's state and no probes of the workers.

        Refuses if the control planes belong to more than one cluster.
        """
        survey = Survey(self.inventory, self.fleet.observe(self.inventory.control_planes, probe_request))
        if problems := list(cluster_checks.one_cluster(survey)):
            raise Refused(*problems)
        return survey

    def _learn_reissued_keys(self, survey: Survey) -> bool:
        """Trusts the changed host keys that match the keys stored in the cluster. Returns whether there were any.

        `reimage` stores each host's new key in the cluster, so that a run from another machine can find the key.
        """
        absent = survey.observation.absent
        rekeyed = {
            name for name in absent if absent[name].kind is UnreachableReason.KEY_CHANGED
        } - self._keys_tried
        if not rekeyed or not survey.serving:
            return False
        self._keys_tried |= rekeyed
        keys = self.fleet.call(survey.serving[0], 60, cluster_records.load, cluster_records.HOST_KEYS)
        hosts = [host for host in map(self.inventory.hosts.__getitem__, rekeyed) if host.node_name in keys]
        shown = self.fleet.each(hosts, lambda h: host_keys.trust_if_shown(self.fleet, h, keys[h.node_name]))
        if trusted := [host.name for host in itertools.compress(hosts, shown)]:
            self.phase(f"Recording the host keys that a reimage gave {name_hosts(trusted)}")
        return bool(trusted)

    def look_when_free(self, preflight: bool, accept_host_keys: Sequence[str] = ()) -> Survey:
        """Probes the hosts once no other run holds the lock on them.

        Refuses if the run that holds the lock is alive. Waits for a killed run's lock to expire, and for any kubeadm or
        dpkg process that such a run left behind. Trusts the changed SSH keys of the hosts in `accept_host_keys`.
        """
        if unknown := [name for name in accept_host_keys if name not in self.inventory.hosts]:
            raise Refused(
                f"--accept-host-key names {', '.join(unknown)}, which is not a host of the cluster."
            )
        survey = self.look(preflight)
        absent = survey.observation.absent
        rekeyed = [
            name
            for name in accept_host_keys
            if name in absent and absent[name].kind is UnreachableReason.KEY_CHANGED
        ]
        locked = [host for host in survey.answered if survey.probe(host)["lock"]]
        if locked:
            self.phase("Checking whether the run that holds the lock is alive")
            self.fleet.each(locked, lambda host: run_lock.wait_for_expiry(self.fleet, host))
        for name in rekeyed:
            self.fleet.ssh.forget_key(self.inventory.hosts[name])
            self.journal.write(name, "its changed host key was accepted")
        # A running kubeadm is always waited for, but dpkg only if an earlier run left a lock. Otherwise that dpkg
        # belongs to someone else, and the roles wait for it when they need the package manager.
        busy = [
            h for h in survey.answered if any(locked or "kubeadm" in p for p in survey.probe(h)["installers"])
        ]
        if busy:
            self.phase("Waiting for what an earlier run left running")
            self.fleet.each(busy, self._wait_for_installers)
        return self.look(preflight) if locked or rekeyed or busy else survey

    def _wait_for_installers(self, host: Host) -> None:
        with contextlib.closing(self.fleet.connect(host)) as session:
            if not self.wait_until(
                lambda: not session.call(60, probe.installers),
                _INSTALLER_SECONDS,
                what="kubeadm or dpkg to end",
                hosts=[host.name],
            ):
                found = f"{', '.join(session.call(60, probe.installers))} has not ended."
                raise Refused(
                    Problem(found, "Wait for that process or stop it, and run this again.", (host.name,))
                )

    @contextlib.contextmanager
    def locked(self, survey: Survey, majority: bool = True) -> Iterator[run_lock.RunLock]:
        hosts = [host for host in survey.control_planes if host.name in survey.probes]
        needed = len(survey.control_planes if majority else hosts) // 2 + 1 if hosts else 0
        lock = run_lock.RunLock(self.fleet, hosts, needed, self.command, self.stop.set)
        previous = lock.acquire()
        try:
            if previous - {survey.probe(host)["last_run"] for host in hosts}:
                raise LockedOut(
                    "Another run changed the hosts after this one had looked at them. Run this again."
                )
            yield lock
            self.check_running()
        finally:
            lock.release()


@contextlib.contextmanager
def open_run(
    command: str, inventory: Inventory, forks: int | None, progress: Progress, verbose: bool
) -> Iterator[Run]:
    """Yields a run that has a log file of its own."""
    with (
        contextlib.closing(Journal(command, (), progress.say if verbose else None)) as journal,
        open_run_with(journal, command, inventory, forks, progress) as run,
    ):
        yield run


@contextlib.contextmanager
def open_run_with(
    journal: Journal, command: str, inventory: Inventory, forks: int | None, progress: Progress
) -> Iterator[Run]:
    """Yields a run that writes to `journal`, and leaves the journal open for later runs."""
    journal.keep_secret(inventory.secrets)
    with open_fleet(inventory.hosts.values(), forks) as fleet:
        # Remove the installer images that earlier runs left behind, since each image holds a host's private key.
        private_folders.sweep(*private_folders.installer_folders())
        run = Run(command, inventory, fleet, journal, progress)
        try:
            yield run
        except (Failed, Refused) as error:
            journal.write("error", str(error))
            error.mask(journal.scrub)
            raise error from None
        finally:
            run.stop.set()


def refuse_blockers(run: Run) -> None:
    if run.inventory.blockers:
        raise Refused(*run.inventory.blockers)
