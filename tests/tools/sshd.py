"""A real sshd on loopback. It needs root."""

import contextlib
import shutil
import socket
import subprocess
from pathlib import Path

from bootstrap.host.shell import wait_until


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(folder, key):
    """Yields its port. The key is both the host's and the login's, and is saved as `folder/key`."""
    (folder / "key").touch(0o600)
    (folder / "key").write_text(key.private)
    (folder / "allowed").write_text(key.public)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    Path("/run/sshd").mkdir(exist_ok=True)
    options = [f"ListenAddress=127.0.0.1:{port}", f"AuthorizedKeysFile={folder}/allowed", "StrictModes=no"]
    options += ["GatewayPorts=no", "PidFile=none", "UsePAM=yes", "PasswordAuthentication=no"]
    command = [shutil.which("sshd"), "-D", "-f", "/dev/null", "-h", folder / "key"]
    with subprocess.Popen([*command, *(f"-o{option}" for option in options)]) as server:
        try:
            assert wait_until(lambda: listens(port), 10, 0.05)
            yield port
        finally:
            server.terminate()
