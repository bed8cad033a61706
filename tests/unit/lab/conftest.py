import json
import os
from pathlib import Path

import pytest

from bootstrap.lab.standins import driver, kernel, kmod, modules, smi, system
from bootstrap.lab.standins.hardware import Hardware
from bootstrap.lab.standins.system import Failure, at, link, write

RECORDINGS = Path(__file__).parents[4] / "shared/recordings"


class Server:
    """The lab's mock programs, with a temporary directory as their root."""

    def __init__(self, capsys):
        self.capsys = capsys

    def boot(self, *parts):
        hardware = Hardware(*parts)
        write(at("/run/lab"), {"hardware.json": json.dumps(hardware._asdict()), "modules": ""})
        for port in hardware.ports:
            write(at("/run/lab/net") / port.interface, {"carrier": 1, "operstate": "up"})
        for directory in ("/dev", "/proc", f"/lib/modules/{modules.kernel()}/build", driver.LIBRARIES):
            at(directory).mkdir(parents=True)
        kernel.boot()
        return self

    def install(self, version="580.178.04", licence=modules.OPEN_LICENSE):
        for library in at(driver.LIBRARIES).iterdir():
            library.unlink()
        write(at(driver.LIBRARIES), {f"libnvidia-ml.so.{version}": ""})
        write(at("/usr/src/nvidia-x"), {"dkms.conf": f"PACKAGE_VERSION={version}\nLICENSE={licence}"})
        kmod.dkms(["autoinstall"])
        return self

    def load(self):
        kmod.modprobe(["nvidia"])
        return self

    def hold(self, pid, device):
        link(at(f"/proc/{pid}/fd/3"), Path("/dev") / device)
        write(at(f"/proc/{pid}"), {"cmdline": "train\0--fast"})

    def plant(self, *faults):
        write(at("/var/lib/lab/seed"), {"faults": " ".join(faults)})
        kernel.main(["faults"])

    def run(self, program, line):
        """Returns the program's exit code and all its output."""
        self.capsys.readouterr()
        try:
            program(line.split())
        except Failure as failure:
            return failure.code, self.capsys.readouterr().out + str(failure)
        return 0, self.capsys.readouterr().out

    def smi(self, line):
        return self.run(smi.main, line)


@pytest.fixture
def server(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(system, "ROOT", tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return Server(capsys)


@pytest.fixture
def recording():
    if not RECORDINGS.is_dir():
        pytest.skip("The recordings are not here.")
    return lambda name: (RECORDINGS / name).read_text()
