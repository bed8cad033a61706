"""`upgrade --gate load`: which nodes it covers, and measuring one before and after its change."""

from collections.abc import Sequence

from bootstrap.checks.load.record import NCCL
from bootstrap.errors import Problem, Refused
from bootstrap.host.probe import Probe
from bootstrap.operations import load
from bootstrap.operations.run import Run
from bootstrap.plan.preflight import grouped
from bootstrap.plan.survey import Survey
from bootstrap.plan.upgrade_plan import NodeUpgrade
from bootstrap.rollout.load_gate import Baseline, Trial


def require(run: Run, survey: Survey, nodes: Sequence[NodeUpgrade]) -> None:
    """Refuses unless a check can run on each node that is to be measured. Images are pulled now, not in a drain."""
    measured = [node for node in nodes if node.is_load_gated]
    if nodes and not measured:
        found = "No load check can run, since no node to upgrade is a worker with GPUs or load_storage_path."
        raise Refused(Problem(found, "Set load_storage_path, or leave out --gate load."))
    # A node in mid-change may have no working driver, and has to be finished in any case.
    hosts = [node.host for node in measured if not (node.earlier and node.earlier["touched"])]
    run.phase("Making the load checks ready")
    problems = run.fleet.each(hosts, lambda host: load.gate_problem(run, host, survey.probe(host)))
    if any(problems):
        raise Refused(*grouped(filter(None, problems)))


def trial(run: Run, node: NodeUpgrade, probe: Probe) -> Trial:
    return Trial(*load.measure_drained(run, node.host, probe))


def faults(run: Run, node: NodeUpgrade, probe: Probe, before: Baseline | None) -> list[str]:
    """There is no `before` if a run without --gate load began the change."""
    before = before or {"checks": [], "figures": []}
    # With MIG on there is no all-reduce.
    needed = [check for check in before["checks"] if check != NCCL or "nvidia_mig" not in node.parts]
    now = trial(run, node, probe)
    if not now.faults(needed) and now.losses(before):
        # One slow run is too little to roll a node back for.
        now = trial(run, node, probe)
    return now.faults(needed) or now.losses(before)
