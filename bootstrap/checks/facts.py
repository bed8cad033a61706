"""One host's evidence, read: any subset of the files that `collect` saves."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from bootstrap.checks import gpu_readings, link_readings, records
from bootstrap.checks.gpu_readings import Gpu, Report
from bootstrap.checks.link_readings import Bus, Nvlinks, Port
from bootstrap.host import evidence, nvidia_smi, nvswitch, xid
from bootstrap.host.evidence import HostFacts

T = TypeVar("T")

# Why nothing could be collected.
UNREACHABLE = "unreachable.txt"
SMI_CSV, SMI_TEXT = "nvidia-smi.csv", "nvidia-smi.txt"
# A file under any other name is known by what it holds. The first that matches counts.
_SIGNS = {
    evidence.SMI: r"<nvidia_smi_log",
    SMI_TEXT: r"=+NVSMI LOG=+",
    SMI_CSV: r"\A[\w.\[\]%, ]*\b(pci\.bus_id|uuid|temperature\.gpu|driver_version)\b[\w.\[\]%, ]*\n",
    evidence.NVLINK: r"^GPU \d+: .*\n(\s*Link \d+: (\S+ GB/s|<inactive>)|Nvlink|NVML)",
    evidence.GPU_LIST: r"\AGPU \d+: .*\(UUID",
    evidence.TOPOLOGY: r"GPU0\s.*CPU Affinity",
    evidence.IBSTAT: r"^CA '",
    evidence.SYSFS: r"/ports/\d+/state:",
    evidence.LSPCI: r"\A([0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}\.\d ",
    evidence.DMESG: r"NVRM: |\] Linux version ",
    evidence.FABRIC_LOG: r"^\[[^\]\n]*\] \[(INFO|ERROR)\] \[tid ",
}
NAMES = {*_SIGNS, evidence.HOST, UNREACHABLE}
_SMI_FAILURE = re.compile(
    r"^(NVIDIA-SMI (has failed|couldn't)|Failed to initialize NVML|Unable to determine the device handle"
    r"|No devices were found).*",
    re.MULTILINE,
)
_MODEL = re.compile(r"(?:<product_name>|Product Name +: )([^<\n]{1,80})[<\n]")
_SWITCH_ERROR = re.compile(r"SXid \(PCI:([0-9a-fA-F:.]+)\): (\d+), (Fatal|Non-fatal)")
# What of a transcript is read. The rest, such as help texts, could be taken for something else.
_READ_COMMAND = re.compile(
    r"nvidia-smi (-q|-L|topo|nvlink|--query-gpu)|ibstat|lspci|dmesg|journalctl|\b(cat|grep|tail) "
)
# A bare `$`, or a shell's usual prompt such as `root@gpu01:~#` or `[me@gpu01 ~]$`.
_PROMPT = re.compile(r"^(?:(?:# )?\$|(?:\(\S+\) )?\[?[\w.-]+@[\w.-]+[: ][^\n#$]*[#$]) (.*)\n", re.MULTILINE)
# A time stamp of dmesg or of syslog, or what only a kernel says.
_KERNEL_LINE = re.compile(r"\[[^\]\n]*\d[^\]\n]*\]| kernel: |NVRM|Linux version|\w{4}:\w\w:\w\w\.\d")


@dataclass(frozen=True)
class Subject:
    """What the inventory says about a host."""

    name: str
    settings: Mapping[str, Any]
    pool: str = ""
    # Empty for a host that no inventory describes.
    node_name: str = ""
    worker: bool = True
    labels: Mapping[str, str] = field(default_factory=dict)


def _sections(text: str) -> Iterator[str]:
    """A transcript has the output of several commands, each after a line with a prompt and the command."""
    before, *parts = _PROMPT.split(text)
    yield before
    for command, output in zip(parts[::2], parts[1::2], strict=True):
        # With one command there is nothing to mistake its output for.
        if _READ_COMMAND.search(command) or sum(map(bool, parts[::2])) == 1:
            yield re.sub(r"\A(#.*\n|\n)*", "", output).partition("\n#")[0] + "\n"


def kinds_in(text: str) -> dict[str, str]:
    """By its proper name, each output that the text holds."""
    kinds = {
        next((kind for kind, sign in _SIGNS.items() if re.search(sign, part, re.MULTILINE)), ""): part
        for part in _sections(text)
    }
    kinds.pop("", None)
    # Outputs that were joined without prompts, as in nvidia-bug-report.log, count as one kind and a log.
    return kinds | ({evidence.DMESG: text} if "NVRM: Xid" in text else {})


def _by_kind(files: Mapping[str, str]) -> tuple[dict[str, tuple[str, str]], list[str]]:
    """Each kind's file name and text, and the files that are of no known kind."""
    found, unknown = {}, []
    # Files under their proper names come last, and so count.
    for name in sorted(files, key=lambda name: (name in NAMES, name)):
        if name in NAMES and name != SMI_TEXT:
            found[name] = name, files[name]
            continue
        kinds = kinds_in(files[name])
        if not kinds and name == SMI_TEXT:
            kinds[name] = files[name]
        found |= {kind: (name, part) for kind, part in kinds.items()}
        unknown += [name] * (not kinds)
    return found, unknown


