"""Which roles a host has, what they are given, and which of them have work to do."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from bootstrap.host.receipts import CheckedReceipt
from bootstrap.model import Host
from bootstrap.observation import RoleCatalog, RoleEffect, RoleSource
from bootstrap.plan import addon_plan, adoption, fabric, gpu
from bootstrap.plan.role_summaries import summary
from bootstrap.plan.survey import Survey, subnet_of
from bootstrap.plan.types import HostPlan


@dataclass(frozen=True)
class Role:
    applies: Callable[[Survey, Host], bool] = lambda survey, host: True
    # When a run of it might disturb a node in service.
    risky: Literal["never", "first time", "always"] = "never"
    installs_packages: bool = False
    needs_cluster: bool = False
    may_reboot: bool = False
    # Earlier roles whose result it builds on. While one of them is held back, so is this.
    builds_on: tuple[str, ...] = ()


def _hardware_role(name: str, *builds_on: str) -> Role:
    applies = gpu.applies if name.startswith("nvidia_") else fabric.applies
    has_packages = name not in ("roce", "nvidia_mig")
    return Role(partial(applies, name), "always", has_packages, may_reboot=True, builds_on=builds_on)


def _has_helm(survey: Survey, host: Host) -> bool:
    if not host.control_plane or HELM in survey.probe(host)["receipts"]:
        return host.control_plane
    return bool(survey.view or not survey.members) and addon_plan.needs_helm(survey)


HELM = "helm"
# In the order in which they run.
ROLES = {
    "host_prepare": Role(installs_packages=True),
    # Before the driver, which is built for the running kernel.
    "os_packages": Role(
        lambda survey, host: (
            bool(host.settings["os_kernel"] or host.settings["os_packages"])
            or "os_packages" in survey.probe(host)["receipts"]
        ),
        risky="always",
        installs_packages=True,
        may_reboot=True,
    ),
    "storage_disks": Role(
        lambda survey, host: (
            host.worker and bool(host.settings["local_disks"] or host.settings["ceph_disks"])
        ),
        installs_packages=True,
    ),
    "containerd": Role(risky="always", installs_packages=True),
    "kubernetes_packages": Role(risky="always", installs_packages=True),
    "rdma": _hardware_role("rdma"),
    "infiniband": _hardware_role("infiniband", "rdma"),
    "roce": _hardware_role("roce", "rdma"),
    # Built before DOCA is there, nvidia-peermem would be a stub.
    "nvidia_driver": _hardware_role("nvidia_driver", "rdma"),
    "nvidia_fabric_manager": _hardware_role("nvidia_fabric_manager", "nvidia_driver"),
    "nvidia_toolkit": _hardware_role("nvidia_toolkit", "nvidia_driver"),
    "nvidia_mig": _hardware_role("nvidia_mig", "nvidia_driver"),
    "nvidia_dcgm": _hardware_role("nvidia_dcgm", "nvidia_driver"),
    "api_endpoint": Role(
        lambda survey, host: host.control_plane and bool(host.settings["api_vip"]),
        risky="first time",
        installs_packages=True,
    ),
    "control_plane": Role(lambda survey, host: host.control_plane, risky="always", needs_cluster=True),
    "node_join": Role(lambda survey, host: not host.control_plane, needs_cluster=True),
    "pod_network": Role(lambda survey, host: survey.cni == "bridge", needs_cluster=True),
    HELM: Role(_has_helm),
}
# Their packages can be installed in any order and before their configuration. Each start of apt takes seconds.
_ONE_TRANSACTION = {"host_prepare", "containerd", "kubernetes_packages", "api_endpoint"}
_REFRESH = "refresh its receipt"
# Never shown: the plan says what the role will do instead.
_NEVER_RAN = "never ran"
_IN_PLACE = "record what is already in place"


def variables_for(survey: Survey, host: Host, control_plane_addresses: list[str]) -> dict[str, Any]:
    machine, interface = survey.probe(host)["machine"], survey.interface(host)
    assert interface, "preflight refuses a host without its address"
    has_endpoint = host.settings["api_vip"] or host.settings["api_endpoint"]
    return {
        # No role takes these, and they may hold secrets.
        **{name: value for name, value in host.settings.items() if not name.startswith("addon_")},
        "node_name": host.node_name,
        "ip": interface["address"],
        "kubernetes_version": survey.running_version,
        "cni": survey.cni,
        "bootstrap_platform": {"os": machine["os"], "codename": machine["codename"], "arch": machine["arch"]},
        "bootstrap_interface": interface["interface"],
        "bootstrap_host_subnet": str(subnet_of(interface)),
        "bootstrap_control_plane": host.control_plane,
        "bootstrap_control_plane_addresses": control_plane_addresses,
        "bootstrap_lone_control_plane": "" if has_endpoint else control_plane_addresses[0],
        "bootstrap_encrypt_secrets": survey.encrypts_secrets,
        "bootstrap_adopted_patches": adoption.patches(survey, host),
        "bootstrap_adopted_kubelet_flags": survey.probe(host)["kubelet_flags"],
        "bootstrap_gpu": gpu.has_runtime(host, survey.probe(host)),
        **gpu.variables(host, survey.probe(host)),
        **fabric.variables(survey, host),
    }


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _shown(value: Any) -> str:
    """A plain value as it is; of anything that could hold a login, only a digest."""
    plain = isinstance(value, bool | int) or (isinstance(value, str) and "@" not in value and len(value) < 80)
    return str(value) if plain else f"#{_digest(value)}" if value else ""


def stamp(source: RoleSource, variables: Mapping[str, Any]) -> dict[str, Any]:
    inputs = {name: _shown(variables[name]) for name in sorted(source.inputs) if name in variables}
    values = {name: variables[name] for name in inputs}
    return {"digest": _digest([source.digest, inputs]), "inputs": inputs, "values": values}


def reasons_to_run(receipt: CheckedReceipt | None, wanted: Mapping[str, Any]) -> list[str]:
    if not receipt:
        return [_NEVER_RAN]
    if receipt["digest"] == wanted["digest"]:
        return list(receipt["drift"])
    return [*changed_inputs(receipt, wanted), *receipt["drift"]] or [_REFRESH]


def changed_inputs(receipt: CheckedReceipt, wanted: Mapping[str, Any]) -> list[str]:
    changed = []
    for name, new in wanted["inputs"].items():
        if (old := receipt["inputs"].get(name, new)) != new:
            label = (
                name.removeprefix("bootstrap_").replace("_", " ") if name.startswith("bootstrap_") else name
            )
            hidden = "#" in old[:1] + new[:1]
            changed.append(f"{label} changed" if hidden else f"{label} {old or 'unset'} to {new or 'unset'}")
    return changed


def _first_work(role: str, plan: HostPlan, survey: Survey) -> str:
    has_joined = role in ("control_plane", "node_join") and survey.is_member(plan.host)
    return _IN_PLACE if has_joined else summary(role, plan.variables)


def place_roles(
    plan: HostPlan, survey: Survey, sources: RoleCatalog, rehearsed: Mapping[str, RoleEffect]
) -> None:
    """Sorts the host's roles into those that run now, are held back, or must be rehearsed first."""
    host = plan.host
    receipts = survey.probe(host)["receipts"]
    stamps = {}
    for name, role in ROLES.items():
        if not role.applies(survey, host):
            continue
        stamps[name] = stamp(sources[name], plan.variables)
        receipt = None if role.needs_cluster and not survey.is_member(host) else receipts.get(name)
        reasons = reasons_to_run(receipt, stamps[name])
        stopped = receipt["stopped"] if receipt else []
        if role.needs_cluster or not reasons:
            plan.start_units += stopped
        risky = role.risky == "always" or (role.risky == "first time" and not receipt)
        if not reasons:
            continue
        awaited = [other for other in role.builds_on if other in plan.held_back]
        if not (risky and survey.in_service(host)) or (role.needs_cluster and not survey.is_member(host)):
            plan.roles[name] = reasons if receipt else [_first_work(name, plan, survey)]
        elif not (effect := rehearsed.get(name)):
            plan.to_rehearse.append(name)
        elif effect.disturbs or effect.error or (awaited and (effect.changes or reasons != [_REFRESH])):
            causes = [reason for reason in reasons if reason not in (_REFRESH, _NEVER_RAN)]
            plan.held_back[name] = [
                *causes,
                *effect.disturbs,
                *(f"waits for {other}" for other in awaited),
                *[f"its effect is unknown, since {effect.error}"]
                * bool(effect.error and not effect.disturbs),
            ]
            plan.start_units += [unit for unit in stopped if unit not in plan.start_units]
        elif not receipt:
            plan.roles[name] = list(effect.changes) or [_IN_PLACE]
        else:
            plan.roles[name] = list(effect.changes) if effect.changes and reasons == [_REFRESH] else reasons
    plan.needs_packages = [
        name
        for name, reasons in plan.roles.items()
        if ROLES[name].installs_packages and reasons != [_REFRESH]
    ]
    if not survey.in_service(host):
        plan.installs_together = [name for name in plan.needs_packages if name in _ONE_TRANSACTION]
    plan.variables = {**plan.variables, "bootstrap_receipts": stamps}
