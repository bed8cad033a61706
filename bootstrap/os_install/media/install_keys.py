"""Keys and password hashes for a new OS."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from bootstrap.adapters.ssh import Ssh
from bootstrap.model import Host


@dataclass(frozen=True)
class HostKey:
    private: str = field(repr=False)
    # The public key in the form that known_hosts uses: `ssh-ed25519 AAAA...`.
    public: str


def new_host_key() -> HostKey:
    key = Ed25519PrivateKey.generate()
    return HostKey(
        key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
        key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode(),
    )


def password_hash(password: str) -> str:
    command = ["openssl", "passwd", "-6", "-stdin"]
    return subprocess.run(
        command, input=f"{password}\n", capture_output=True, text=True, check=True
    ).stdout.strip()


def offered_keys(ssh: Ssh, host: Host) -> set[str]:
    """The fingerprints of the keys that ssh has for this host, in files and in the agent."""
    settings = ssh.resolved(host)
    files = [Path(name).expanduser() for name in settings.get("identityfile", [])]
    agent = os.path.expandvars(settings.get("identityagent", ["SSH_AUTH_SOCK"])[0])
    env = {**os.environ, **({} if agent == "SSH_AUTH_SOCK" else {"SSH_AUTH_SOCK": agent})}
    commands = [
        ["ssh-add", "-l"],
        *(["ssh-keygen", "-l", "-f", str(path)] for path in files if path.is_file()),
    ]
    listings = [subprocess.run(argv, env=env, capture_output=True, check=False).stdout for argv in commands]
    return set(re.findall(r"SHA256:\S+", b"\n".join(listings).decode(errors="replace")))
