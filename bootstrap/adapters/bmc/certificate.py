"""Fetches a BMC's TLS certificate, without sending the BMC a request or a login."""

import hashlib
import socket
import ssl
import threading
from functools import cache
from pathlib import Path

from bootstrap.adapters.bmc.target import NoAnswer, Target

_loading = threading.Lock()


@cache
def pinning_context() -> ssl.SSLContext:
    """Returns TLS settings that accept any certificate. The caller must check the certificate's fingerprint."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


@cache
def _verifying_context(ca_file: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=Path(ca_file).expanduser() if ca_file else None)


def fetch_certificate(target: Target) -> tuple[str, bool]:
    """Returns the certificate's SHA-256 fingerprint, and whether a trusted CA signed it for this address."""
    try:
        # Loading the CAs is slow. The lock stops every thread from loading them before the first has finished.
        with _loading:
            verifying = _verifying_context(target.settings["bmc_ca_file"])
    except OSError:
        found = f"cannot be verified, since {target.settings['bmc_ca_file']} is no readable PEM file."
        raise target.failure(found, "Correct bmc_ca_file.") from None
    try:
        try:
            return _fingerprint(target, verifying), True
        except ssl.SSLCertVerificationError:
            return _fingerprint(target, pinning_context()), False
    except ssl.SSLError as error:
        step = "Check its address, and that the BMC's firmware offers TLS 1.2 or later."
        raise target.failure(f"does not complete a TLS handshake: {target.quote(error)}.", step) from None
    except OSError as error:
        step = "Check its address, and that this machine reaches the BMC's network."
        reason = error.strerror or "timed out"
        raise target.failure(f"does not answer: {reason}.", step, NoAnswer) from None


def _fingerprint(target: Target, context: ssl.SSLContext) -> str:
    address = target.address
    with (
        socket.create_connection((address.name, address.port), target.timeout) as plain,
        context.wrap_socket(plain, server_hostname=address.name) as secured,
    ):
        return hashlib.sha256(secured.getpeercert(binary_form=True) or b"").hexdigest()