class Facts:
    """An attribute is None where its file is absent or damaged. The files' text is not kept."""

    def __init__(self, subject: Subject, files: Mapping[str, str], unreadable: Mapping[str, str]) -> None:
        self.subject, self.name, self.settings = subject, subject.name, subject.settings
        # By file, what is wrong with it.
        self.damaged = dict(unreadable)
        texts, unknown = _by_kind(files)
        self.damaged |= {name: "it is empty" for name in unknown if not files[name].strip()}
        self.unknown_files = [name for name in unknown if name not in self.damaged]
        # Formats without a closing line may have been cut short, if these have less in them than expected.
        self.unterminated = {kind for kind, (_, text) in texts.items() if not text.endswith("\n")}
        names_read = {name for name, _ in texts.values()}
        self.files_read = len(names_read)
        self.duplicates = sorted(files.keys() - names_read - set(unknown))

        def read(kind: str, reader: Callable[[str], T]) -> T | None:
            name, text = texts.get(kind, ("", ""))
            try:
                if "\0" in text or text.count("\ufffd") * 10 > len(text):
                    raise ValueError("it is not text")
                return reader(text) if name else None
            except ValueError as error:
                self.damaged[name] = str(error) if text.strip() else "it is empty"
                return None

        self.unreachable = read(UNREACHABLE, str.strip)
        self.host: HostFacts | None = read(evidence.HOST, lambda text: records.parse(text, HostFacts))
        if evidence.DMESG in texts:
            name, log = texts[evidence.DMESG]
            # A crash leaves a run of NULs in a log.
            texts[evidence.DMESG] = name, log.replace("\0", "")
            # Only `collect`, which keeps the hardware's lines alone, leaves an empty one that means no Xids.
            if not self.host and not _KERNEL_LINE.search(log):
                del texts[evidence.DMESG]
                self.damaged[name] = (
                    f"it is no kernel log: {log.strip()[:100]!r}" if log.strip() else "it is empty"
                )
        self.errors = self.host["errors"] if self.host else {}
        self.smi_error = self.errors.get(evidence.SMI, "")
        reports = []
        for kind, reader in (
            (evidence.SMI, gpu_readings.from_xml),
            (SMI_TEXT, gpu_readings.from_text),
            (SMI_CSV, gpu_readings.from_csv),
        ):
            reports.append(read(kind, reader))
            if kind in texts and (failure := _SMI_FAILURE.search(texts[kind][1])):
                # The file is whole: this is all that nvidia-smi said.
                self.smi_error = failure[0][:300].rstrip(".")
                self.damaged.pop(texts[kind][0], None)
        self.report: Report | None = next(filter(None, reports), None)
        # Even a damaged report may say which hosts are its peers.
        self._named_models = (
            set()
            if self.report
            else {
                name
                for kind in (evidence.SMI, SMI_TEXT)
                for name in _MODEL.findall(texts.get(kind, ("", ""))[1])
            }
        )
        self.mig_devices: dict[int, list[str]] | None = read(evidence.GPU_LIST, nvidia_smi.parse_mig_devices)
        self.nvlinks: dict[int, Nvlinks] | None = read(evidence.NVLINK, link_readings.nvlinks)
        self.topology = read(evidence.TOPOLOGY, link_readings.topology)
        self.bus: Bus | None = read(evidence.LSPCI, link_readings.bus)
        self.xids = read(evidence.DMESG, _xids)
        self.switch_errors = read(evidence.DMESG, lambda log: sorted(set(_SWITCH_ERROR.findall(log))))
        self.fabric_errors = read(evidence.FABRIC_LOG, _fabric_errors)
        self.ports = self._merge(
            read(evidence.SYSFS, link_readings.from_sysfs), read(evidence.IBSTAT, link_readings.from_ibstat)
        )
        if self.host and self.ports is not None and len(self.ports) < len(self.host["ports"]):
            name, _ = texts.get(evidence.SYSFS) or texts[evidence.IBSTAT]
            self.damaged.setdefault(name, f"it is cut short, since {evidence.HOST} has more ports")
            self.ports = None

    def _merge(self, sysfs: list[Port] | None, ibstat: list[Port] | None) -> list[Port] | None:
        """Only sysfs has the counters, and only the host knew which ports manage NVSwitches."""
        if sysfs is None and ibstat is None:
            return [] if self.host and not self.host["ports"] else None
        ports = {port.key: port for port in sysfs or ()}
        for port in ibstat or ():
            port.counters = ports[port.key].counters if port.key in ports else {}
            ports[port.key] = port
        if self.host:
            ports = {key: port for key, port in ports.items() if key in self.host["ports"]}
            for key, port in ports.items():
                port.wiring = self.host["ports"][key]
        return list(ports.values())

    @cached_property
    def gpus(self) -> list[Gpu]:
        """Those that answer."""
        return [gpu for gpu in self.report.gpus if not is_lost(gpu)] if self.report else []

    @cached_property
    def gpu_buses(self) -> list[str] | None:
        """The GPUs that are on the PCI bus, whether or not they answer."""
        return list(self.host["gpus"]) if self.host else self.bus.gpus if self.bus else None

    @cached_property
    def gpu_count(self) -> int | None:
        if self.report:
            return len(self.gpus)
        listed = self.gpu_buses if self.gpu_buses is not None else self.nvlinks or self.mig_devices or None
        return None if listed is None else len(listed)

    @cached_property
    def model(self) -> str:
        models = [gpu["model"] for gpu in self.gpus] or [each.model for each in (self.nvlinks or {}).values()]
        return " and ".join(sorted(set(filter(None, models or self._named_models))))

    @property
    def driver(self) -> evidence.Driver | None:
        return self.host["driver"] if self.host else None

    @property
    def driver_version(self) -> str:
        return (self.report.driver if self.report else "") or (self.driver["loaded"] if self.driver else "")

    @property
    def has_switches(self) -> bool:
        if self.driver:
            return self.driver["fabric_manager_runs"] is not None
        return bool(self.bus and self.bus.nvswitches)

    def gpu_part(self, index: int) -> str:
        return next((gpu.part for gpu in self.gpus if gpu.index == index), f"GPU {index}")

    def gpu_at(self, bus: str) -> str:
        """Xids leave out the function."""
        return next((gpu.part for gpu in self.gpus if gpu.bus.startswith(bus)), f"GPU at {bus}")

    def lack(self, *names: str) -> str:
        """Why none of these files has anything to judge."""
        for name in names:
            if name in self.damaged:
                return f"{name} cannot be read: {self.damaged[name]}"
            if name in self.errors:
                return f"{name} could not be collected: {self.errors[name]}"
        return f"There is no {' or '.join(names)}"


def is_lost(gpu: Gpu) -> bool:
    return any(nvidia_smi.FAULT.search(gpu[name]) for name in ("model", "uuid", "persistence", "temperature"))


def _xids(log: str) -> list[xid.Xid]:
    if log.lstrip().startswith("dmesg:"):
        raise ValueError(f"it holds only dmesg's complaint, {log.strip()[:100]!r}")
    return xid.parse(log)


def _fabric_errors(log: str) -> list[str]:
    """The log outlives a restart of Fabric Manager, which trains the links anew."""
    return [line[:300] for line in nvswitch.log_errors(log.rpartition("Fabric Manager version")[2])[-100:]]
