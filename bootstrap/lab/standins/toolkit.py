"""Mocks of nvidia-ctk and nvidia-container-runtime. Devices are plain files, bind-mounted into containers."""

import json
import os
import re
import signal
import sys
import tomllib
from pathlib import Path
from typing import Any

from . import driver, mig, modules
from .system import Failure, at, options, read, unknown, write

CONFIG = "/etc/nvidia-container-runtime/config.toml"
DEVICE_LIST = "/var/run/nvidia-container-devices/"
SHARED_DEVICES = ("/dev/nvidiactl", "/dev/nvidia-uvm")


def device_files() -> dict[str, list[str]]:
    """Maps each name of a GPU or MIG device (index, UUID or "all") to its device files."""
    files: dict[str, list[str]] = {}
    for index, gpu in enumerate(driver.connect()):
        names = [] if gpu["mig"] else [str(index), gpu["uuid"]]
        for number, each in enumerate(mig.devices(gpu)):
            names += [f"{index}:{number}", each["uuid"]]
        files |= {name: [f"/dev/nvidia{gpu['minor']}"] for name in names}
    return {**files, "all": sorted({file for each in files.values() for file in each})}


def shared_files() -> list[str]:
    return [file for file in SHARED_DEVICES if at(file).exists()]


def ctk(version: str, words: list[str]) -> None:
    given, rest = options(words, {"--output": "output"})
    rest = [word for word in rest if word not in ("--quiet", "--debug")]
    if rest in (["--version"], ["-v"]):
        print(f"NVIDIA Container Toolkit CLI version {version}")
    elif rest == ["cdi", "generate"]:
        if "output" in given:
            write(at(given["output"]).parent, {at(given["output"]).name: _specification()})
        else:
            print(_specification())
    elif rest == ["system", "create-device-nodes", "--control-devices"]:
        if "nvidia_uvm" not in modules.loaded():
            raise Failure("failed to create NVIDIA control device nodes: failed to determine major")
        for device in modules.DEVICE_OWNERS:
            at(f"/dev/{device}").touch()
    elif rest == ["cdi", "list"]:
        specifications = [*at("/etc/cdi").glob("*.yaml"), *at("/var/run/cdi").glob("*.yaml")]
        names = sorted({name for file in specifications for name in re.findall('- name: "(.*)"', read(file))})
        print(f"INFO[0000] Found {len(names)} CDI devices", file=sys.stderr)
        for name in names:
            print(f"nvidia.com/gpu={name}")
    else:
        raise unknown("nvidia-ctk", words)


def _specification() -> str:
    def edits(files: list[str]) -> str:
        return json.dumps(
            {"mounts": [{"hostPath": f, "containerPath": f, "options": ["bind"]} for f in files]}
        )

    try:
        devices = device_files()
    except Failure as failure:
        raise Failure(f"failed to generate CDI spec: failed to initialize NVML: {failure}") from None
    lines = ["---", "cdiVersion: 0.5.0", "kind: nvidia.com/gpu", "devices:"]
    for name, files in devices.items():
        lines += [f'  - name: "{name}"', f"    containerEdits: {edits(files or shared_files())}"]
    return "\n".join([*lines, f"containerEdits: {edits(shared_files())}"])


def create(words: list[str]) -> None:
    """Wraps `runc create`, and gives the container the GPUs that it requests.

    A container that names its GPUs starts with their device files open, so it looks like a GPU job. A container that
    requests "all", such as the device plugin's, gets the files but does not hold them open.
    """
    allotted = [name for name in inject(words) if name != "all"]
    files = sorted({file for name in allotted for file in device_files()[name]})
    for number, file in enumerate(files, start=3):
        os.dup2(os.open(file, os.O_RDONLY), number)
        os.set_inheritable(number, True)
    position = words.index("create") + 1
    # Python ignores these signals, and the container would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execvp("runc", ["runc", *words[:position], f"--preserve-fds={len(files)}", *words[position:]])


def inject(words: list[str]) -> list[str]:
    """Adds the GPUs that a container requests, and may have, to the container's OCI bundle. Returns their names."""
    file = Path(options(words, {"--bundle": "bundle", "-b": "bundle"})[0].get("bundle", ".")) / "config.json"
    container = json.loads(file.read_text())
    if not (names := _requested(container)):
        return []
    known = device_files()
    if absent := [name for name in names if name not in known]:
        raise Failure(f"failed to inject CDI devices: unresolvable CDI devices {', '.join(absent)}")
    mounts = container.setdefault("mounts", [])
    wanted = {*shared_files(), *(path for name in names for path in known[name])}
    for path in sorted(wanted - {mount["destination"] for mount in mounts}):
        mounts.append({"destination": path, "source": path, "type": "bind", "options": ["bind"]})
    file.write_text(json.dumps(container))
    return names


def _requested(container: dict[str, Any]) -> list[str]:
    config = tomllib.loads(read(at(CONFIG)))
    if config.get("accept-nvidia-visible-devices-as-volume-mounts", False):
        listed = [
            mount["destination"]
            for mount in container.get("mounts", [])
            if mount.get("source") == "/dev/null"
        ]
        if names := [path.removeprefix(DEVICE_LIST) for path in listed if path.startswith(DEVICE_LIST)]:
            return names
    process = container["process"]
    is_privileged = "CAP_SYS_ADMIN" in process.get("capabilities", {}).get("bounding", [])
    if not is_privileged and not config.get("accept-nvidia-visible-devices-envvar-when-unprivileged", True):
        return []
    value = dict(entry.split("=", 1) for entry in process.get("env", [])).get("NVIDIA_VISIBLE_DEVICES", "")
    return [
        name.removeprefix("nvidia.com/gpu=") for name in value.split(",") if name not in ("", "void", "none")
    ]
