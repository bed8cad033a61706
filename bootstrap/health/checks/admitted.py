"""Whether a node still has the GPUs, NVLinks and ports that it was admitted with."""

from bootstrap.health.checks.facts import Facts
from bootstrap.health.checks.findings import CannotRun, Findings, fail, passed
from bootstrap.health.checks.peers import Peers
from bootstrap.host import evidence
from bootstrap.state import parts
from bootstrap.state.parts import Parts


def _present(facts: Facts, admitted: Parts) -> Parts:
    """Returns the parts that the host has now.

    A part that the evidence does not cover counts as unchanged. The `host.judged` check reports damaged evidence.
    """
    if not facts.host:
        raise CannotRun(facts.lack(evidence.HOST))
    mig_gpus = {gpu.index for gpu in facts.gpus if gpu.says("mig")}
    is_listed = facts.nvlinks is not None and evidence.NVLINK not in facts.damaged
    # With every link down, nvidia-smi lists no GPU at all.
    active = {index: links.active for index, links in (facts.nvlinks or {}).items()}
    answering = [gpu.index for gpu in facts.gpus] if len(facts.gpus) == len(facts.host["gpus"]) else []
    comparable = parts.with_comparable_links(answering, mig_gpus, facts.has_switches)
    ports = {
        parts.port_key(port.wiring["pci_address"], port.device, port.number): port.rate
        for port in facts.ports or ()
        if port.is_active and port.wiring
    }
    return {
        "gpus": list(facts.host["gpus"]),
        "nvlinks": {str(n): active.get(n, 0) for n in comparable if is_listed},
        "ports": admitted["ports"] if facts.ports is None else ports,
    }


def still_there(facts: Facts, peers: Peers) -> Findings:
    """Fails each part that was lost since admission. Gives no verdict if the Node has no record of its parts."""
    if not (admitted := facts.subject.admitted):
        return
    step = f"Fix it. {parts.how_to_accept(facts.name)}"
    for loss in parts.lost_since_admission(admitted, _present(facts, admitted), facts.settings):
        yield fail(loss.part, f"it {loss.now}, and {loss.before}", "", step)
    yield passed(f"it has what it was admitted with: {parts.summary(admitted)}")
