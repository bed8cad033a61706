"""gpu-fault, the GPU reset and the kernel log, with the workstation's side and the host's side joined."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from bootstrap.errors import Refused
from bootstrap.host.os import kernel_log as product_log
from bootstrap.lab import container, equipment, layout, lifecycle, requirements, steps, supervisor
from bootstrap.lab.artifacts.cache import FILES
from bootstrap.lab.layout import WORKERS, Host, Lab
from bootstrap.lab.standins import daemons, device_plugin, kernel, kernel_log, kmod, pci
from bootstrap.lab.standins.faults import CURES
from bootstrap.lab.standins.system import at, link, write

FIRST, LAST = "0000:1b:00.0", "0000:33:00.0"


@pytest.fixture
def host(server, tmp_path, monkeypatch):
    """A worker with two GPUs and a loaded driver. Its seed and power folders are linked into the mock server."""
    monkeypatch.setattr(layout, "STATE", tmp_path / "state")
    host = Host(Lab(tmp_path / "lab"), WORKERS, 1)
    equipment.fit(host, equipment.order(2, None, None))
    host.power.mkdir()
    link(at("/var/lib/lab/seed"), host.seed)
    link(at("/var/lib/lab/power"), host.power)
    server.boot(2).install().load()
    return host


def plant(host, fault):
    equipment.plant(host, fault)
    kernel.main(["faults"])


def boot_again(server, host, step):
    steps.record(host, step)
    for folder in ("/run", "/dev", "/proc", "/sys", "/lib", "/usr"):
        shutil.rmtree(at(folder))
    for mark in host.power.iterdir():
        mark.unlink()
    server.boot(2).install().load()


def dmesg(server):
    return server.run(kernel_log.dmesg, "")[1]


def xids(server):
    return [(fault["code"], fault["bus"]) for fault in product_log.gpu_faults(dmesg(server))]


def identities(server):
    return server.smi("--query-gpu=serial,uuid --format=csv,noheader")[1].splitlines()


@pytest.mark.parametrize("cure", CURES)
def test_a_fault_stays_until_its_own_step(server, host, cure):
    before = identities(server)
    plant(host, f"gpu-fault={cure}")
    for step in CURES[:-1]:
        assert xids(server) == [(119 if cure == "reset" else 79, "0000:33:00")]
        assert (server.smi("-L")[0], server.smi(f"-q -x -i {FIRST}")[0]) == (15, 0)
        assert pci.device(LAST).exists()
        assert list(device_plugin.devices({})["nvidia.com/gpu"].values()) == ["Healthy", "Unhealthy"]
        if step == "reset":
            assert server.smi("-r")[0] == (0 if cure == "reset" else 15)
        else:
            boot_again(server, host, step)
        if step == cure:
            assert identities(server) == before
            break
    assert (server.smi("-L")[0] == 15) == (cure == "never")
    assert steps.taken(host) == list(CURES[:-1][: CURES.index(cure) + 1])


def test_a_later_step_cures_too(server, host):
    plant(host, "gpu-fault=reset")
    boot_again(server, host, "power-cycle")
    assert (server.smi("-L")[0], xids(server)) == (0, [])


def test_a_driver_load_logs_only_an_uncured_fault_again(server, host):
    def reload():
        kmod.rmmod(["nvidia"])
        server.load()
        return dmesg(server).count("Xid"), server.smi("-L")[0]

    plant(host, "gpu-fault=reset")
    assert reload() == (2, 15)
    server.smi(f"-r -i {FIRST}")
    assert server.smi("-L")[0] == 15
    said = server.smi(f"-r -i {FIRST},{LAST}")[1]
    assert said.endswith("GPU 00000000:33:00.0 was successfully reset.\nAll done.\n")
    assert reload() == (2, 0)
    plant(host, "no-boot")
    assert server.smi("-L")[0] == 0
    plant(host, "gpu-fault=reset")
    assert (dmesg(server).count("Xid"), server.smi("-L")[0]) == (3, 15)


def test_clearing_replaces_only_a_gpu_that_is_still_faulty(server, host):
    first, old = identities(server)
    plant(host, "gpu-fault=reset")
    server.smi("-r")
    plant(host, "none")
    assert identities(server) == [first, old]

    plant(host, "gpu-fault=never")
    plant(host, "none")
    unchanged, new = identities(server)
    assert unchanged == first and not set(new.split(", ")) & set(old.split(", "))
    assert (79, "0000:33:00") in xids(server)
    boot_again(server, host, "reimage")
    assert (identities(server), xids(server)) == ([first, new], [])


def test_no_two_gpus_of_two_hosts_share_a_serial_or_uuid(server, host):
    seen = []
    for product_uuid in ("one", "two"):
        write(at("/sys/class/dmi/id"), {"product_uuid": product_uuid})
        kmod.rmmod(["nvidia"])
        gpus = ElementTree.fromstring(server.load().smi("-q -x")[1]).findall("gpu")
        assert [f"{gpu.findtext('serial')}, {gpu.findtext('uuid')}" for gpu in gpus] == identities(server)
        seen += ", ".join(identities(server)).split(", ")
    assert len(set(seen)) == 8


def test_xid_119_has_the_recorded_form(server, host, recording):
    def shapes(lines):
        return [re.sub(r"GPU-\S+|PCI:[\w:]+\w|\d+", "0", line.partition("] ")[2]) for line in lines]

    plant(host, "gpu-fault=reset")
    assert shapes(dmesg(server).splitlines()[-3:]) == shapes(recording("dmesg-xid-119.log").splitlines()[:3])


@pytest.mark.parametrize(
    ("process", "device", "persistence", "code"),
    [
        ("train", "nvidia1", 0, 255),
        ("train", "nvidia0", 0, 0),
        ("nvidia-device-p", "nvidiactl", 0, 255),
        ("nvidia-persiste", "nvidiactl", 1, 255),
        ("nvidia-persiste", "nvidiactl", 0, 0),
        ("nv-fabricmanage", "nvidiactl", 0, 0),
    ],
)
def test_a_reset_is_refused_while_the_gpu_is_held(server, host, process, device, persistence, code):
    plant(host, "gpu-fault=reset")
    assert server.smi(f"-pm {persistence}")[0] == 0
    server.hold(7, device)
    write(at("/proc/7"), {"comm": process})
    got, said = server.smi(f"--gpu-reset -i {LAST}")
    assert (got, "00000000:33:00.0: In use by another client" in said) == (code, bool(code))
    assert steps.taken(host) == ([] if code else ["reset"])


def test_fabric_manager_starts_beside_a_lost_gpu(server):
    server.boot(8).install().load().plant("gpu-fault=never")
    assert (server.smi("-L")[0], daemons.fabric_problem("580.178.04")) == (15, "")


@pytest.mark.parametrize("fault", ["gpu-fault", "gpu-fault=prayer"])
def test_an_unknown_cure_is_refused(host, fault):
    with pytest.raises(Refused, match="no cure"):
        equipment.plant(host, fault)


def test_the_lab_records_a_reboot_a_power_cut_and_a_wipe(host, monkeypatch):
    monkeypatch.setattr(requirements, "missing", lambda vms: None)
    monkeypatch.setattr(lifecycle.os, "umask", lambda mask: 0)
    monkeypatch.setattr(lifecycle.network, "exists", lambda lab: True)
    monkeypatch.setattr(container, "cut_power", lambda host: (host.state / "off").touch())
    for name in ("image", "erase", "install", "power_on", "wait_for_ssh"):
        monkeypatch.setattr(container, name, lambda *_: None)
    equipment.plant(host, "no-boot")
    equipment.plant(host, "gpu-fault=reimage")

    (host.power / "reboot").touch()
    supervisor.supervise(host)
    assert container.has_power(host)
    for _ in range(2):
        lifecycle.stop(host.lab, "w1", cut_power=True)
    assert not container.has_power(host)
    lifecycle.wipe(host.lab, "w1", print, None)

    assert lifecycle.steps_taken(host.lab, "w1") == ["reboot", "power-cycle", "reimage"]
    assert equipment.faults(host) == ["no-boot"]


def test_lines_written_to_kmsg_are_logged_once_with_a_time_stamp(server, host):
    for _ in range(2):
        at("/dev/kmsg").write_text("<5>reset done\n")
        dmesg(server)
    with at("/dev/kmsg").open("wb", buffering=0) as kmsg:
        for line in (b"one\n", b"two"):
            kmsg.write(line)
            dmesg(server)
    logged = re.findall(r"^\[ *\d+\.\d{6}\] (.*)", dmesg(server), re.MULTILINE)
    assert logged[2:] == ["reset done", "reset done", "one", "two"]


def test_a_host_without_simulated_hardware_has_no_log(server):
    assert server.run(kernel_log.dmesg, "") == (
        1,
        "dmesg: read kernel buffer failed: Operation not permitted",
    )


def test_follow_prints_the_log_and_then_new_lines(host):
    program = (
        "import pathlib, sys; from bootstrap.lab.standins import kernel_log, system; "
        "system.ROOT = pathlib.Path(sys.argv[1]); kernel_log.dmesg(['--follow'])"
    )
    command = ["timeout", "120", sys.executable, "-c", program, at("/")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert "Linux version" in follower.stdout.readline()
            plant(host, "gpu-fault=reboot")
            assert any("): 79, " in line for line in follower.stdout)
        finally:
            follower.terminate()


def test_the_bug_report_is_written_with_gz_appended(tmp_path):
    programs = {"id": "echo 0", "dmesg": "echo Xid 79", "nvidia-smi": "echo lost; exit 15"}
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    command = [
        "sh",
        FILES / "nvidia/nvidia-bug-report.sh",
        "--safe-mode",
        "--output-file",
        tmp_path / "a b.log",
    ]
    subprocess.run(command, env={"PATH": f"{tmp_path}:{os.defpath}"}, check=True, capture_output=True)
    assert b"Xid 79\nlost\n" in gzip.decompress((tmp_path / "a b.log.gz").read_bytes())
