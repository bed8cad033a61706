"""Reads and verifies containerd's version and its effective configuration, from `containerd config dump`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .. import files
from ..shell import HostError, attempt, last_lines, run


def version_of(binary: str) -> str:
    """Returns the program's version, or "" if the program is missing."""
    found = re.search(r" v?(\d+\.\d+\.\d+)", attempt([binary, "--version"]).out)
    return found[1] if found else ""


def has_deprecated_keys() -> bool:
    """Whether bootstrap wrote the present configuration with the keys that containerd 2 deprecates."""
    config = files.read("/etc/containerd/config.toml")
    return "# Managed by bootstrap" in config and "\nenable_cdi = " in config and "\nbin_dir = " in config


def parse_dump(dump: str) -> dict[str, str]:
    """Maps the full dotted name of each key in `containerd config dump` to its value, without quotes.

    The dump is parsed by hand, because Python 3.9 has no TOML parser.
    """
    values, table = {}, ""
    for line in dump.splitlines():
        if header := re.fullmatch(r"\s*\[+(.*?)\]+\s*", line):
            table = re.sub("[\"']", "", header[1]) + "."
        elif pair := re.fullmatch(r"\s*(\S+) = (.*)", line):
            values[table + pair[1].strip("\"'")] = pair[2].strip("\"'")
    return values


def differences(values: Mapping[str, str], pause_image: str, data_dir: str) -> list[str]:
    found = []
    runtimes = [
        key[: -len(".runtime_type")] for key in values if re.search(r"\.runtimes\.[^.]+\.runtime_type$", key)
    ]
    for runtime in runtimes:
        uses_runc = values[f"{runtime}.runtime_type"] == "io.containerd.runc.v2"
        if uses_runc and values.get(f"{runtime}.options.SystemdCgroup") != "true":
            found.append(f"runtime {runtime.rpartition('.')[2]} does not use systemd cgroups")
    if not runtimes:
        found.append("it has no runtime")
    pause = [
        value for key, value in values.items() if key.endswith((".sandbox_image", ".pinned_images.sandbox"))
    ]
    if pause_image not in pause:
        found.append(f"its pause image is {', '.join(pause) or 'unset'}, not {pause_image}")
    if values.get("root") != data_dir:
        found.append(f"its data is in {values.get('root')}, not {data_dir}")
    return found


def verify(version: str, pause_image: str, data_dir: str) -> None:
    found = differences(parse_dump(run(["containerd", "config", "dump"])), pause_image, data_dir)
    served = re.findall(r"Version:\s+v?([\d.]*\d)", run(["ctr", "version"]))[-1]
    if served != version:
        found.append(f"version {served} answers, not {version}")
    for plugin in run(["ctr", "plugins", "list"]).splitlines():
        if re.search(r"\bcri\b", plugin) and plugin.split()[-1] != "ok":
            log = attempt(
                ["journalctl", "--unit=containerd", "--grep=failed to load plugin", "--lines=2", "-ocat"]
            )
            found.append(f"its CRI plugin did not load:{last_lines(log.out)}")
            break
    if found:
        raise HostError(f"containerd runs, but {'; '.join(found)}. Check containerd_cri_options.")
