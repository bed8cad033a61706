import json
import re
import socket
import threading

import pytest

from bootstrap.lab.standins import (
    daemons,
    dcb,
    device_plugin,
    driver,
    grpc,
    kernel,
    kmod,
    modules,
    rdma,
    toolkit,
)
from bootstrap.lab.standins.grpc import field
from bootstrap.lab.standins.system import at, read, write

OPEN = modules.OPEN_LICENSE


def test_the_a100_board_has_the_recorded_devices(server, recording):
    server.boot(8, "a100")
    recorded = re.findall(r"\[(\w{4})\]: NVIDIA .*\[10de:(\w{4})\]", recording("lspci-nn-a100.txt"))
    nvidia = [each for each in at("/sys/bus/pci/devices").iterdir() if read(each / "vendor") == "0x10de"]
    assert sorted((read(each / "class")[2:6], read(each / "device")[2:]) for each in nvidia) == sorted(
        recorded
    )


def test_an_adapter_has_the_recorded_files(server, recording):
    server.boot(1, "h100", "infiniband")
    recorded = dict(line.split(":", 1) for line in recording("sysfs-infiniband-h100.txt").splitlines())
    for path, value in recorded.items():
        if path.startswith("mlx5_0/") and "hw_counters" not in path:
            assert read(at("/sys/class/infiniband") / path) == ("0" if "counters" in path else value)
    assert read(at("/sys/class/infiniband/mlx5_0/device/net/ib0/mode")) == "datagram"


def test_a_b200_board_is_managed_through_adapters(server):
    server.boot(8, "b200").install().load()
    assert [b"SW_MNG" in vpd.read_bytes() for vpd in at("/sys/class/infiniband").glob("*/device/vpd")] == [
        True
    ] * 4
    assert "ib_umad" in daemons.fabric_problem("580.178.04")
    kmod.modprobe(["ib_umad"])
    assert "nvlsm" in daemons.fabric_problem("580.178.04")
    write(at("/opt/nvidia/nvlsm/sbin"), {"nvlsm": ""})
    assert daemons.fabric_problem("580.178.04") == ""
    assert "don't match" in daemons.fabric_problem("595.91.07")


@pytest.mark.parametrize(
    ("model", "licence", "version", "loads"),
    [
        ("v100", "NVIDIA", "580.178.04", True),
        ("v100", OPEN, "580.178.04", False),
        ("v100", "NVIDIA", "595.91.07", False),
        ("b200", "NVIDIA", "595.91.07", False),
        ("b200", OPEN, "620.70.06", True),
    ],
)
def test_a_module_loads_only_for_gpus_that_it_drives(server, model, licence, version, loads):
    server.boot(1, model).install(version, licence)
    assert server.run(kmod.modprobe, "nvidia")[0] == (0 if loads else 1)
    assert (driver.loaded_version(), at("/dev/nvidia0").exists()) == (version * loads, loads)


def test_a_module_in_use_stays(server):
    server.boot(1).install().run(kmod.modprobe, "nvidia-uvm")
    assert server.run(kmod.rmmod, "nvidia") == (1, "rmmod: ERROR: Module nvidia is in use by: nvidia_uvm")
    server.hold(7, "nvidiactl")
    assert server.run(kmod.modprobe, "-r nvidia_uvm nvidia")[0] == 1
    assert (modules.loaded(), read(at("/sys/module/nvidia/refcnt"))) == (["nvidia"], "1")


def test_faults_wait_for_a_load_and_clear_at_once(server):
    def parts():
        state = read(at("/sys/class/infiniband/mlx5_1/ports/1/state"))
        return server.smi("-L")[1].count("UUID"), state

    server.boot(2, "h100", "infiniband").install().load()
    server.plant("gpu-missing", "link-down", "driver-fails=595.91.07")
    assert parts() == (2, "4: ACTIVE")
    kmod.rmmod(["nvidia"])
    assert server.install("595.91.07").run(kmod.modprobe, "nvidia")[0] == 1
    server.install().load()
    assert parts() == (1, "1: DOWN")
    server.plant()
    assert parts() == (2, "4: ACTIVE")


def test_dcb_keeps_settings_for_roce_ports_only(server, monkeypatch):
    monkeypatch.setattr(rdma, "_addresses", dict)
    server.boot(1, "l4", "roce")
    for line in ("app add dev rail0 dscp-prio 26:2 CS6:6", "app replace dev rail0 dscp-prio 26:3"):
        server.run(dcb.main, line)
    assert server.run(dcb.main, "app show dev rail0")[1] == "dscp-prio AF31:3 CS6:6 \n"
    at("/sys/class/net/eth0").mkdir(parents=True)
    assert server.run(dcb.main, "pfc show dev eth0") == (1, "Attribute read: Operation not supported")


@pytest.mark.parametrize(("setting", "gets"), [("true", ["/dev/nvidia1", "/dev/nvidiactl"]), ("false", [])])
def test_the_runtime_honours_the_variable_only_as_configured(server, setting, gets):
    server.boot(2).install().load()
    write(
        at("/"), {toolkit.CONFIG[1:]: f"accept-nvidia-visible-devices-envvar-when-unprivileged = {setting}"}
    )
    write(
        at("/pod"),
        {"config.json": json.dumps({"process": {"env": ["NVIDIA_VISIBLE_DEVICES=1"]}, "mounts": []})},
    )
    toolkit.inject(["create", "--bundle", str(at("/pod")), "id"])
    assert [mount["destination"] for mount in json.loads(read(at("/pod/config.json")))["mounts"]] == gets


def test_huffman_gives_the_example_of_rfc_7541():
    assert grpc.huffman("www.example.com").hex() == "f1e3c2e5f23a6ba0ab90f4ff"


def test_the_plugin_lists_and_allocates_mig_devices(server, monkeypatch):
    server.boot(2).install().load().smi("-i 1 -mig 1")
    server.smi("mig -i 1 -cgi 9,9 -C")
    names = re.findall(r"UUID: ([\w-]+)", server.smi("-L")[1])
    # A socket's path must be short.
    monkeypatch.chdir(at("/"))

    def call(method, request):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(method)
            listener.listen()
            threading.Thread(
                target=lambda: grpc.serve(listener.accept()[0], device_plugin.METHODS), daemon=True
            ).start()
            return grpc.call(method, f"/v1beta1.DevicePlugin/{method}", request)

    listed = [
        next(grpc.values(device)).decode() for device in grpc.values(next(device_plugin.list_and_watch(b"")))
    ]
    assert listed == [names[0], *names[2:]]
    reply = call("Allocate", field(1, field(1, names[2])))
    assert b"/dev/nvidia1" in reply and b"/dev/nvidia0" not in reply
    assert call("PreStartContainer", b"") is None


def test_a_slow_link_strikes_at_once_and_the_others_when_told_to(server):
    server.boot(2, "h100", "infiniband").install().load()
    server.plant("slow-link", "gpu-missing")
    assert read(at("/sys/class/infiniband/mlx5_0/ports/1/rate")).startswith("200 Gb/sec")
    assert server.smi("-L")[0] == 0
    kernel.main(["strike"])
    assert server.smi("-L")[0] == 15
    server.plant()
    assert read(at("/sys/class/infiniband/mlx5_0/ports/1/rate")).startswith("400 Gb/sec")
