"""A mock of nvidia-smi."""

import os

from . import clients, driver, faults, gpu_fault, gpu_reset, mig, readings
from .driver import Gpu
from .hardware import Hardware, fitted
from .system import Failure, kernel_lock, options, unknown

VALUED = {
    **dict.fromkeys(("-i", "--id"), "id"),
    **dict.fromkeys(("-pm", "--persistence-mode"), "persistence"),
    **dict.fromkeys(("-mig", "--multi-instance-gpu"), "mig"),
    "--query-gpu": "gpus",
    "--query-compute-apps": "apps",
    "--format": "format",
}
SWITCH = {"0": False, "DISABLED": False, "1": True, "ENABLED": True}
GPU_LISTS = (["-L"], ["--list-gpus"])
RESETS = (["-r"], ["--gpu-reset"])


def main(words: list[str]) -> None:
    try:
        _answer(words)
    except Failure as failure:
        # The real nvidia-smi prints its errors on standard output.
        print(failure)
        raise Failure("", failure.code) from None


def _answer(words: list[str]) -> None:
    given, rest = options(words, VALUED)
    hardware, every = fitted(), driver.connect()
    if rest == ["--version"]:
        _version()
        return
    changes_mig = "mig" in given or (rest[:1] == ["mig"] and not any([word] in mig.LISTINGS for word in rest))
    if changes_mig or "persistence" in given or rest in RESETS:
        _change(hardware, given, rest)
        return
    if rest in GPU_LISTS and "id" in given:
        raise Failure(
            "ERROR: Option -i is not valid for this command. Please run 'nvidia-smi -h' for help.\n", 2
        )
    gpus = _select(every, given.get("id"))
    _require_answer(gpus)
    if rest[:1] == ["mig"]:
        mig.command(rest[1:], hardware.model, gpus)
    elif not rest and ("gpus" in given or "apps" in given):
        _query(hardware, gpus, len(every), given)
    elif rest in GPU_LISTS:
        _list(hardware, gpus)
    elif sorted(rest) in (["-q", "-x"], ["--query", "--xml-format"]):
        print(readings.xml(hardware, gpus, len(every)))
    elif rest in (["nvlink", "-s"], ["nvlink", "--status"]):
        _links(hardware, gpus)
    elif rest in (["topo", "-m"], ["topo", "--matrix"]):
        _topology(hardware, gpus)
    elif not rest:
        print(f"NVIDIA-SMI {driver.loaded_version()}, the lab's stand-in. These GPUs are simulated.")
        _list(hardware, gpus)
    else:
        raise unknown("nvidia-smi", words)


def _select(every: list[Gpu], wanted: str | None) -> dict[int, Gpu]:
    names = set((wanted or "").lower().split(","))
    gpus = {
        index: gpu
        for index, gpu in enumerate(every)
        if wanted is None
        or names & {str(index), gpu["uuid"].lower(), gpu["address"], f"0000{gpu['address']}"}
    }
    if not gpus:
        raise Failure("No devices were found", 6)
    return gpus


def _require_answer(gpus: dict[int, Gpu]) -> None:
    for index, gpu in gpus.items():
        if driver.is_lost(gpu):
            is_hung = gpu["cure"] == faults.RESET
            reason = "Unknown Error" if is_hung else "GPU is lost.  Reboot the system to recover this GPU"
            raise Failure(
                f"Unable to determine the device handle for GPU{index}: {gpu['address'].upper()}: {reason}\n",
                15,
            )


def _version() -> None:
    version = driver.loaded_version()
    cuda = readings.CUDA[driver.branch(version)]
    rows = {"NVIDIA-SMI version": version, "NVML version": version.rpartition(".")[0]}
    if driver.branch(version) < readings.FIRST_BRANCH_WITH_KMD:
        rows |= {"DRIVER version": version, "CUDA Version": cuda}
    else:
        rows["DRIVER version"] = 'Deprecated, see "KMD version" instead'
        rows["CUDA version"] = 'Deprecated, see "CUDA UMD version" instead'
        rows |= {"KMD version": version, "CUDA UMD version": cuda}
    for label, value in rows.items():
        print(f"{label:<20}: {value}")


def _title(hardware: Hardware, index: int, gpu: Gpu) -> str:
    return f"GPU {index}: {hardware.model.name} (UUID: {gpu['uuid']})"


def _list(hardware: Hardware, gpus: dict[int, Gpu]) -> None:
    for index, gpu in gpus.items():
        print(_title(hardware, index, gpu))
        for number, each in enumerate(mig.devices(gpu)):
            name = mig.profiles(hardware.model)[each["profile"]].name
            print(f"  MIG {name:<11} Device {number:2}: (UUID: {each['uuid']})")


def _links(hardware: Hardware, gpus: dict[int, Gpu]) -> None:
    # The real nvidia-smi prints nothing for a GPU without NVLinks, not even the GPU's name.
    if not hardware.model.nvlinks:
        return
    for index, gpu in gpus.items():
        print(_title(hardware, index, gpu))
        for link in range(hardware.model.nvlinks):
            print(f"\t Link {link}: {hardware.model.link_speed} GB/s")


