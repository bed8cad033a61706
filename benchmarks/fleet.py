"""The cases on many lab hosts without pods: how time and memory grow, and what hosts that hang cost the others."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import memory
from tests.lab.driver import Lab, results, running_lab

FEW, MANY = 50, 200
# This many workers hang, and as many do not.
HANGING = 20
_ROLE = Path(__file__).with_name("fleet_role")


@contextlib.contextmanager
def _lab(workers: int) -> Iterator[Lab]:
    with (
        tempfile.TemporaryDirectory() as folder,
        running_lab(Path(folder), "--control-plane", 1, "--workers", workers, "--no-pods") as lab,
    ):
        shutil.copytree(_ROLE, lab.dir / "roles" / _ROLE.name)
        (lab.dir / "group_vars").mkdir(exist_ok=True)
        (lab.dir / "group_vars/workers.yml").write_text(f"site_roles: [{_ROLE.name}]\n")
        yield lab


def _log_in_as_root(lab: Lab, workers: int) -> None:
    """With sudo, a play needs twice the Python processes on each host, and 200 lab hosts would not fit in 24 GiB."""
    for host in ("cp1", *(f"w{number + 1}" for number in range(workers))):
        copy = "sudo install -D -m 600 -t /root/.ssh .ssh/authorized_keys"
        subprocess.run(["ssh", "-n", "-F", lab.dir / "ssh_config", host, copy], check=True)
    lab.set(ansible_user="root")


def _finish(lab: Lab, process: "subprocess.Popen[str]", memory_samples: list[float] | None) -> str:
    """Returns the process's output. If `memory_samples` is given, this adds the process's MiB to it."""
    sampling = (
        contextlib.nullcontext() if memory_samples is None else memory.sampling(process.pid, memory_samples)
    )
    with process, sampling:
        try:
            out, err = process.communicate(timeout=lab.command_seconds)
        finally:
            process.kill()
    assert not process.returncode, f"{err}\n{out}"
    return out


def _run_role(lab: Lab, *hanging: str, memory_samples: list[float] | None = None) -> float:
    """Returns the seconds until the hosts that do not hang have finished the role."""
    process = subprocess.Popen(
        [sys.executable, "-m", "benchmarks.role_run", lab.inventory, *hanging],
        env=lab.environment,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    return float(_finish(lab, process, memory_samples))


def _plan(lab: Lab, workers: int, memory_samples: list[float] | None = None) -> float:
    started = time.monotonic()
    out = _finish(lab, lab.start("plan", lab.inventory, "--json"), memory_samples)
    assert list(results(json.loads(out)).values()) == ["changed"] * (workers + 1)
    return time.monotonic() - started


def _peak_mib(command: Callable[..., float]) -> float:
    """Runs the command once, untimed. Sampling takes more CPU time in a larger lab, which would skew a time."""
    samples: list[float] = []
    command(memory_samples=samples)
    return max(samples)


def fleet(runs: int) -> Iterator[dict[str, float]]:
    for workers in (FEW, MANY):
        with _lab(workers) as lab:
            _log_in_as_root(lab, workers)
            for name, command in ("plan", partial(_plan, lab, workers)), ("role", partial(_run_role, lab)):
                yield {f"fleet: {name} {workers} MiB": _peak_mib(command)}
                for _ in range(runs):
                    seconds = command()
                    print(f"{name}, {workers} workers: {seconds:.1f} s", file=sys.stderr)
                    yield {f"fleet: {name} {workers}": seconds}


def hang(runs: int) -> Iterator[dict[str, float]]:
    # Every other worker hangs, so that each Ansible process has more hung hosts than forks.
    hanging = [f"w{number}" for number in range(1, 2 * HANGING, 2)]
    with _lab(2 * HANGING) as lab:
        yield {"hang: MiB": _peak_mib(partial(_run_role, lab, *hanging))}
        for _ in range(runs):
            yield {"hang: none": _run_role(lab), "hang": _run_role(lab, *hanging)}
