"""Stand-in for NVIDIA's Kubernetes device plugin, with MIG strategy `single`."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from . import driver, grpc, mig, toolkit
from .grpc import field
from .system import at

SOCKETS = "/var/lib/kubelet/device-plugins"
ENDPOINT = "nvidia-gpu.sock"
RESOURCE = "nvidia.com/gpu"


def devices() -> dict[str, str]:
    return {
        name: "Unhealthy" if driver.is_lost(gpu) else "Healthy"
        for gpu in driver.gpus()
        for name in ([each["uuid"] for each in mig.devices(gpu)] if gpu["mig"] else [gpu["uuid"]])
    }


def list_and_watch(_: bytes) -> Iterator[bytes]:
    serving, reported = _identity(ENDPOINT), None
    while _identity(ENDPOINT) == serving:
        if (current := devices()) != reported:
            yield b"".join(field(1, field(1, name) + field(2, health)) for name, health in current.items())
            reported = current
        time.sleep(2)


def allocate(request: bytes) -> Iterator[bytes]:
    known, reply = toolkit.device_files(), b""
    for container in grpc.values(request):
        names = [name.decode() for name in grpc.values(container)]
        files = sorted({*toolkit.shared_files(), *(file for name in names for file in known[name])})
        variable = field(1, field(1, "NVIDIA_VISIBLE_DEVICES") + field(2, ",".join(names)))
        # The second kind is the `volume-mounts` strategy, for a runtime that distrusts the variable.
        paths = {file: file for file in files} | {toolkit.DEVICE_LIST + name: "/dev/null" for name in names}
        mounts = (field(2, field(1, inside) + field(2, outside)) for inside, outside in paths.items())
        reply += field(1, variable + b"".join(mounts))
    yield reply


METHODS: dict[str, grpc.Method] = {
    "/v1beta1.DevicePlugin/GetDevicePluginOptions": lambda _: iter([b""]),
    "/v1beta1.DevicePlugin/ListAndWatch": list_and_watch,
    "/v1beta1.DevicePlugin/Allocate": allocate,
}


def _identity(name: str) -> tuple[int, int] | None:
    try:
        status = (at(SOCKETS) / name).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def listen() -> socket.socket:
    def accept() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=grpc.serve, args=(listener.accept()[0], METHODS), daemon=True).start()

    (at(SOCKETS) / ENDPOINT).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(at(SOCKETS) / ENDPOINT))
    listener.listen()
    threading.Thread(target=accept, daemon=True).start()
    return listener


def _register() -> bool:
    request = field(1, "v1beta1") + field(2, ENDPOINT) + field(3, RESOURCE)
    try:
        return (
            grpc.call(str(at(SOCKETS) / "kubelet.sock"), "/v1beta1.Registration/Register", request)
            is not None
        )
    except OSError:
        return False


def main(_: list[str]) -> None:
    # Process 1 of a container ignores a signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    driver.connect()
    while True:
        with listen() as listener:
            # A kubelet that starts deletes every socket here, and makes its own anew.
            sockets = _identity(ENDPOINT), _identity("kubelet.sock")
            is_registered = _register()
            print(f"Registered {len(devices())} devices" if is_registered else "No kubelet yet", flush=True)
            time.sleep(1)
            while is_registered and sockets == (_identity(ENDPOINT), _identity("kubelet.sock")):
                time.sleep(1)
            listener.shutdown(socket.SHUT_RDWR)