def _topology(hardware: Hardware, gpus: dict[int, Gpu]) -> None:
    """Prints the paths between the GPUs. The real matrix also has the RDMA adapters, and a legend after it."""
    path = f"NV{hardware.model.nvlinks}" if hardware.model.nvlinks else "SYS"
    columns = [*(f"GPU{index}" for index in gpus), "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"]
    # The real header is underlined even when the output is no terminal.
    print("\t\x1b[4m" + "\t".join(columns) + "\x1b[0m")
    for index in gpus:
        paths = (" X " if other == index else path for other in gpus)
        print(f"GPU{index}", *paths, f"0-{(os.cpu_count() or 1) - 1}", 0, "", "N/A", sep="\t")


def _query(hardware: Hardware, gpus: dict[int, Gpu], count: int, given: dict[str, str]) -> None:
    style = given.get("format", "").split(",")
    # Driver 580 also answers without --format, but its help calls the option mandatory, so no caller may omit it.
    if "csv" not in style:
        raise Failure("\"--format=\" switch is missing. Please run 'nvidia-smi -h' for help.", 2)
    jobs = clients.jobs()
    rows = []
    for index, gpu in gpus.items():
        pids = [pid for pid, minor in jobs if minor == gpu["minor"]]
        values = readings.fields(hardware, index, gpu, count, len(pids))
        rows += [values] if "gpus" in given else [_app(values, pid) for pid in pids]
    known = values if "gpus" in given else _app(values, 0)
    aliases = (
        readings.ALIASES if "gpus" in given else {"name": "process_name", "used_memory": "used_gpu_memory"}
    )
    names = []
    for asked in given.get("gpus", given.get("apps", "")).split(","):
        name = aliases.get(asked.strip(), asked.strip()).replace("clocks_throttle_", "clocks_event_")
        if name not in known:
            raise Failure(f'Field "{asked}" is not a valid field to query.\n', 2)
        names.append(name)
    if "noheader" not in style:
        print(", ".join(f"{name} [{readings.unit(name)}]".removesuffix(" []") for name in names))
    for row in rows:
        units = [
            "" if "nounits" in style or row[name] == readings.NONE else readings.unit(name) for name in names
        ]
        cells = [readings.cell(name, row[name]) for name in names]
        print(", ".join(f"{cell} {unit}".strip() for cell, unit in zip(cells, units, strict=True)))


def _app(gpu: dict[str, object], pid: int) -> dict[str, object]:
    return {
        "timestamp": gpu["timestamp"],
        **{alias: gpu[name] for alias, name in readings.ALIASES.items() if alias.startswith("gpu_")},
        "pid": pid,
        "process_name": clients.name(pid),
        "used_gpu_memory": readings.JOB_MIB,
    }


def _change(hardware: Hardware, given: dict[str, str], rest: list[str]) -> None:
    if os.geteuid():
        raise Failure("Insufficient Permissions\nTerminating early due to previous errors.", 4)
    with kernel_lock():
        every = driver.connect()
        gpus = _select(every, given.get("id"))
        # A GPU whose firmware hangs can still be reset, and its persistence mode can be turned off before that.
        reaches_hung = rest in RESETS or "persistence" in given
        needed = {
            index: gpu for index, gpu in gpus.items() if not (reaches_hung and gpu["cure"] == faults.RESET)
        }
        if rest in RESETS and any(map(driver.is_lost, needed.values())):
            gpu_fault.record_reset()
        _require_answer(needed)
        try:
            if rest in RESETS:
                gpu_reset.reset(list(gpus.values()))
                return
            if rest[:1] == ["mig"]:
                mig.command(rest[1:], hardware.model, gpus)
                return
            is_on = SWITCH.get(given.get("mig", given.get("persistence", "")).upper())
            if is_on is None or rest:
                raise Failure(
                    "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.", 2
                )
            for gpu in gpus.values():
                if "mig" in given:
                    _set_mig(hardware, gpu, is_on)
                else:
                    gpu["persistent"] = is_on
                    print(f"{readings.switch(is_on)} persistence mode for GPU {readings.bus_id(gpu)}.")
            print("All done.")
        finally:
            driver.save(every)


def _set_mig(hardware: Hardware, gpu: Gpu, is_on: bool) -> None:
    verb, what = "enable" if is_on else "disable", f"MIG Mode for GPU {readings.bus_id(gpu)}"
    if not hardware.model.mig_gb:
        raise Failure(f"Unable to {verb} {what}: Not Supported", 3)
    if is_on != gpu["mig"] and (gpu["instances"] or mig.is_busy(gpu)):
        raise Failure(f"Unable to {verb} {what}: In use by another client", 255)
    gpu["mig"] = is_on
    print(f"{verb.capitalize()}d {what}")
