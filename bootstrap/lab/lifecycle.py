"""What the `lab` commands do."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from bootstrap.errors import Problem, Refused, name_hosts
from bootstrap.lab import equipment, identity, inventory, machine, network, podman, requirements, services
from bootstrap.lab.artifacts import Artifacts, prepare
from bootstrap.lab.artifacts.cache import Progress
from bootstrap.lab.layout import CONTROL_PLANE, WORKERS, Host, Kind, Lab
from bootstrap.lab.standins.hardware import Hardware
from bootstrap.lab.system import locked, write_atomically

DEFAULT_COUNTS = {CONTROL_PLANE: 3, WORKERS: 2}


def up(
    lab: Lab,
    control_plane: int | None,
    workers: int | None,
    hardware: Hardware,
    progress: Progress,
    *,
    pods: bool = True,
) -> None:
    """Creates, grows or mends the lab. A host that was switched off on purpose stays off.

    The hardware goes into the workers that are new, and `pods` holds for the hosts that are new.
    """
    _require()
    lab.refuse_unquotable_directory()
    wanted = _wanted(lab, CONTROL_PLANE, control_plane) + _wanted(lab, WORKERS, workers)
    _refuse_to_overwrite(lab)
    _refuse_unusable(hardware, wanted)
    artifacts = prepare(progress)
    image = podman.ensure_image(artifacts.host_image)

    _make_directories(lab)
    with locked(lab.state):
        network.reserve_subnet(lab)
        for host in wanted:
            if not host.state.exists():
                equipment.fit(host, hardware if host.kind == WORKERS else Hardware())
                if not pods:
                    host.forbid_pods()
        identity.write_login_key(lab)
        identity.write_ssh_config(lab)
        _start_network(lab, artifacts)

        def bring_up(host: Host) -> None:
            with locked(host.state):
                if podman.inspect(host.container) is None:
                    machine.install(host, image)
                elif machine.was_switched_off(host):
                    progress(f"{host.name} stays off until `bootstrap lab start`")
                    return
                machine.power_on(host)
            machine.wait_for_ssh(host)

        _for_each(lab.hosts(), bring_up)
        services.wait(lab)
        _announce(lab, artifacts.fingerprints, artifacts.helm_sha256)
    _say_what_is_simulated(lab, progress)


def down(lab: Lab) -> None:
    if not lab.state.exists() and not lab.namespace.exists():
        return
    _require()
    lab.state.mkdir(parents=True, exist_ok=True)
    with locked(lab.state):
        # In this order: no namespace is deleted while anything still runs in it.
        _for_each(lab.hosts(), _erase)
        if strays := podman.containers(lab):
            podman.podman("rm", "--force", "--volumes", *strays)
        services.stop(lab)
        network.delete(lab)
        # ssh-keygen -R leaves the last of these.
        for file in (*lab.files, lab.known_hosts.with_suffix(".old")):
            file.unlink(missing_ok=True)
        if (lab.state / "made-directory").exists():
            with suppress(OSError):
                lab.directory.rmdir()
        shutil.rmtree(lab.state)


def stop(lab: Lab, name: str) -> None:
    with _host(lab, name) as host:
        machine.power_off(host)


def start(lab: Lab, name: str) -> None:
    with _host(lab, name) as host:
        _require_network(lab)
        machine.power_on(host)
    machine.wait_for_ssh(host)


def wipe(lab: Lab, name: str, progress: Progress) -> None:
    """Like a real reinstall, this leaves the old host key in known_hosts."""
    with _host(lab, name) as host:
        _require_network(lab)
        image = podman.ensure_image(prepare(progress).host_image)
        machine.erase(host)
        machine.install(host, image)
        machine.power_on(host)
    machine.wait_for_ssh(host)


def fault(lab: Lab, name: str, planted: str, now: bool = False) -> None:
    with _host(lab, name) as host:
        revives = planted == equipment.NO_FAULT and machine.is_stuck(host)
        equipment.plant(host, planted)
        if revives:
            _require_network(lab)
            machine.power_on(host)
        elif equipment.hardware(host) != Hardware() and machine.is_running(host):
            action = "strike" if now and planted != equipment.NO_FAULT else "faults"
            podman.podman("exec", host.container, "/usr/lib/lab/kernel", action)
    if revives:
        machine.wait_for_ssh(host)


def exec_command(lab: Lab, name: str, command: Sequence[str]) -> list[str]:
    """The command line that runs `command` on the host as root."""
    _require()
    host = lab.host(name)
    if not machine.is_running(host):
        raise Refused(Problem("It is powered off.", "Run `bootstrap lab start`.", (name,)))
    return [*podman.COMMAND, "exec", "--interactive", host.container, *command]


def _require() -> None:
    if reason := requirements.missing():
        raise Refused(reason)
    # The hosts' root is another user here, and has to read what the lab writes for it.
    os.umask(0o022)


def _require_network(lab: Lab) -> None:
    if not network.exists(lab):
        raise Refused(Problem("The lab's network is gone.", "Run `bootstrap lab up` to mend it."))


@contextmanager
def _host(lab: Lab, name: str) -> Iterator[Host]:
    _require()
    host = lab.host(name)
    with locked(host.state):
        yield host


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


def _refuse_unusable(hardware: Hardware, wanted: list[Host]) -> None:
    """Options that describe no worker, old or new, would be ignored."""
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
        progress("The GPUs are simulated and NVIDIA's packages are stand-ins: nothing computes on them.")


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
        # Whatever still runs is plugged into a bridge that nothing can reach any more.
        _for_each(lab.hosts(), _unplug)
        services.stop(lab)
        network.create(lab)
    services.start(lab, artifacts)


def _unplug(host: Host) -> None:
    with locked(host.state):
        if machine.monitor(host).alive():
            machine.power_off(host)
            machine.forget_shutdown(host)


def _erase(host: Host) -> None:
    with locked(host.state):
        machine.erase(host)


def _announce(lab: Lab, fingerprints: dict[str, str], helm_sha256: str) -> None:
    """Enters each host in known_hosts and the inventory once; from then on those lines are the user's."""
    hosts = lab.hosts()
    new = [host for host in hosts if not (host.state / "announced").exists()]
    for host in new if lab.known_hosts.exists() else hosts:
        identity.trust(host)
    exists = lab.inventory.exists()
    if new or not exists:
        text = (
            lab.inventory.read_text()
            if exists
            else inventory.without_hosts(lab, fingerprints["kubernetes"], helm_sha256)
        )
        for host in new if exists else hosts:
            text = inventory.with_host(text, host)
            if equipment.hardware(host).gpus:
                text = inventory.with_gpu_settings(text, lab, fingerprints)
        write_atomically(lab.inventory, text)
    for host in new:
        (host.state / "announced").touch()


def _for_each(hosts: list[Host], action: Callable[[Host], None]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(action, hosts))
