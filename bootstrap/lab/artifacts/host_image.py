"""The image that every host starts from: bare Debian, the lab's mirror and the stand-ins."""

import tarfile
from fnmatch import fnmatch
from pathlib import Path

from bootstrap.lab.artifacts import debian, launcher, oci
from bootstrap.lab.artifacts.cache import FILES, Progress, cached
from bootstrap.lab.layout import MIRROR_NAME

# The module and function in standins/ behind each program.
PROGRAMS = {
    **{f"usr/sbin/{name}": ("kmod", name) for name in ("modprobe", "rmmod", "modinfo", "lsmod")},
    "usr/bin/lsmod": ("kmod", "lsmod"),
    "usr/sbin/dcb": ("dcb", "main"),
    f"{launcher.HOME}/kernel": ("kernel", "main"),
    f"{launcher.HOME}/nvidia-device-plugin": ("device_plugin", "main"),
}
# Installing the real program must not replace its stand-in.
DIVERTED = [*(path for path in PROGRAMS if not path.startswith(launcher.HOME)), "usr/sbin/opensm"]
DIVERSIONS = "var/lib/dpkg/diversions"
LEFT_OUT = (
    *DIVERTED,
    "dev/*",
    "etc/apt/apt.conf.d/99mmdebstrap",
    "etc/apt/sources.list",
    "etc/dpkg/dpkg.cfg.d/99mmdebstrap",
    # Each host gets its own at first boot.
    "etc/hostname",
    "etc/machine-id",
    "etc/resolv.conf",
    "etc/ssh/ssh_host_*",
    "var/lib/dbus/machine-id",
    "usr/share/doc/*",
    "usr/share/info/*",
    "usr/share/locale/*",
    "usr/share/man/*/*",
)
# The first has nobody to serve; the timers would take the dpkg lock at a random moment.
MASKED_UNITS = ("console-getty.service", "apt-daily.timer", "apt-daily-upgrade.timer")


def build(progress: Progress) -> Path:
    system = debian.host_system(progress)

    def fill(directory: Path) -> None:
        layout = oci.Layout(directory)
        with layout.layer() as layer:
            _copy_system(system, layer)
            _add_lab(system, layer)
            _add_stand_ins(layer)
        layout.publish([layer.blob])

    recipe: list[str | Path] = [system.name, MIRROR_NAME, FILES / "host", Path(__file__), Path(oci.__file__)]
    recipe += [Path(launcher.__file__), *sorted(launcher.SOURCE.glob("*.py"))]
    return cached("host", recipe, fill, "the host image", progress)


def _mirrored(url: str) -> str:
    return f"http://{MIRROR_NAME}/{debian.archive_name(url)}"


def _list_prefix(url: str) -> str:
    """apt names each index after the URL that it came from."""
    return f"var/lib/apt/lists/{url.partition('://')[2].replace('/', '_')}_"


def _copy_system(system: Path, layer: oci.Layer) -> None:
    renames = {_list_prefix(url): _list_prefix(_mirrored(url)) for url in debian.archives(system).values()}
    with tarfile.open(system / "root.tar") as source:
        for entry in source:
            path = entry.name.removeprefix("./")
            if any(fnmatch(path, pattern) for pattern in LEFT_OUT):
                continue
            if path == DIVERSIONS and (present := source.extractfile(entry)):
                layer.file(path, _with_diversions(present.read().decode()).encode())
                continue
            for old, new in renames.items():
                path = path.replace(old, new)
            entry.name = path
            entry.pax_headers = {key: value for key, value in entry.pax_headers.items() if key != "path"}
            layer.tar.addfile(entry, source.extractfile(entry) if entry.isreg() else None)


def _with_diversions(present: str) -> str:
    new = [path for path in DIVERTED if f"/{path}" not in present.split()]
    return present + "".join(f"/{path}\n/{path}.distrib\n:\n" for path in new)


def _add_stand_ins(layer: oci.Layer) -> None:
    for file in sorted(launcher.SOURCE.glob("*.py")):
        layer.file(f"{launcher.HOME}/standins/{file.name}", file.read_bytes())
    for path, entry in PROGRAMS.items():
        layer.file(path, launcher.script(*entry).encode(), 0o755)
    layer.link("usr/lib/systemd/system/sysinit.target.wants/lab-hardware.service", "../lab-hardware.service")


def _add_lab(system: Path, layer: oci.Layer) -> None:
    sources = "".join(f"deb {_mirrored(url)} {suite} main\n" for url, suite in debian.sources(system))
    layer.file("etc/apt/sources.list", sources.encode())
    for unit in MASKED_UNITS:
        layer.link(f"etc/systemd/system/{unit}", "/dev/null")
    for file in sorted((FILES / "host").rglob("*")):
        if file.is_file():
            # Modes come from here, as an installed wheel need not keep them.
            path, content = str(file.relative_to(FILES / "host")), file.read_bytes()
            mode = 0o440 if "sudoers" in path else 0o755 if content.startswith(b"#!") else 0o644
            layer.file(path, content, mode)
