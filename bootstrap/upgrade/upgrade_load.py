"""`upgrade --gate load`: runs the load checks on a node before and after its change."""

from collections.abc import Callable, Sequence

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Problem, Refused, grouped
from bootstrap.host.probe import Probe
from bootstrap.load import gate, recorded, runner
from bootstrap.load.checks.record import NCCL
from bootstrap.maintenance.core.results import Failure
from bootstrap.maintenance.store import RolloutNode
from bootstrap.run import Run
from bootstrap.state.requests import probe_request
from bootstrap.state.rollout_record import LoadBaseline
from bootstrap.state.survey import Survey
from bootstrap.upgrade.plan.upgrade_plan import NodeUpgrade


def require_node_to_measure(nodes: Sequence[NodeUpgrade]) -> None:
    if nodes and not any(node.is_load_gated for node in nodes):
        found = "No load check can run, since no node to upgrade is a worker with GPUs or load_storage_path."
        raise Refused(Problem(found, "Set load_storage_path, or leave out --gate load."))


def prepare(run: Run, survey: Survey, nodes: Sequence[NodeUpgrade]) -> None:
    """Pulls the checks' images, so that no drained node has to wait for a download.

    Raises `Refused` if no load check can run on a node that is to be measured.
    """
    measured = [node for node in nodes if node.is_load_gated]
    # Skip a node that an earlier run left half changed. Such a node may have no working driver, and its upgrade must be
    # finished anyway.
    hosts = [node.host for node in measured if not (node.earlier and node.earlier.state.touched)]
    run.phase("Preparing the load checks")
    problems = run.fleet.each(hosts, lambda host: runner.gate_problem(run, host, survey.probe(host)))
    if any(problems):
        raise Refused(*grouped(filter(None, problems)))


def take_baseline(run: Run, node: RolloutNode) -> Failure | None:
    seen = run.fleet.observe([node.host], probe_request)
    if absence := seen.absent.get(node.name):
        return Failure(absence.problem.detail)
    trial = gate.measure(run, node.host, seen.probes[node.name])
    if found := trial.faults():
        return Failure(" ".join(["It would not pass --gate load even as it is.", *found]))
    node.record.upgrade.load = trial.baseline
    node.save()
    return None


def faults(
    run: Run,
    api: ControlPlanes,
    node: NodeUpgrade,
    probe: Probe,
    before: LoadBaseline | None,
    host_faults: Callable[[], list[str]],
) -> list[str]:
    """Runs the load checks after the change, and returns the failures and the slowdowns since `before`.

    `before` is None if a run without --gate load began the change. `host_faults` runs the quick host checks. If the
    node passes everything, its measurements are saved, so that later repairs can compare against them.
    """
    before = before or {"checks": [], "figures": []}
    # The NCCL all-reduce cannot run with MIG on, so that check is not required after a MIG change.
    needed = [check for check in before["checks"] if check != NCCL or "nvidia_mig" not in node.parts]
    trial, found = gate.compare(run, node.host, probe, {**before, "checks": needed}, "before the change")
    # The host checks run after the load checks, because load causes Xids and ECC errors that an unused GPU does not
    # show.
    if found := found or host_faults():
        return found
    recorded.save(run, api, [recorded.Passed(node.host, probe, trial.figures)])
    return []
