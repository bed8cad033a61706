"""`discover` against 1,000 mock BMCs on loopback. Each has its own port, TLS, sessions and a GPU server's hardware.

One in twenty hangs: a third of those before the TLS handshake, a third at the login, and a third while being read.
"""

import asyncio
import contextlib
import csv
import json
import resource
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.tools.bmc.hardware_standin import STORAGE, GpuServer, self_signed
from tests.tools.bmc.redfish_standin import PASSWORD, SESSIONS, USER, Refusal

BMCS = 1000
HANGING = BMCS // 20


async def _answer(
    machine: GpuServer, hangs_at: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
        while True:
            request, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            method, path, _ = request.split()
            headers = defaultdict(str, (line.split(": ", 1) for line in lines))
            sent = await reader.readexactly(int(headers["Content-Length"] or 0))
            if hangs_at and path.startswith(hangs_at):
                await reader.read()
                return
            try:
                reply = machine.answer(method, path.rstrip("/"), json.loads(sent or "null"), headers)
            except Refusal as refusal:
                reply = refusal.reply
            status, body, more = (*reply, {})[:3]
            content = b"" if body is None else json.dumps(body).encode()
            head = "".join(f"{name}: {value}\r\n" for name, value in more.items())
            writer.write(
                f"HTTP/1.1 {status} -\r\n{head}Content-Length: {len(content)}\r\n\r\n".encode() + content
            )


async def _serve(folder: Path, command: list[str]) -> tuple[float, bytes]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(self_signed(folder, "bmc"))
    with contextlib.ExitStack() as stack, (folder / "bmcs.csv").open("w", newline="") as file:
        sheet = csv.writer(file)
        sheet.writerow(["Hostname", "BMC IP", "Username", "Password", "Host IP"])
        for number in range(1, BMCS + 1):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            bmc, host = f"127.0.0.1:{listener.getsockname()[1]}", f"198.18.{number >> 7}.{1 + number % 128}"
            sheet.writerow([f"gpu{number}", bmc, USER, PASSWORD, host])
            hangs_at = "" if number % 20 else ("handshake", SESSIONS, STORAGE)[number % 3]
            if hangs_at != "handshake":
                answer = partial(_answer, GpuServer(number), hangs_at)
                stack.callback((await asyncio.start_server(answer, sock=listener, ssl=context)).close)
        file.flush()
        started = time.monotonic()
        done = await asyncio.to_thread(subprocess.run, command, cwd=folder, capture_output=True)
        assert done.returncode == 3, done.stderr.decode()[-3000:]
        return time.monotonic() - started, done.stdout


def discover(runs: int) -> Iterator[dict[str, float]]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4 * BMCS), hard))
    command = [sys.executable, "-m", "bootstrap", "discover", "bmcs.csv", "-o", "site", "--json"]
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            seconds, printed = asyncio.run(_serve(Path(folder), command))
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            f"discover: {seconds:.1f} s; processor time so far {used.ru_utime + used.ru_stime:.1f} s",
            file=sys.stderr,
        )
        hosts = json.loads(printed)["hosts"].values()
        results = Counter(host["result"] for host in hosts)
        assert results == {"changed": BMCS - HANGING, "set_aside": HANGING}, results
        assert all(
            host["boot_disk"] and len(host["hardware"]["gpus"]) == 8 for host in hosts if host["changes"]
        )
        yield {"discover": seconds}
