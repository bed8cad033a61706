"""The cases on many lab hosts without pods: how time and memory grow, and what hosts that hang cost the others."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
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


def _finish(lab: Lab, process: "subprocess.Popen[str]") -> tuple[str, float]:
    """Returns the process's output, and its peak memory in MiB."""
    with process, memory.sampling(process.pid) as samples:
        try:
            out, err = process.communicate(timeout=lab.command_seconds)
        finally:
            process.kill()
    assert not process.returncode, f"{err}\n{out}"
    return out, max(samples)


def _run_role(lab: Lab, *hanging: str) -> tuple[float, float]:
    """Returns the seconds until the hosts that do not hang have finished the role, and the peak memory in MiB."""
    process = subprocess.Popen(
        [sys.executable, "-m", "benchmarks.role_run", lab.inventory, *hanging],
        env=lab.environment,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    out, mib = _finish(lab, process)
    return float(out), mib


def _plan(lab: Lab, workers: int) -> tuple[float, float]:
    started = time.monotonic()
    out, mib = _finish(lab, lab.start("plan", lab.inventory, "--json"))
    assert list(results(json.loads(out)).values()) == ["changed"] * (workers + 1)
    return time.monotonic() - started, mib


def fleet(runs: int) -> Iterator[dict[str, float]]:
    for workers in (FEW, MANY):
        with _lab(workers) as lab:
            _log_in_as_root(lab, workers)
            for _ in range(runs):
                for name in ("plan", "role"):
                    seconds, mib = _plan(lab, workers) if name == "plan" else _run_role(lab)
                    print(f"{name}, {workers} workers: {seconds:.1f} s, {mib:.0f} MiB", file=sys.stderr)
                    yield {f"fleet: {name} {workers}": seconds, f"fleet: {name} {workers} MiB": mib}


def hang(runs: int) -> Iterator[dict[str, float]]:
    # Every other worker hangs, so that each Ansible process has more hung hosts than forks.
    hanging = [f"w{number}" for number in range(1, 2 * HANGING, 2)]
    with _lab(2 * HANGING) as lab:
        for _ in range(runs):
            usual, _ = _run_role(lab)
            seconds, mib = _run_role(lab, *hanging)
            yield {"hang: none": usual, "hang": seconds, "hang: MiB": mib}
