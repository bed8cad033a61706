"""TLS for a server that lasts one run."""

import secrets
import ssl
import tempfile
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat


def server_context() -> ssl.SSLContext:
    """Returns a TLS context with a new self-signed certificate.

    The key is RSA, which every BMC supports. The certificate is valid from 1970, in case a BMC's clock is not set.
    """
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "bootstrap installer")])
    dates = datetime(1970, 1, 1, tzinfo=UTC), datetime(2049, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *dates)
    # The ssl module loads a key only from a file, so the key is encrypted with a random password while it is there.
    password = secrets.token_hex().encode()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password)))
        file.write(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
        context.load_cert_chain(file.name, password=password)
    return context
