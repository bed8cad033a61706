"""What every command that reaches hosts works with."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from bootstrap.adapters import host_keys, private_folders, run_lock
from bootstrap.adapters.ansible import Ansible
from bootstrap.adapters.fleet import Fleet, open_fleet
from bootstrap.adapters.journal import Journal
from bootstrap.errors import Exit, Failed, Problem, Refused, name_hosts
from bootstrap.host import cluster_records, probe
from bootstrap.model import Host, Inventory
from bootstrap.observation import RoleEffect, Silence
from bootstrap.plan import cluster_checks
from bootstrap.plan.requests import probe_request
from bootstrap.plan.survey import Survey
from bootstrap.waits import waiting

_INSTALLER_SECONDS = 1200


class Progress(Protocol):
    def phase(self, title: str) -> None: ...

    def step(self, host: str, stage: str, detail: str = "") -> None: ...

    def idle(self, host: str) -> None: ...

    def say(self, line: str) -> None: ...


@dataclass
class HostOutcome:
    changes: list[str] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    error: str | None = None
    set_aside: bool = False
    # What rolling the change out does to the node and its work.
    disturbs: list[str] = field(default_factory=list)
    # The address that a new node gets in the cluster, which need not be the one that SSH uses.
    address: str = ""

    @property
    def result(self) -> Literal["set_aside", "failed", "changed", "pending", "unchanged"]:
        if self.error:
            return "set_aside" if self.set_aside else "failed"
        return "changed" if self.changes else "pending" if self.pending else "unchanged"

    def record(self, effects: Mapping[str, RoleEffect]) -> None:
        for role, effect in effects.items():
            self.changes += [f"{role}: {change}" for change in effect.changes]
            if effect.error:
                self.error = f"{role}: {effect.error}"


@dataclass
class Outcome:
    hosts: dict[str, HostOutcome]
    warnings: list[str] = field(default_factory=list)
    # A failure that is no one host's.
    error: str | None = None
    interrupted: bool = False
    # Each fares as a host does.
    addons: dict[str, HostOutcome] = field(default_factory=dict)
    # The command that does what is pending.
    pending_for: str = "upgrade"

    def follow_with(self, later: "Outcome") -> None:
        """Takes in a later pass over some of the hosts."""
        for mine, theirs in ((self.hosts, later.hosts), (self.addons, later.addons)):
            for name, result in theirs.items():
                result.changes[:0] = mine[name].changes if name in mine else []
                mine[name] = result
        self.warnings += [warning for warning in later.warnings if warning not in self.warnings]
        self.error = later.error or self.error

    @property
    def exit_code(self) -> Exit:
        if self.interrupted:
            return Exit.INTERRUPTED
        results = {each.result for each in (*self.hosts.values(), *self.addons.values())}
        if self.error or "failed" in results:
            return Exit.FAILED
        return Exit.SET_ASIDE if "set_aside" in results else Exit.DONE


class Run:
    def __init__(
        self, command: str, inventory: Inventory, fleet: Fleet, journal: Journal, progress: Progress
    ) -> None:
        self.command = command
        self.inventory = inventory
        self.fleet = fleet
        self.journal = journal
        self.progress = progress
        # Set by Ctrl-C or by losing the lock.
        self.stop = threading.Event()
        self.ansible = Ansible(fleet, journal, progress.step, self.stop, progress.idle)
        self._keys_tried: set[str] = set()

    def phase(self, title: str) -> None:
        self.journal.write("phase", title)
        self.journal.timings.begin(title)
        self.progress.phase(title)

    def check_running(self) -> None:
        if self.stop.is_set():
            found = "This run could not renew its lock on most control planes, so it stopped."
            raise Failed(Problem(found, "Check that they answer, and run it again."))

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
        """`what` and `hosts` are what the operator is told meanwhile, as in `waits.Wait`.

        timeout_factor multiplies the timeout unless it is `exact`, as one that the operator chose is.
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

    def look_at_control_planes(self) -> Survey:
        """For commands that only read from the cluster. Refuses if there are two."""
        survey = Survey(self.inventory, self.fleet.observe(self.inventory.control_planes, probe_request))
        if problems := list(cluster_checks.one_cluster(survey)):
            raise Refused(*problems)
        return survey

    def _learn_reissued_keys(self, survey: Survey) -> bool:
        """A reimage from another machine has left the hosts' new keys in the cluster."""
        absent = survey.observation.absent
        rekeyed = {name for name in absent if absent[name].kind is Silence.KEY_CHANGED} - self._keys_tried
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
        """Refuses while another run is at work, and waits for what a killed one left running."""
        if unknown := [name for name in accept_host_keys if name not in self.inventory.hosts]:
            raise Refused(
                f"--accept-host-key names {', '.join(unknown)}, which is not a host of the cluster."
            )
        survey = self.look(preflight)
        absent = survey.observation.absent
        rekeyed = [
            name for name in accept_host_keys if name in absent and absent[name].kind is Silence.KEY_CHANGED
        ]
        locked = [host for host in survey.answered if survey.probe(host)["lock"]]
        if locked:
            self.phase("Checking whether the run that holds the lock is alive")
            self.fleet.each(locked, lambda host: run_lock.wait_for_expiry(self.fleet, host))
        for name in rekeyed:
            self.fleet.ssh.forget_key(self.inventory.hosts[name])
            self.journal.write(name, "its changed host key was accepted")
        # dpkg outside a takeover is somebody else's, and the roles wait for it only where they need it.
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
                raise Refused(Problem(found, "Let it finish or end it, and run this again.", (host.name,)))

    @contextlib.contextmanager
    def locked(self, survey: Survey, majority: bool = True) -> Iterator[run_lock.RunLock]:
        hosts = [host for host in survey.control_planes if host.name in survey.probes]
        needed = len(survey.control_planes if majority else hosts) // 2 + 1 if hosts else 0
        lock = run_lock.RunLock(self.fleet, hosts, needed, self.command, self.stop.set)
        previous = lock.acquire()
        try:
            if previous - {survey.probe(host)["last_run"] for host in hosts}:
                raise Refused(
                    "Another run changed the hosts after this one had looked at them. Run this again."
                )
            yield lock
            self.check_running()
        finally:
            lock.release()


@contextlib.contextmanager
def open_run(
    command: str, inventory: Inventory, forks: int, progress: Progress, verbose: bool
) -> Iterator[Run]:
    with (
        contextlib.closing(Journal(command, inventory.secrets, progress.say if verbose else None)) as journal,
        open_fleet(inventory.hosts.values(), forks) as fleet,
    ):
        # An installer image holds a host's private key.
        private_folders.sweep(*private_folders.installer_folders())
        run = Run(command, inventory, fleet, journal, progress)
        try:
            yield run
        except (Failed, Refused) as error:
            journal.write("error", str(error))
            scrubbed = (
                Problem(journal.scrub(p.found), journal.scrub(p.next_step), p.hosts) for p in error.problems
            )
            raise (Refused if isinstance(error, Refused) else Failed)(*scrubbed) from None
        finally:
            run.stop.set()
