"""The functions that a repair calls on a host: which GPU is where, which pods use a GPU, and the reset."""

import contextlib
import json

import pytest

from bootstrap.host import files
from bootstrap.host.gpu import gpu_identities, gpu_pods, gpu_reset, gpu_vitals, nvidia_module
from bootstrap.host.os import kernel_log, processes, units
from bootstrap.host.shell import HostError, Output
from tests.unit.gpu.hardware import board, recording
from tests.unit.node_health.mock_host import FIRST, SECOND

PERSISTENCE, MIG = "nvidia-persistenced.service", "bootstrap-mig.service"


def remember():
    gpu_identities.remember(gpu_vitals.read([FIRST, SECOND], 5))


def test_a_gpu_is_still_known_after_it_left_the_bus(host):
    remember()
    host.remove(SECOND)
    assert gpu_identities.known()[SECOND] == {
        "serial": "1651",
        "uuid": "GPU-1",
        "model": "NVIDIA H100 80GB HBM3",
        "device_file": "/dev/nvidia1",
        "mig_uuids": [],
    }


def test_an_error_does_not_replace_a_serial_but_a_new_gpu_does(host):
    remember()
    host.gpus[FIRST]["serial"] = "[Unknown Error]"
    host.gpus[SECOND].update(uuid="GPU-new", serial="[N/A]")
    assert [gpu["serial"] for gpu in gpu_identities.known().values()] == ["1650", ""]


def test_the_mig_devices_of_a_recorded_listing_belong_to_their_gpu(host):
    text = recording("nvidia-smi-h200-mig-590.txt")
    host.listing = text[text.index("GPU 0: NVIDIA H200") :].partition("\n#")[0]
    host.gpus[FIRST].update(
        {"uuid": "GPU-00000000-0000-0000-0000-000000000000", "mig.mode.current": "Enabled"}
    )
    assert [len(gpu["mig_uuids"]) for gpu in gpu_identities.known().values()] == [5, 0]


