"""Code that all of the roles' Ansible modules share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .shell import HostError

if TYPE_CHECKING:
    # Mitogen sends a host only the files that it sees imported by their full name, and the host code imports itself
    # by relative names. So this block, which never runs, lists every file that a role's module needs.
    from ansible.module_utils.bootstrap_host import (  # noqa: F401
        checked_download,
        deadline,
        download,
        files,
        lock,
        receipts,
        shell,
    )
    from ansible.module_utils.bootstrap_host.addons import (  # noqa: F401
        addon_objects,
        addon_records,
        addon_view,
        addon_workloads,
    )
    from ansible.module_utils.bootstrap_host.api import (  # noqa: F401
        cluster_records,
        cluster_view,
        fault_conditions,
        kube,
        kubelet_client,
        node_records,
        pod_faults,
        rollout_records,
    )
    from ansible.module_utils.bootstrap_host.fabric import (  # noqa: F401
        fabric_boot,
        fabric_guard,
        fabric_knobs,
        fabric_rails,
        fabric_state,
        fabric_wants,
        rdma_ports,
        rdma_sysfs,
    )
    from ansible.module_utils.bootstrap_host.gpu import (  # noqa: F401
        amd_gpus,
        cdi,
        driver_lock,
        gpu_hardware,
        gpu_identities,
        gpu_state,
        gpu_vitals,
        mig,
        mig_layout,
        nvidia_module,
        nvidia_smi,
        nvidia_stack,
        nvswitch,
        passthrough_state,
        vfio,
    )
    from ansible.module_utils.bootstrap_host.health import (  # noqa: F401
        gpu_monitor,
        health_findings,
        health_install,
        health_service,
        log_monitor,
        node_reporter,
        parts_monitor,
    )
    from ansible.module_utils.bootstrap_host.kubernetes import (  # noqa: F401
        authentication,
        containerd,
        control_plane_pods,
        credentials,
        etcd,
        etcd_image,
        hardening,
        images,
        kubeadm,
        membership,
        own_settings,
        registries,
        restoration,
        slow_probes,
        standing,
        teardown,
    )
    from ansible.module_utils.bootstrap_host.os import (  # noqa: F401
        disks,
        fault_catalog,
        kernel,
        kernel_arguments,
        kernel_boot,
        kernel_log,
        machine,
        module_cache,
        network,
        processes,
        resolver,
        swap,
        unit_proxy,
        units,
    )
    from ansible.module_utils.bootstrap_host.packages import (  # noqa: F401
        apt,
        apt_commands,
        apt_families,
        apt_indexes,
        apt_keys,
        apt_sources,
        containerd_packages,
        dpkg,
        manager,
        module_prebuild,
        openpgp,
    )

PROXY = {
    "type": "dict",
    "default": {},
    "options": {"http_proxy": {"no_log": True}, "https_proxy": {"no_log": True}, "no_proxy": {}},
}


def respond(module: Any, work: Callable[[dict[str, Any], bool], dict[str, Any]]) -> None:
    """Calls `work(parameters, check_mode)` and reports its result.

    The result goes to Ansible. Its `disturbs` says how the change would interrupt a node in service. Its `reboots` is
    true if the change reboots the host. The planner reads both keys from a run in check mode.
    """
    try:
        result = work(module.params, module.check_mode)
    except (HostError, OSError) as error:
        module.fail_json(msg=str(error))
    else:
        for warning in result.pop("warnings", ()):
            module.warn(warning)
        module.exit_json(**result)
