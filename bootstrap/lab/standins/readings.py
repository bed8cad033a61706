"""What nvidia-smi reports of a GPU: as --query-gpu fields, and as XML."""

import time

from . import clients, driver, mig
from .driver import Gpu
from .hardware import Hardware

NONE = "[N/A]"
CUDA = {570: "12.8", 580: "13.0", 595: "13.2", 620: "13.5"}
FIRST_BRANCH_WITH_KMD = 610
# The last driver branch known to put a label before the fabric values in --query-gpu, as in "state  Completed". Branch
# 590 prints no label. Neither does 580 on a GPU without a fabric; its output on a GPU with one has not been seen.
LAST_BRANCH_WITH_LABELS = 570
JOB_MIB = 1024
IDLE_BIT, POWER_CAP_BIT = 0x1, 0x4
ALIASES = {
    "gpu_name": "name",
    "gpu_serial": "serial",
    "gpu_uuid": "uuid",
    "gpu_bus_id": "pci.bus_id",
    "used_memory": "used_gpu_memory",
    "clocks.sm": "clocks.current.sm",
    "clocks.mem": "clocks.current.memory",
}
UNITS = {"memory.": "MiB", "used_gpu_memory": "MiB", "utilization.": "%", "power.": "W", "clocks.": "MHz"}
SLOWDOWNS = (
    "hw_slowdown",
    "hw_thermal_slowdown",
    "hw_power_brake_slowdown",
    "sw_thermal_slowdown",
)


def unit(field: str) -> str:
    return next((unit for prefix, unit in UNITS.items() if field.startswith(prefix)), "")


def cell(field: str, value: object) -> str:
    """Formats a value as --query-gpu prints it. Older drivers label the fabric values there, but never in the XML."""
    label = {"fabric.state": "state  ", "fabric.status": "status "}.get(field, "")
    is_labelled = value != NONE and driver.branch(driver.loaded_version()) <= LAST_BRANCH_WITH_LABELS
    return f"{label}{value}" if is_labelled else str(value)


def bus_id(gpu: Gpu) -> str:
    return f"0000{gpu['address'].upper()}"


def switch(is_on: bool) -> str:
    return "Enabled" if is_on else "Disabled"


def fields(hardware: Hardware, index: int, gpu: Gpu, count: int, jobs: int) -> dict[str, object]:
    model, version = hardware.model, driver.loaded_version()
    remaps = model.architecture != "Volta"
    mig_mode = switch(gpu["mig"]) if model.mig_gb else NONE
    return {
        "timestamp": time.strftime("%Y/%m/%d %H:%M:%S.000"),
        "driver_version": version,
        **({"kmd_version": version} if driver.branch(version) >= FIRST_BRANCH_WITH_KMD else {}),
        "count": count,
        "index": index,
        "name": model.name,
        "serial": driver.serial(gpu),
        "uuid": gpu["uuid"],
        "pci.bus_id": bus_id(gpu),
        "pci.device_id": f"0x{model.device:04X}10DE",
        "pci.sub_device_id": f"0x{model.subsystem:04X}10DE",
        **{
            f"pcie.link.gen.{kind}": model.pcie_generation
            for kind in ("current", "gpucurrent", "max", "gpumax")
        },
        "pcie.link.width.current": 16,
        "pcie.link.width.max": 16,
        "persistence_mode": switch(gpu["persistent"]),
        "vbios_version": "96.00.A5.00.01",
        "gpu_recovery_action": "None",
        "pstate": "P0",
        "clocks_event_reasons.active": f"{POWER_CAP_BIT if jobs else IDLE_BIT:#018x}",
        "clocks_event_reasons.gpu_idle": "Not Active" if jobs else "Active",
        **{f"clocks_event_reasons.{reason}": "Not Active" for reason in SLOWDOWNS},
        # A healthy GPU under full load runs at its power cap.
        "clocks_event_reasons.sw_power_cap": "Active" if jobs else "Not Active",
        "memory.total": model.memory_mib,
        "memory.reserved": 479,
        "memory.used": jobs * JOB_MIB,
        "memory.free": model.memory_mib - 479 - jobs * JOB_MIB,
        "compute_mode": "Default",
        "compute_cap": model.compute_capability,
        "utilization.gpu": NONE if gpu["mig"] else 100 * bool(jobs),
        "utilization.memory": NONE if gpu["mig"] else 0,
        "ecc.mode.current": "Enabled",
        "ecc.mode.pending": "Enabled",
        **{
            f"ecc.errors.{kind}.{span}.{where}": 0
            for kind in ("corrected", "uncorrected")
            for span in ("volatile", "aggregate")
            for where in ("dram", "sram", "total")
        },
        "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded": "No" if remaps else NONE,
        "retired_pages.pending": NONE if remaps else "No",
        **{f"remapped_rows.{kind}": 0 if remaps else NONE for kind in ("correctable", "uncorrectable")},
        **{f"remapped_rows.{kind}": "No" if remaps else NONE for kind in ("pending", "failure")},
        "temperature.gpu": 41,
        "temperature.memory": 48,
        "power.draw": f"{model.watts * (0.9 if jobs else 0.1):.2f}",
        "power.limit": f"{model.watts:.2f}",
        "clocks.current.sm": 1980 if jobs else 345,
        "clocks.current.memory": 2619,
        "clocks.max.sm": 1980,
        "mig.mode.current": mig_mode,
        "mig.mode.pending": mig_mode,
        **_fabric(hardware),
    }


