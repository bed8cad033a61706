"""What the `lab` commands do."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bootstrap.errors import Problem, Refused, name_hosts
from bootstrap.lab import (
    container,
    equipment,
    identity,
    inventory,
    network,
    podman,
    qemu,
    requirements,
    services,
    steps,
    vm,
)
from bootstrap.lab.artifacts import Artifacts, prepare
from bootstrap.lab.artifacts.cache import Progress
from bootstrap.lab.artifacts.versions import DEBIAN, SYSTEMS
from bootstrap.lab.bmc import service as bmc_service
from bootstrap.lab.layout import CONTROL_PLANE, WORKERS, Host, Kind, Lab
from bootstrap.lab.machine import Machines, machines_for
from bootstrap.lab.standins.faults import POWER_CYCLE, REIMAGE
from bootstrap.lab.standins.hardware import Hardware
from bootstrap.lab.system import locked, write_atomically

DEFAULT_COUNTS = {CONTROL_PLANE: 3, WORKERS: 2}


@dataclass(frozen=True)
class Order:
    """The options of `lab up`. Apart from the two counts and `bmc`, they apply only to new hosts."""

    control_plane: int | None
    workers: int | None
    # Only workers get this hardware.
    hardware: Hardware
    system: str | None
    pods: bool
    vms: bool
    bmc: bool = False
    # New hosts get no OS, and stay off.
    blank: bool = False


def up(lab: Lab, order: Order, progress: Progress) -> None:
    """Creates, grows or fixes the lab. A host that was switched off on purpose stays off."""
    vms = order.vms or lab.has_vms
    _require(vms)
    has_bmcs = order.bmc or lab.bmc_state.exists()
    if has_bmcs and (reason := requirements.missing_package("sushy_tools")):
        raise Refused(reason)
    lab.refuse_unquotable_directory()
    wanted = _wanted(lab, CONTROL_PLANE, order.control_plane) + _wanted(lab, WORKERS, order.workers)
    if not vms and (reason := requirements.missing_room(len(wanted))):
        raise Refused(reason)
    _refuse_to_overwrite(lab)
    _refuse_mismatch(lab, order)
    _refuse_unusable(order.hardware, wanted)
    suite = _suite(order.system, wanted)
    suites = {host.suite for host in wanted if host.state.exists() and not host.is_blank}
    if not order.blank and not all(host.state.exists() for host in wanted):
        suites.add(suite)
    machines = machines_for(vms)
    with ThreadPoolExecutor() as pool:
        building = {name: pool.submit(machines.image, name, progress) for name in suites}
        artifacts = prepare(progress)
    images = {name: image.result() for name, image in building.items()}

    _make_directories(lab)
    with locked(lab.state):
        if vms:
            lab.use_vms()
        network.reserve_subnet(lab)
        for host in wanted:
            if not host.state.exists():
                equipment.fit(host, order.hardware if host.kind == WORKERS else Hardware())
                host.use_suite(suite)
                if not order.pods:
                    host.forbid_pods()
                if order.blank:
                    host.leave_blank()
        identity.write_login_key(lab)
        identity.write_ssh_config(lab)
        _start_network(lab, artifacts)
        if vms and not order.blank:
            speed = (
                "KVM" if qemu.has_kvm() else "emulation, since this machine has no usable KVM: expect minutes"
            )
            progress(f"Booting {name_hosts([host.name for host in wanted])} with {speed}.")

        def bring_up(host: Host) -> None:
            with locked(host.state):
                if host.is_blank:
                    vm.create_blank_disks(host)
                if not machines.is_installed(host):
                    machines.install(host, images[host.suite])
                elif machines.was_switched_off(host):
                    progress(f"{host.name} stays off until `bootstrap lab start`")
                    return
                machines.power_on(host)
            machines.wait_for_ssh(host)

        _for_each(lab.hosts(), bring_up)
        services.wait(lab)
        if has_bmcs:
            bmc_service.start(lab)
        _record_new_hosts(lab, artifacts, order.bmc)
    _say_what_is_simulated(lab, progress)


def down(lab: Lab) -> None:
    if not lab.state.exists() and not lab.namespace.exists():
        return
    machines = _require(lab.has_vms)
    lab.state.mkdir(parents=True, exist_ok=True)
    with locked(lab.state):
        # The BMCs stop first, so that no request can boot a host again.
        bmc_service.stop(lab)
        # The order matters: the network namespace must not be deleted while a process still runs in it.
        _for_each_locked(lab.hosts(), machines.erase)
        machines.erase_strays(lab)
        services.stop(lab)
        network.delete(lab)
        # `ssh-keygen -R` leaves known_hosts.old behind.
        for file in (*lab.files, lab.known_hosts.with_suffix(".old")):
            file.unlink(missing_ok=True)
        if (lab.state / "made-directory").exists():
            with suppress(OSError):
                lab.directory.rmdir()
        shutil.rmtree(lab.state)


def switch_mirrors(lab: Lab, on: bool, progress: Progress) -> None:
    _require(lab.has_vms)
    if not lab.hosts():
        raise Refused(Problem(f"There is no lab in {lab.directory}.", "Run `bootstrap lab up` first."))
    artifacts = prepare(progress)
    with locked(lab.state):
        _require_network(lab)
        if on:
            lab.mirrors_off.unlink(missing_ok=True)
        else:
            lab.mirrors_off.touch()
        services.stop(lab)
        services.start(lab, artifacts)
        services.wait(lab)


def stop(lab: Lab, name: str, cut_power: bool) -> None:
    with _host(lab, name) as (host, machines):
        had_power = machines.has_power(host)
        if cut_power:
            machines.cut_power(host)
        else:
            machines.power_off(host)
        if had_power:
            steps.record(host, POWER_CYCLE)


def start(lab: Lab, name: str) -> None:
    with _host(lab, name) as (host, machines):
        _require_network(lab)
        machines.power_on(host)
    machines.wait_for_ssh(host)


def boot_image(lab: Lab, name: str, iso: Path) -> None:
    """Boots a blank virtual machine from the ISO, once."""
    with _host(lab, name) as (host, _):
        _require_network(lab)
        vm.power_on(host, iso)


def wipe(lab: Lab, name: str, progress: Progress, host_key: Path | None) -> None:
    """Gives the host a fresh OS, with `host_key` or else a new key as its SSH host key.

    As after a real reinstall, known_hosts is not updated, and still has the old key.
    """
    with _host(lab, name) as (host, machines):
        _require_network(lab)
        if host.is_blank:
            found = "It was made with --blank, so the lab installs no OS on it."
            raise Refused(Problem(found, "Use `bootstrap install` or `bootstrap reimage`.", (name,)))
        image = machines.image(host.suite, progress)
        machines.erase(host)
        steps.record(host, REIMAGE)
        machines.install(host, image, host_key)
        machines.power_on(host)
    machines.wait_for_ssh(host)


def fault(lab: Lab, name: str, planted: str, now: bool = False) -> None:
    if lab.has_vms:
        found = "Faults are planted in simulated hardware, and a virtual machine has none."
        raise Refused(Problem(found, "Use `bootstrap lab stop --cut-power`, or a lab of containers."))
    with _host(lab, name) as (host, _):
        revives = planted == equipment.NO_FAULT and container.is_stuck(host)
        equipment.plant(host, planted)
        if revives:
            _require_network(lab)
            container.power_on(host)
        elif equipment.hardware(host) != Hardware() and container.is_running(host):
            action = "strike" if now and planted != equipment.NO_FAULT else "faults"
            podman.podman("exec", host.container, "/usr/lib/lab/kernel", action)
    if revives:
        container.wait_for_ssh(host)


def steps_taken(lab: Lab, name: str) -> list[str]:
    with _host(lab, name) as (host, _):
        return steps.taken(host)


def exec_command(lab: Lab, name: str, command: Sequence[str]) -> list[str]:
    """The command line that runs `command` on the host as root."""
    machines = _require(lab.has_vms)
    host = lab.host(name)
    if not machines.is_running(host):
        raise Refused(Problem("It is powered off.", "Run `bootstrap lab start`.", (name,)))
    return machines.exec_command(host, command)


def _require(vms: bool) -> Machines:
    if reason := requirements.missing(vms):
        raise Refused(reason)
    # A container host's root is an unprivileged user on this machine, so the files that the lab writes must be readable
    # by other users.
    os.umask(0o022)
    return machines_for(vms)


def _require_network(lab: Lab) -> None:
    if not network.exists(lab):
        raise Refused(Problem("The lab's network is gone.", "Run `bootstrap lab up` to fix it."))


@contextmanager
def _host(lab: Lab, name: str) -> Iterator[tuple[Host, Machines]]:
    machines = _require(lab.has_vms)
    host = lab.host(name)
    with locked(host.state):
        yield host, machines


def _wanted(lab: Lab, kind: Kind, count: int | None) -> list[Host]:
    hosts = lab.hosts()
    present = sum(host.kind == kind for host in hosts)
    if count is None:
        count = present if hosts else DEFAULT_COUNTS[kind]
    if count > kind.most:
        raise Refused(f"A lab has room for {kind.most} hosts in [{kind.group}], not {count}.")
    if count < present:
        found = f"The lab has {present} hosts in [{kind.group}] and cannot shrink to {count}."
        raise Refused(Problem(found, "Run `bootstrap lab down` first."))
    return [Host(lab, kind, number) for number in range(1, count + 1)]


def _refuse_mismatch(lab: Lab, order: Order) -> None:
    if order.vms and lab.hosts() and not lab.has_vms:
        found = "This lab's hosts are containers, and a lab has only one kind."
        raise Refused(Problem(found, "Run `bootstrap lab down` first, or choose another --dir."))
    if order.blank and not ((order.vms or lab.has_vms) and (order.bmc or lab.bmc_state.exists())):
        found = (
            "A blank host gets its OS from an installer, which only a virtual machine with a BMC can boot."
        )
        raise Refused(Problem(found, "Add --vm and --bmc."))
    if order.blank and order.system:
        raise Refused(Problem("A blank host has no OS, so --os has no effect.", "Leave --os out."))
    simulated = order.hardware != Hardware()
    if (order.vms or lab.has_vms) and (simulated or not order.pods):
        found = "--gpus, --fabric and --no-pods are for containers, and this lab has virtual machines."
        raise Refused(Problem(found, "Leave those options out, or make a lab without --vm."))
    if simulated and SYSTEMS.get(order.system or "", DEBIAN) != DEBIAN:
        found = f"The lab simulates GPUs and fabrics only on Debian 13, not on {order.system}."
        raise Refused(Problem(found, "Add those workers with a second `lab up`, without --os."))


def _suite(system: str | None, wanted: list[Host]) -> str:
    """The Debian release for new hosts."""
    if system is None:
        return DEBIAN
    if system not in SYSTEMS:
        raise Refused(Problem(f"The lab has no --os {system}.", f"Choose from {', '.join(SYSTEMS)}."))
    if all(host.state.exists() and host.suite != SYSTEMS[system] for host in wanted):
        found = f"No host would run {system}: the system is fixed when a host is made."
        raise Refused(Problem(found, "Add a host with --workers or --control-plane."))
    return SYSTEMS[system]


def _refuse_unusable(hardware: Hardware, wanted: list[Host]) -> None:
    """Refuses hardware options that would have no effect: no worker is new, and no existing one has that hardware."""
    workers = [host for host in wanted if host.kind == WORKERS]
    fits = any(not host.state.exists() or equipment.hardware(host) == hardware for host in workers)
    if hardware != Hardware() and not fits:
        found = (
            f"No worker would have {equipment.describe(hardware)}: hardware is fixed when a worker is made."
        )
        raise Refused(Problem(found, f"Add one with --workers {len(workers) + 1}."))


def _say_what_is_simulated(lab: Lab, progress: Progress) -> None:
    fleet: dict[Hardware, list[str]] = {}
    for host in lab.hosts():
        fleet.setdefault(equipment.hardware(host), []).append(host.name)
    fleet.pop(Hardware(), None)
    for hardware, names in fleet.items():
        progress(f"Simulated hardware in {name_hosts(names)}: {equipment.describe(hardware)}.")
    if any(hardware.gpus for hardware in fleet):
        progress("The GPUs are simulated and NVIDIA's packages are mocks: nothing computes on them.")


def _refuse_to_overwrite(lab: Lab) -> None:
    if not lab.state.exists() and (foreign := [file for file in lab.files if os.path.lexists(file)]):
        raise Refused(Problem(f"{foreign[0]} exists and is not this lab's.", "Choose another --dir."))


def _make_directories(lab: Lab) -> None:
    is_new = not lab.directory.exists()
    try:
        lab.directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        found = f"Cannot make the directory {lab.directory}: {error.strerror}."
        raise Refused(Problem(found, "Choose another --dir.")) from error
    lab.state.mkdir(parents=True, exist_ok=True)
    if is_new:
        (lab.state / "made-directory").touch()


def _start_network(lab: Lab, artifacts: Artifacts) -> None:
    if not network.exists(lab):
        # The lab's network is missing and is about to be created. A host or service that still runs is attached to the
        # old network, which nothing can reach any more, so stop it first.
        _for_each_locked(lab.hosts(), machines_for(lab.has_vms).unplug)
        services.stop(lab)
        network.create(lab)
    services.start(lab, artifacts)


def _record_new_hosts(lab: Lab, artifacts: Artifacts, adds_bmcs: bool) -> None:
    """Adds each new host to known_hosts and the inventory. A host is added only once, so the user's later edits stay.

    If either file has been deleted, it is written again with all hosts. In a lab with BMCs, the BMC settings that any
    host lacks are added too; `adds_bmcs` makes that happen even if no host is new.
    """
    hosts = lab.hosts()
    new = [host for host in hosts if not (host.state / "announced").exists()]
    for host in new if lab.known_hosts.exists() else hosts:
        if not host.is_blank:
            identity.trust(host)
    exists = lab.inventory.exists()
    if new or adds_bmcs or not exists:
        text = lab.inventory.read_text() if exists else inventory.without_hosts(lab, _offer(artifacts))
        for host in new if exists else hosts:
            text = inventory.with_host(text, host)
            if equipment.hardware(host).gpus:
                text = inventory.with_gpu_settings(text, lab, artifacts.fingerprints)
            if host.is_blank:
                text = inventory.with_installer_settings(text, lab)
        has_bmcs = lab.bmc_state.exists()
        if has_bmcs:
            text = inventory.with_bmc_settings(text, lab)
        # With BMCs, the inventory holds their password, so only its owner may read it.
        write_atomically(lab.inventory, text, private=has_bmcs)
    for host in new:
        (host.state / "announced").touch()


def _offer(artifacts: Artifacts) -> inventory.Offer:
    return inventory.Offer(
        artifacts.fingerprints["kubernetes"], artifacts.helm_sha256, artifacts.containerd_releases
    )


def _for_each_locked(hosts: list[Host], action: Callable[[Host], None]) -> None:
    def with_lock(host: Host) -> None:
        with locked(host.state):
            action(host)

    _for_each(hosts, with_lock)


def _for_each(hosts: list[Host], action: Callable[[Host], None]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(action, hosts))
