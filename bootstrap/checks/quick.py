"""The quick checks of hosts, by name."""

from collections.abc import Mapping

from bootstrap.checks import fabric, gpu, gpu_links, outliers, topology
from bootstrap.checks.facts import Facts
from bootstrap.checks.findings import Check, Findings, count, fail, passed, skip, verdicts, warn
from bootstrap.checks.peers import Peers
from bootstrap.checks.verdict import Verdict

EVIDENCE = "host.evidence"
XIDS = "gpu.xid"


def _evidence(facts: Facts, peers: Peers) -> Findings:
    for name, why in facts.damaged.items():
        yield warn(name, why, "a whole file", "Save it again. The checks that need it were skipped.")
    for name in facts.unknown_files:
        yield warn(name, "it is not a kind of file that is judged", "", "See the layout in docs/validate.md.")
    for name in facts.duplicates:
        step = "Give each host, and each time that it was saved, a folder of its own."
        yield warn(name, "it was not judged, since another file is of the same kind", "", step)
    yield (
        passed(f"{count(facts.files_read, 'file')} read") if facts.files_read else skip("Its folder is empty")
    )


def _reachable(facts: Facts, peers: Peers) -> Findings:
    if facts.unreachable is not None:
        found, _, step = facts.unreachable.partition("\n\n")
        yield fail("host", found or "it did not answer", "an answer over SSH", step)
    elif facts.host:
        yield passed("it answers")


CHECKS: Mapping[str, Check] = {
    "host.reachable": _reachable,
    EVIDENCE: _evidence,
    "gpu.count": gpu.gpu_count,
    "gpu.driver": gpu.driver,
    "gpu.persistence": gpu.persistence,
    "gpu.ecc": gpu.ecc,
    "gpu.remapped_rows": gpu.remapped_rows,
    "gpu.recovery": gpu.recovery,
    "gpu.throttling": gpu.throttling,
    "gpu.temperature": gpu.temperature,
    "gpu.pcie": gpu_links.pcie,
    "gpu.nvlink": gpu_links.nvlink,
    "gpu.fabric": gpu_links.nvlink_fabric,
    "gpu.mig": gpu.mig,
    XIDS: gpu.xids,
    "topology.affinity": topology.affinity,
    "topology.acs": topology.acs,
    "topology.iommu": topology.iommu,
    "topology.gpudirect": topology.gpudirect,
    "fabric.state": fabric.state,
    "fabric.rate": fabric.rate,
    "fabric.pcie": fabric.pcie,
    "fabric.errors": fabric.errors,
    "fabric.mtu": fabric.mtu,
    "fabric.roce_qos": fabric.roce_qos,
    "fabric.memlock": fabric.memlock,
    "outlier.driver": outliers.driver,
    "outlier.kernel": outliers.kernel,
    "outlier.vbios": outliers.vbios,
    "outlier.nic_firmware": outliers.nic_firmware,
    "outlier.power_limit": outliers.power_limit,
}


def judge(facts: Facts, peers: Peers) -> list[Verdict]:
    found = []
    for name, check in CHECKS.items():
        is_moot = facts.unreachable is not None and check is not _reachable
        found += verdicts(
            facts.name, name, [skip("The host did not answer")] if is_moot else check(facts, peers)
        )
    return found