@pytest.mark.parametrize("bus", [SECOND, "0000:11:00"])
def test_the_pods_of_a_lost_gpu_are_found(host, tmp_path, monkeypatch, bus):
    host.gpus[SECOND]["mig.mode.current"] = "Enabled"
    host.listing = "GPU 1: H100 (UUID: GPU-1)\n  MIG 1g.10gb     Device  0: (UUID: MIG-a)\n"
    remember()
    host.remove(SECOND)
    given = {"whole": "GPU-1", "mig": "MIG-a", "replica": "GPU-1::3", "other": "GPU-0", "ended": "GPU-1"}
    entries = [
        {"PodUID": pod, "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"-1": [device]}}
        for pod, device in given.items()
    ]
    monkeypatch.setattr(gpu_pods, "CHECKPOINT", tmp_path / "checkpoint")
    gpu_pods.CHECKPOINT.write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
    opened = {"/dev/nvidia1": {1, 2, 3}, "/dev/nvidia0": {4}}
    monkeypatch.setattr(processes, "holders", lambda wanted: {k: v for k, v in opened.items() if wanted(k)})
    monkeypatch.setattr(processes, "name", {1: "python", 2: "dcgm-exporter", 3: "python"}.get)
    monkeypatch.setattr(processes, "pod_uid", {1: "privileged", 2: "exporter", 3: "", 4: "other"}.get)
    monkeypatch.setattr(processes, "pod_uids", lambda: set(given) - {"ended"})
    assert gpu_pods.on_gpus([bus]) == ["mig", "privileged", "replica", "whole"]


class MockSystem:
    """systemd with a static persistence daemon, as Ubuntu packages it, and `nvidia-smi -r`."""

    def __init__(self):
        self.running, self.resets, self.answer = {PERSISTENCE, MIG}, [], Output(0, "All done.", "")

    def show(self, *names):
        return {
            name: {
                "ActiveState": "active" if name in self.running else "inactive",
                "UnitFileState": {PERSISTENCE: "static", MIG: "enabled"}.get(name, ""),
            }
            for name in names
        }

    def attempt(self, argv, *_, **__):
        if argv[0] == "systemctl":
            (self.running.add if argv[1] == "start" else self.running.remove)(argv[-1])
            return Output(0, "", "")
        if argv[:2] == ["modprobe", "-r"]:
            gpu_reset._MODESET.unlink()
            return Output(0, "", "")
        if argv[0] == "modprobe":
            gpu_reset._MODESET.write_text("Y" if "modeset=1" in argv else "N")
            return Output(0, "", "")
        assert not self.running and files.read(gpu_reset._MODESET) != "Y"
        self.resets.append(" ".join(argv))
        return self.answer


@pytest.fixture
def system(host, tmp_path, monkeypatch):
    system = MockSystem()
    for module in (units, nvidia_module, gpu_reset):
        monkeypatch.setattr(module, "attempt", system.attempt)
    monkeypatch.setattr(units, "show", system.show)
    monkeypatch.setattr(nvidia_module, "refuse_while_in_use", lambda: None)
    for name in ("KERNEL_LOG", "STOPPED", "_MODESET"):
        monkeypatch.setattr(gpu_reset, name, tmp_path / name)
    gpu_reset.KERNEL_LOG.touch()
    return system


@pytest.mark.parametrize(
    ("hardware", "buses", "command", "faulty"),
    [
        (board(count=2), ["0000:11:00"], f"nvidia-smi -r -i {SECOND}", ["0000:10:00"]),
        (board(count=2), [], "nvidia-smi -r", []),
        (board(count=8), [SECOND], "nvidia-smi -r", []),
        (board("v100", 2), [SECOND], "nvidia-smi -r", []),
    ],
)
def test_a_reset_turns_the_xids_of_its_gpus_into_history(host, system, hardware, buses, command, faulty):
    host.hardware = hardware
    gpu_reset.reset(buses)
    assert (system.resets, system.running) == ([command], {PERSISTENCE, MIG})
    lines = [f"NVRM: Xid (PCI:0000:{n}:00): 119, timeout" for n in (10, 11)]
    log = "".join(f"[ 5.0] {line}\n" for line in lines + gpu_reset.KERNEL_LOG.read_text().splitlines())
    assert [fault["bus"] for fault in kernel_log.gpu_faults(log)] == faulty


def test_a_failed_reset_quotes_nvidia_smi_logs_nothing_and_starts_the_daemons(system):
    system.answer = Output(255, "GPU 00000000:11:00.0: In use by another client", "")
    with pytest.raises(HostError, match="In use by another client"):
        gpu_reset.reset([SECOND])
    assert (system.running, gpu_reset.KERNEL_LOG.read_text()) == ({PERSISTENCE, MIG}, "")


def test_the_daemons_that_a_killed_reset_stopped_are_started_even_if_the_gpu_is_gone(system):
    gpu_reset._stop_daemons()
    with pytest.raises(HostError, match="No GPU is on the PCI bus at 0000:99:00"):
        gpu_reset.reset(["0000:99:00"])
    assert (system.running, system.resets) == ({PERSISTENCE, MIG}, [])


@pytest.mark.parametrize("modeset", ["Y", "N", ""])
@pytest.mark.parametrize("course", ["succeeds", "fails", "follows a killed reset"])
def test_a_reset_leaves_nvidia_drm_as_it_was(system, modeset, course):
    if modeset:
        gpu_reset._MODESET.write_text(modeset)
    if course == "fails":
        system.answer = Output(255, "In use by another client", "")
    elif course == "follows a killed reset":
        gpu_reset._stop_daemons()
    with pytest.raises(HostError) if course == "fails" else contextlib.nullcontext():
        gpu_reset.reset([SECOND])
    assert files.read(gpu_reset._MODESET) == modeset
