"""Replacing the SSH host key that came in an installer image with one that has never left the host."""

from __future__ import annotations

from pathlib import Path

from ..shell import run

KEY = Path("/etc/ssh/ssh_host_ed25519_key")
# An installer image creates this file. It exists for as long as the host uses the key that came in the image.
FROM_IMAGE = KEY.with_name("host_key_is_from_image")


def _draft(suffix: str = "") -> Path:
    # The file's name must not match ssh_host_*, because sshd-keygen and cloud-init may delete or replace such files.
    return KEY.with_name(f"next_host_key{suffix}")


def prepare() -> str:
    """Generates a new host key, and returns its public half. sshd does not use the key until `activate` is called."""
    for path in (_draft(), _draft(".pub")):
        path.unlink(missing_ok=True)
    run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(_draft())])
    return _draft(".pub").read_text().strip()


def activate() -> None:
    """Switches sshd to the new key. Open connections stay up."""
    _draft().replace(KEY)
    _draft(".pub").replace(KEY.with_suffix(".pub"))
    FROM_IMAGE.unlink(missing_ok=True)
    run(["sync", "--file-system", str(KEY)])
    run(["systemctl", "try-reload-or-restart", "ssh.service"])


def from_image() -> str:
    """Returns the public host key if it is still the key that came in an installer image, or else ""."""
    return " ".join(KEY.with_suffix(".pub").read_text().split()[:2]) if FROM_IMAGE.exists() else ""