def _fabric(hardware: Hardware) -> dict[str, str]:
    """Returns nvidia-smi's fabric fields. They have values only for Hopper and later GPUs on a board with NVSwitches.

    Only those GPUs register with Fabric Manager.
    """
    if not hardware.has_nvswitch or hardware.model.architecture == "Ampere":
        # A real H100 without a fabric prints these without the brackets that other empty fields have.
        values = "N/A", "N/A", "N/A"
    elif driver.fabric_manager_runs():
        values = "Completed", "Success", "Healthy" if hardware.model.architecture == "Blackwell" else "N/A"
    else:
        values = "In Progress", "N/A", "N/A"
    return dict(zip(("fabric.state", "fabric.status", "fabric.health.summary"), values, strict=True))


def xml(hardware: Hardware, gpus: dict[int, Gpu], count: int) -> str:
    version, jobs = driver.loaded_version(), clients.jobs()
    head = {
        "timestamp": time.asctime(),
        "driver_version": version,
        "cuda_version": CUDA[driver.branch(version)],
        "attached_gpus": count,
    }
    body = _elements(head, 1)
    for index, gpu in gpus.items():
        pids = [pid for pid, minor in jobs if minor == gpu["minor"]]
        tree = _tree(hardware, gpu, fields(hardware, index, gpu, count, len(pids)), pids)
        body += f'\t<gpu id="{bus_id(gpu)}">\n{_elements(tree, 2)}\t</gpu>\n\n'
    prologue = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">\n'
    return f"{prologue}<nvidia_smi_log>\n{body}</nvidia_smi_log>"


def _elements(tree: dict[str, object], depth: int) -> str:
    indent, text = "\t" * depth, ""
    for tag, content in tree.items():
        for each in content if isinstance(content, list) else [content]:
            if isinstance(each, dict):
                inner = f"\n{_elements(each, depth + 1)}{indent}"
            else:
                inner = str(each).replace("&", "&amp;").replace("<", "&lt;")
            text += f"{indent}<{tag}>{inner}</{tag}>\n"
    return text


def _tree(hardware: Hardware, gpu: Gpu, values: dict[str, object], pids: list[int]) -> dict[str, object]:
    def of(field: str) -> str:
        return "N/A" if values[field] == NONE else f"{values[field]} {unit(field)}".strip()

    errors = ("sram_correctable", "sram_uncorrectable_parity", "sram_uncorrectable_secded")
    counts = dict.fromkeys((*errors, "dram_correctable", "dram_uncorrectable"), 0)
    mig_devices = [
        {"index": index, "gpu_instance_id": each["id"], "compute_instance_id": 0}
        for index, each in enumerate(mig.devices(gpu))
    ]
    processes = [
        {"pid": pid, "type": "C", "process_name": clients.name(pid), "used_memory": f"{JOB_MIB} MiB"}
        for pid in pids
    ]
    return {
        "product_name": of("name"),
        "product_brand": "NVIDIA",
        "product_architecture": hardware.model.architecture,
        "persistence_mode": of("persistence_mode"),
        "mig_mode": {"current_mig": of("mig.mode.current"), "pending_mig": of("mig.mode.pending")},
        "mig_devices": {"mig_device": mig_devices} if mig_devices else "None",
        "serial": of("serial"),
        "uuid": of("uuid"),
        "minor_number": gpu["minor"],
        "vbios_version": of("vbios_version"),
        "gpu_recovery_action": of("gpu_recovery_action"),
        "pci": {
            "pci_device_id": of("pci.device_id")[2:],
            "pci_bus_id": of("pci.bus_id"),
            "pci_sub_system_id": of("pci.sub_device_id")[2:],
            "pci_gpu_link_info": {
                "pcie_gen": dict.fromkeys(("max_link_gen", "current_link_gen"), of("pcie.link.gen.max")),
                "link_widths": {"max_link_width": "16x", "current_link_width": "16x"},
            },
            "replay_counter": 0,
        },
        "performance_state": of("pstate"),
        "clocks_event_reasons": {
            f"clocks_event_reason_{reason}": of(f"clocks_event_reasons.{reason}")
            for reason in ("gpu_idle", "sw_power_cap", *SLOWDOWNS)
        },
        "fb_memory_usage": {kind: of(f"memory.{kind}") for kind in ("total", "reserved", "used", "free")},
        "compute_mode": of("compute_mode"),
        "utilization": {"gpu_util": of("utilization.gpu"), "memory_util": of("utilization.memory")},
        "ecc_mode": {"current_ecc": of("ecc.mode.current"), "pending_ecc": of("ecc.mode.pending")},
        "ecc_errors": {"volatile": counts, "aggregate": {**counts, "sram_threshold_exceeded": "No"}},
        "remapped_rows": {
            "remapped_row_corr": of("remapped_rows.correctable"),
            "remapped_row_unc": of("remapped_rows.uncorrectable"),
            "remapped_row_pending": of("remapped_rows.pending"),
            "remapped_row_failure": of("remapped_rows.failure"),
        },
        "temperature": {
            "gpu_temp": f"{of('temperature.gpu')} C",
            "memory_temp": f"{of('temperature.memory')} C",
        },
        "gpu_power_readings": {
            "instant_power_draw": of("power.draw"),
            "current_power_limit": of("power.limit"),
        },
        "fabric": {
            "state": of("fabric.state"),
            "status": of("fabric.status"),
            "health": {"summary": of("fabric.health.summary")},
        },
        "processes": {"process_info": processes},
    }
