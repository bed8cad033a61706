"""The names, addresses and paths of a lab and its hosts."""

import hashlib
import re
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

from bootstrap.errors import Problem, Refused

# The state is kept outside the lab's directory, so that `lab down` works after the user has deleted that directory.
STATE = Path("/var/lib/bootstrap-lab")
ADDRESSES = IPv4Network("10.77.0.0/16")
DEFAULT_SUITE = "trixie"
USER = "lab"
MIRROR_NAME = "mirror.lab"
REGISTRY_PORT = 5000


@dataclass(frozen=True)
class Kind:
    group: str
    prefix: str
    offset: int
    most: int


CONTROL_PLANE = Kind("control_plane", "cp", offset=10, most=9)
WORKERS = Kind("workers", "w", offset=20, most=200)
KINDS = (CONTROL_PLANE, WORKERS)


@dataclass(frozen=True)
class Lab:
    directory: Path

    @classmethod
    def at(cls, directory: Path) -> "Lab":
        return cls(directory.resolve())

    @property
    def name(self) -> str:
        """The lab's name, which is also the name of its network namespace."""
        return "lab-" + hashlib.sha256(bytes(self.directory)).hexdigest()[:10]

    @property
    def state(self) -> Path:
        return STATE / self.name

    @property
    def namespace(self) -> Path:
        return Path("/run/netns") / self.name

    @property
    def inventory(self) -> Path:
        return self.directory / "inventory.ini"

    @property
    def ssh_config(self) -> Path:
        return self.directory / "ssh_config"

    @property
    def known_hosts(self) -> Path:
        return self.directory / "known_hosts"

    @property
    def key(self) -> Path:
        return self.directory / "id_ed25519"

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that the lab writes in the user's directory."""
        return self.inventory, self.ssh_config, self.known_hosts, self.key

    @property
    def has_vms(self) -> bool:
        """Whether the lab's hosts are virtual machines rather than containers."""
        return (self.state / "vms").exists()

    def use_vms(self) -> None:
        (self.state / "vms").touch()

    @property
    def mirrors_off(self) -> Path:
        """This file exists while `lab mirrors off` keeps the lab from serving packages, charts and images."""
        return self.state / "mirrors-off"

    @property
    def bmc_state(self) -> Path:
        """The folder of the lab's BMCs. It exists only in a lab that was given --bmc."""
        return self.state / "bmc"

    @property
    def subnet(self) -> IPv4Network:
        return IPv4Network((self.state / "subnet").read_text())

    @property
    def gateway(self) -> str:
        return str(self.subnet[1])

    @property
    def api_vip(self) -> str:
        return str(self.subnet[10])

    def hosts(self) -> list["Host"]:
        names = {path.name for path in self.state.glob("hosts/*")}
        every = (Host(self, kind, number) for kind in KINDS for number in range(1, kind.most + 1))
        return [host for host in every if host.name in names]

    def host(self, name: str) -> "Host":
        hosts = {host.name: host for host in self.hosts()}
        if not hosts:
            raise Refused(Problem(f"There is no lab in {self.directory}.", "Run `bootstrap lab up` first."))
        if name not in hosts:
            raise Refused(f"The lab has no host {name}. It has {', '.join(hosts)}.")
        return hosts[name]

    def refuse_unquotable_directory(self) -> None:
        if found := re.search(r"""["\\%${}\x00-\x1f]""", str(self.directory)):
            raise Refused(
                Problem(
                    f"The lab's path contains {found[0]!r}, which SSH or Ansible would misread.",
                    "Choose another --dir.",
                )
            )


@dataclass(frozen=True)
class Host:
    lab: Lab
    kind: Kind
    number: int

    @property
    def name(self) -> str:
        return f"{self.kind.prefix}{self.number}"

    @property
    def address(self) -> str:
        return str(self.lab.subnet[self.kind.offset + self.number])

    @property
    def container(self) -> str:
        return f"{self.lab.name}-{self.name}"

    @property
    def state(self) -> Path:
        return self.lab.state / "hosts" / self.name

    @property
    def runs_pods(self) -> bool:
        return not (self.state / "no-pods").exists()

    def forbid_pods(self) -> None:
        (self.state / "no-pods").touch()

    @property
    def is_blank(self) -> bool:
        """Whether the host is a virtual machine that the lab made without an OS, even if it has one now."""
        return (self.state / "blank").exists()

    def leave_blank(self) -> None:
        (self.state / "blank").touch()

    @property
    def suite(self) -> str:
        """The Debian release that the host was created with. A wipe installs the same release."""
        file = self.state / "suite"
        return file.read_text() if file.exists() else DEFAULT_SUITE

    def use_suite(self, suite: str) -> None:
        (self.state / "suite").write_text(suite)

    @property
    def seed(self) -> Path:
        """The folder with the host's identity, simulated hardware and injected faults. The host cannot write to it."""
        return self.state / "seed"

    @property
    def power(self) -> Path:
        """The folder in which a container host records its GPU resets, and whether it powered off or rebooted.

        The host can write there, so the lab distrusts the folder: it reads the files' names, and never their content.
        """
        return self.state / "power"
