"""Decides whether a changed node may go back into service."""

from collections.abc import Collection, Iterator, Mapping
from enum import Enum, auto

from bootstrap.health.checks import health, quick
from bootstrap.health.checks.facts import Facts
from bootstrap.health.checks.verdict import Verdict
from bootstrap.host.api.cluster_view import Node
from bootstrap.host.probe import Probe
from bootstrap.model import Host
from bootstrap.state import parts, passthrough
from bootstrap.state.rollout_record import Baseline

_VITAL = ("containerd.service", "kubelet.service")


class Policy(Enum):
    # Hardware may stay as broken as it was, so that an old fault does not block an unrelated change.
    NO_WORSE = auto()
    # No hardware check may fail, even one that failed before the change.
    HEALTHY = auto()


def _mig_devices(probe: Probe) -> list[list[str]]:
    return [sorted(gpu["mig_devices"]) for gpu in probe["gpu"]["gpus"]] if probe["gpu"] else []


def _advertised(node: Node) -> int:
    return node["gpus"] + node["amd_gpus"]


def _failures(
    host: Host,
    probe: Probe,
    evidence: Mapping[str, str],
    known_xids: Collection[str],
    admitted: parts.Parts | None = None,
) -> list[Verdict]:
    """Returns the failed hardware checks. A host without GPUs or fabric has no evidence, and so no failures."""
    if not evidence:
        return []
    facts = Facts(health.subject(host, probe, admitted), evidence, {})
    # The kernel log does not show every GPU reset, so a GPU error (Xid) from before the change may look current. Drop
    # the errors in `known_xids`.
    if facts.kernel_faults:
        facts.kernel_faults = [fault for fault in facts.kernel_faults if fault["line"] not in known_xids]
    return health.faults([facts])[host.name]


def _key(failure: Verdict) -> str:
    return f"{failure.check} {failure.part}"


def _is_excused(failure: Verdict, before: Baseline) -> bool:
    """Whether the gate may ignore a failure, because the same check failed for the same part before the change.

    A failure of the NVIDIA software that the roles install is never ignored. Nor is a GPU error (Xid): those from
    before the change have been filtered out already, so any that remains is new.
    """
    if health.is_of_software(failure) or failure.check == quick.XIDS:
        return False
    return _key(failure) in before["failing"]


def baseline(host: Host, probe: Probe, node: Node, evidence: Mapping[str, str]) -> Baseline:
    gpu = probe["gpu"]
    xids = [xid["line"] for xid in gpu["xids"]] if gpu else []
    return {
        **parts.answering(probe),
        "xids": xids,
        "failing": list(map(_key, _failures(host, probe, evidence, xids))),
        "advertised_gpus": _advertised(node),
        "passthrough_gpus": 0,
        "mig_devices": _mig_devices(probe),
        "kernel": probe["machine"]["kernel"],
    }


def blank_baseline(node: Node | None) -> Baseline:
    """Returns the baseline for a host that could not be probed before its change. It excuses no failure."""
    return {
        "gpus": [],
        "nvlinks": {},
        "ports": {},
        "xids": [],
        "failing": [],
        "advertised_gpus": _advertised(node) if node else 0,
        "mig_devices": [],
        "kernel": "",
    }


def host_faults(
    host: Host,
    before: Baseline,
    probe: Probe,
    evidence: Mapping[str, str],
    roles: Collection[str],
    policy: Policy = Policy.NO_WORSE,
    admitted: parts.Parts | None = None,
) -> list[str]:
    if policy is Policy.HEALTHY:
        new = _failures(host, probe, evidence, (), admitted)
    else:
        new = [
            each for each in _failures(host, probe, evidence, before["xids"]) if not _is_excused(each, before)
        ]
    found = health.describe(new, with_advice=False)
    found += map(str, parts.losses(before, parts.answering(probe)))
    for role, receipt in probe["receipts"].items():
        found += [f"After {role}, {drift}." for drift in receipt["drift"] if role in roles]
        found += [f"{unit} is not running." for unit in receipt["stopped"] if role in roles or unit in _VITAL]
    return list(dict.fromkeys(found))


def is_beyond_waiting(probe: Probe, policy: Policy) -> bool:
    """Whether the gate should fail the node at once, without waiting for the node to recover.

    That is so only under the policy HEALTHY, if a GPU has a serious error (Xid), which stays until the GPU is reset.
    """
    xids = probe["gpu"]["xids"] if probe["gpu"] else []
    return policy is Policy.HEALTHY and any(xid["serious"] for xid in xids)


def node_faults(before: Baseline, probe: Probe, node: Node, version: str) -> Iterator[str]:
    """Yields the faults that the Node object shows. The Node lags, so on a healthy host these clear with time."""
    if version and node["version"] != version:
        yield f"Its kubelet reports {node['version']}, not {version}."
    if node["boot_id"] != probe["machine"]["boot_id"]:
        yield "Its kubelet has not reported since the reboot."
    yield from advertising_faults(before, probe, node)


def advertising_faults(before: Baseline, probe: Probe, node: Node) -> Iterator[str]:
    """Yields those of `node_faults` that are about the GPUs which the kubelet advertises."""
    if passthrough.is_active(probe):
        return
    had, has, layout = before["advertised_gpus"], _advertised(node), _mig_devices(probe)
    if layout == before["mig_devices"]:
        if has < had:
            yield f"It advertises {has} GPUs, and advertised {had}."
    elif had or has:
        devices = sum(len(gpu) or 1 for gpu in layout)
        # With GPU sharing, each MIG device is advertised several times, so any nonzero multiple of the number of
        # devices is accepted.
        if not has or has % max(1, devices):
            yield f"It advertises {has} GPUs, and its MIG layout gives {devices}."
