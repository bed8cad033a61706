"""`bootstrap lab`. The lab itself is imported inside the commands, to keep `--help` fast."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from bootstrap.cli import hints
from bootstrap.waits import waiting

app = typer.Typer(help="Run a test cluster of containers or VMs on this machine.", no_args_is_help=True)

Directory = Annotated[Path, typer.Option("--dir", help="The lab's directory, which holds its inventory.")]
HostName = Annotated[str, typer.Argument(metavar="HOST", help="A lab host, such as cp1 or w2.")]


def _progress(message: str) -> None:
    typer.echo(message, err=True)


@contextlib.contextmanager
def _reporting(what: str, *hosts: str) -> Iterator[Callable[[str], None]]:
    """Shows what the command is waiting for, and yields a function that prints a message meanwhile."""
    from bootstrap.cli.output.progress import LiveProgress

    progress = LiveProgress()
    with progress.showing(), waiting(what, hosts):
        yield progress.say


@app.command()
def up(
    directory: Directory,
    control_plane: Annotated[
        int | None, typer.Option(min=1, help="Control-plane hosts. A new lab has 3.", show_default=False)
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Worker hosts. A new lab has 2.", show_default=False)
    ] = None,
    gpus: Annotated[int, typer.Option(help="Simulated GPUs in each new worker, up to 8.")] = 0,
    gpu_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="h100 (the default), a100, b200, l4 or v100.")
    ] = None,
    fabric: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="Simulated ports in each new worker: infiniband or roce."),
    ] = None,
    no_pods: Annotated[
        bool,
        typer.Option("--no-pods", help="Make new hosts that cannot run pods, only for testing roles."),
    ] = False,
    system: Annotated[
        str | None,
        typer.Option(
            "--os", metavar="NAME", help="The new hosts' system: debian13 (the default) or debian12."
        ),
    ] = None,
    vm: Annotated[
        bool,
        typer.Option("--vm", help="Make the hosts virtual machines, with real kernels, disks and reboots."),
    ] = False,
    bmc: Annotated[
        bool, typer.Option("--bmc", help="Give every host a Redfish BMC that switches its power.")
    ] = False,
    blank: Annotated[
        bool,
        typer.Option(
            "--blank", help="Leave new hosts off, with empty disks, for `install`. Needs --vm and --bmc."
        ),
    ] = False,
) -> None:
    """Start bare hosts and write their inventory. Run it again to grow or fix the lab.

    \b
    Example: bootstrap lab up --dir demo --gpus 8 --fabric infiniband
    """
    from bootstrap.lab import equipment, layout, lifecycle

    lab = layout.Lab.at(directory)
    hardware = equipment.order(gpus, gpu_model, fabric)
    order = lifecycle.Order(
        control_plane, workers, hardware, system, pods=not no_pods, vms=vm, bmc=bmc, blank=blank
    )
    with _reporting("the lab's images to be ready and its hosts to boot") as say:
        lifecycle.up(lab, order, say)
    inventory = str(directory / lab.inventory.name)
    if blank:
        _progress(
            f"The lab is up. Set reimage_image and its checksum, then: {hints.command('install', inventory)}"
        )
    else:
        _progress(f"The lab is up. Next: {hints.command('plan' if no_pods else 'cluster', inventory)}")


@app.command()
def down(directory: Directory) -> None:
    """Remove the hosts, their network and the files that the lab wrote.

    \b
    Example: bootstrap lab down --dir demo
    """
    from bootstrap.lab import layout, lifecycle

    with _reporting("the lab's hosts to be removed"):
        lifecycle.down(layout.Lab.at(directory))


@app.command("exec")
def exec_(
    directory: Directory,
    host: HostName,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="What to run.")],
) -> None:
    """Run a command on a host as root. Its input, output and exit code are passed on.

    \b
    Example: bootstrap lab exec --dir demo cp1 -- kubectl get nodes
    """
    from bootstrap.lab import layout, lifecycle

    argv = lifecycle.exec_command(layout.Lab.at(directory), host, command)
    os.execvp(argv[0], argv)


@app.command()
def stop(
    directory: Directory,
    host: HostName,
    cut_power: Annotated[
        bool, typer.Option("--cut-power", help="Stop the host at once, as a power failure would.")
    ] = False,
) -> None:
    """Power a host off.

    \b
    Example: bootstrap lab stop --dir demo cp1
    """
    from bootstrap.lab import layout, lifecycle

    with _reporting("the host to power off", host):
        lifecycle.stop(layout.Lab.at(directory), host, cut_power)


@app.command()
def start(directory: Directory, host: HostName) -> None:
    """Power a host on, and wait until it answers on SSH.

    \b
    Example: bootstrap lab start --dir demo cp1
    """
    from bootstrap.lab import layout, lifecycle

    with _reporting("the host to boot and answer on SSH", host):
        lifecycle.start(layout.Lab.at(directory), host)


@app.command()
def wipe(
    directory: Directory,
    host: HostName,
    host_key: Annotated[
        Path | None,
        typer.Option(
            envvar="BOOTSTRAP_HOST_KEY_FILE",
            exists=True,
            dir_okay=False,
            help="The private host key to install.",
        ),
    ] = None,
) -> None:
    """Give a host a fresh OS, with a new host key and machine id.

    \b
    Example: bootstrap lab wipe --dir demo w1
    """
    from bootstrap.lab import layout, lifecycle

    with _reporting("the host's fresh OS to boot", host) as say:
        lifecycle.wipe(layout.Lab.at(directory), host, say, host_key)


@app.command()
def fault(
    directory: Directory,
    host: HostName,
    kind: Annotated[
        str,
        typer.Argument(
            metavar="FAULT",
            help="driver-fails=VERSION, gpu-fault=CURE, gpu-missing, link-down, slow-link, no-boot or none. "
            "CURE is reset, reboot, power-cycle, reimage or never.",
        ),
    ],
    now: Annotated[
        bool, typer.Option("--now", help="Lose the GPU or link at once, not when the driver next loads.")
    ] = False,
) -> None:
    """Give a host a simulated hardware fault, or clear its faults.

    \b
    Example: bootstrap lab fault --dir demo w1 driver-fails=595.91.07
    """
    from bootstrap.lab import layout, lifecycle

    lifecycle.fault(layout.Lab.at(directory), host, kind, now)
    if kind in ("gpu-missing", "link-down") and not now:
        _progress(
            f"If {host}'s GPU driver is loaded, this waits for its next load or boot. --now does not wait."
        )


@app.command()
def mirrors(
    directory: Directory,
    state: Annotated[
        Literal["on", "off"], typer.Argument(metavar="on|off", help="With off, the lab is air-gapped.")
    ],
) -> None:
    """Stop or resume serving packages, charts and images.

    \b
    Example: bootstrap lab mirrors --dir demo off
    """
    from bootstrap.lab import layout, lifecycle

    with _reporting("the lab's gateway to restart") as say:
        lifecycle.switch_mirrors(layout.Lab.at(directory), state == "on", say)


@app.command()
def steps(directory: Directory, host: HostName) -> None:
    """List a host's GPU resets, reboots, power cycles and reimages.

    \b
    Example: bootstrap lab steps --dir demo w1
    """
    from bootstrap.lab import layout, lifecycle

    for step in lifecycle.steps_taken(layout.Lab.at(directory), host):
        typer.echo(step)
