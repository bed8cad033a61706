"""Forwards a local port through SSH to an address that a host can reach."""

import contextlib
import re
import select
import shlex
import socketserver
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fabric
import paramiko

from bootstrap.adapters.ssh import Ssh
from bootstrap.errors import Failed, Problem
from bootstrap.model import Host


def _gateway(host: Host, settings: dict[str, str]) -> str | None:
    """Returns the proxy command that ssh would use for this host, or None if it connects directly."""
    if jumps := settings.get("proxyjump"):
        *before, last = jumps.split(",")
        args = host.connection.ssh_args
        config = ["-F", args[args.index("-F") + 1]] if "-F" in args else []
        through = ["-J", ",".join(before)] if before else []
        target = "[{hostname}]:{port}".format(**settings)
        return shlex.join([host.connection.ssh_executable, *config, *through, "-W", target, f"ssh://{last}"])
    if command := settings.get("proxycommand"):
        tokens = {"h": settings["hostname"], "p": settings["port"], "r": settings["user"], "%": "%"}
        tokens["n"] = host.connection.address
        return shlex.join(
            ["sh", "-c", "exec " + re.sub("%([hprn%])", lambda token: tokens[token[1]], command)]
        )
    return None


class _KnownUnderAlias(paramiko.MissingHostKeyPolicy):
    """Checks the host key under the name that ssh recorded, since Paramiko does not support HostKeyAlias."""

    def __init__(self, name: str, known_hosts_files: list[Path]) -> None:
        self._name = name
        self.keys = paramiko.HostKeys()
        for path in filter(Path.is_file, known_hosts_files):
            self.keys.load(str(path))

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if not self.keys.check(self._name, key):
            raise paramiko.SSHException(f"its {key.get_name()} host key is not the one in known_hosts")


def connect(ssh: Ssh, host: Host) -> Any:
    resolved = ssh.resolved(host)
    settings = {name: values[0] for name, values in resolved.items()}
    keys = [Path(path).expanduser() for path in resolved.get("identityfile", [])]
    connection = fabric.Connection(
        settings["hostname"],
        user=settings["user"],
        port=int(settings["port"]),
        gateway=_gateway(host, settings),
        connect_timeout=host.connection.timeout,
        connect_kwargs={
            "key_filename": [str(key) for key in keys if key.is_file()],
            "password": host.connection.password,
        },
        config=fabric.Config(overrides={"load_ssh_configs": False}),
    )
    # By default, the Fabric SSH library would trust an unknown host key.
    connection.client.set_missing_host_key_policy(_KnownUnderAlias(*ssh.known_as(host)))
    try:
        connection.open()
    except (OSError, paramiko.SSHException) as error:
        raise Failed(
            Problem(f"Cannot open a tunnel: {error}.", "`ssh -L` does the same.", (host.name,))
        ) from None
    connection.transport.set_keepalive(15)
    return connection


@contextlib.contextmanager
def tunnel(ssh: Ssh, host: Host, address: str, port: int) -> Iterator[tuple[int, paramiko.Transport]]:
    """Forwards a free port on 127.0.0.1 through the host to `address`:`port`. Yields it and the SSH transport."""
    with connect(ssh, host) as connection:
        transport: paramiko.Transport = connection.transport

        def open_channel() -> paramiko.Channel:
            return transport.open_channel("direct-tcpip", (address, port), ("127.0.0.1", 0), timeout=10)

        class Relay(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with contextlib.suppress(OSError, EOFError, paramiko.SSHException), open_channel() as channel:
                    peers = {self.request: channel, channel: self.request}
                    while True:
                        for source in select.select(list(peers), [], [])[0]:
                            if not (data := source.recv(1 << 16)):
                                return
                            peers[source].sendall(data)

        try:
            open_channel().close()
        except paramiko.SSHException as error:
            found = f"It does not forward to {address}:{port}: {error}."
            raise Failed(
                Problem(found, "Check AllowTcpForwarding in its sshd_config.", (host.name,))
            ) from None
        with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield server.server_address[1], transport
            finally:
                server.shutdown()
