"""What the roles' modules have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .shell import HostError

if TYPE_CHECKING:
    # Mitogen ships only the modules that it sees imported by their full name.
    from ansible.module_utils.bootstrap_host import (  # noqa: F401
        addon_objects,
        addon_records,
        addon_view,
        addon_workloads,
        apt,
        apt_families,
        apt_keys,
        apt_sources,
        cdi,
        cluster_records,
        cluster_view,
        containerd,
        containerd_archive,
        containerd_packages,
        control_plane_pods,
        credentials,
        deadline,
        disks,
        download,
        dpkg,
        etcd,
        etcd_image,
        fabric_boot,
        fabric_guard,
        fabric_knobs,
        fabric_rails,
        fabric_state,
        fabric_wants,
        fault_catalog,
        files,
        gpu_hardware,
        gpu_state,
        helm_archive,
        images,
        kernel,
        kernel_boot,
        kernel_log,
        kube,
        kubeadm,
        lock,
        machine,
        membership,
        mig,
        mig_layout,
        network,
        node_records,
        nvidia_module,
        nvidia_smi,
        nvidia_stack,
        nvswitch,
        openpgp,
        own_settings,
        pod_faults,
        processes,
        rdma_ports,
        rdma_sysfs,
        receipts,
        registries,
        resolver,
        restoration,
        rollout_records,
        shell,
        slow_probes,
        standing,
        swap,
        teardown,
        unit_proxy,
        units,
    )

PROXY = {
    "type": "dict",
    "default": {},
    "options": {"http_proxy": {"no_log": True}, "https_proxy": {"no_log": True}, "no_proxy": {}},
}


def respond(module: Any, work: Callable[[dict[str, Any], bool], dict[str, Any]]) -> None:
    """Calls `work(parameters, check_mode)` and reports its result.

    A result says in `disturbs` what the change does to a node in service. The planner reads that in check mode.
    """
    try:
        result = work(module.params, module.check_mode)
    except (HostError, OSError) as error:
        module.fail_json(msg=str(error))
    else:
        module.exit_json(**result)
