"""Logins, certificates, and where requests may go."""

import logging
import subprocess

import pytest

from tests.tools.bmc.hosts import bmc_at, failure, free_port
from tests.tools.bmc.redfish_standin import PASSWORD, ROOT, SESSIONS, SYSTEM, Refusal, Standard


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """Two CAs, and certificates from the first for this address and for another name."""
    folder = tmp_path_factory.mktemp("pki")

    def make(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        request = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.crt", *options]
        subprocess.run(request, cwd=folder, check=True, capture_output=True)
        (folder / f"{name}.pem").write_text(
            "".join((folder / f"{name}.{e}").read_text() for e in ("crt", "key"))
        )

    for name in ("ca", "other-ca"):
        make(name, "-addext", "keyUsage=keyCertSign")
    for name, address in (("bmc", "IP:127.0.0.1"), ("misnamed", "DNS:bmc.invalid")):
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:false"]
        make(name, *signed, "-addext", f"subjectAltName={address}")
    return folder


def fingerprint(path):
    """As openssl prints it."""
    command = ["openssl", "x509", "-in", path, "-noout", "-fingerprint", "-sha256"]
    return subprocess.check_output(command, text=True).strip()


def digits(path):
    return fingerprint(path).partition("=")[2].replace(":", "").lower()


def power(address, **settings):
    with bmc_at(address, **settings) as bmc:
        return bmc.power()


def test_a_certificate_is_trusted_by_ca_by_fingerprint_or_by_choice(serve, pki, monkeypatch):
    named, misnamed = serve(certificate=pki / "bmc.pem"), serve(certificate=pki / "misnamed.pem")
    assert power(named.address.removeprefix("https://"), bmc_ca_file=str(pki / "ca.crt")) == "on"
    assert power(misnamed.address, bmc_fingerprint=fingerprint(pki / "misnamed.crt")) == "on"
    assert power(misnamed.address, bmc_verify_certificate=False) == "on"
    monkeypatch.setenv("SSL_CERT_FILE", str(pki / "ca.crt"))
    assert power(named.address) == "on"


def test_an_untrusted_certificate_gets_no_request(serve, pki):
    named, misnamed = serve(certificate=pki / "bmc.pem"), serve(certificate=pki / "misnamed.pem")
    assert digits(pki / "bmc.crt") in failure(named.address)
    assert "not trusted" in failure(named.address, bmc_ca_file=str(pki / "other-ca.crt"))
    assert "mismatch" in failure(misnamed.address, bmc_ca_file=str(pki / "ca.crt"))
    assert "No such file" in failure(named.address, bmc_ca_file=str(pki / "absent.crt"))
    assert "no PEM certificate" in failure(named.address, bmc_ca_file=str(pki / "ca.key"))
    wrong_pin = {"bmc_fingerprint": digits(pki / "misnamed.crt"), "bmc_verify_certificate": False}
    assert "not the one in bmc_fingerprint" in failure(named.address, **wrong_pin)
    assert named.requests == misnamed.requests == []


def test_plain_http_is_used_only_when_the_address_says_so(serve):
    machine = serve()
    assert "TLS handshake" in failure(machine.address.removeprefix("http://"))
    assert machine.requests == []


def test_an_expired_session_is_renewed_and_closed(serve):
    machine = serve()
    with bmc_at(machine.address) as bmc:
        machine.sessions.clear()
        bmc.power_off()
        assert len(machine.sessions) == 1
    assert (machine.power, machine.sessions) == ("Off", set())


def test_a_session_is_closed_although_the_bmc_calls_itself_by_another_address(serve):
    other = serve()

    class BehindNat(Standard):
        def log_in(self, body):
            status, content, headers = super().log_in(body)
            return status, content, headers | {"Location": other.address + headers["Location"]}

    machine = serve(BehindNat)
    assert power(machine.address) == "on"
    assert (machine.sessions, other.requests) == (set(), [])


def test_a_wrong_password_is_not_tried_until_the_account_locks(serve, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    machine = serve()
    assert "rejects the login of operator" in failure(machine.address, bmc_password="s3cret, but wrong")
    assert len([path for _, path in machine.requests if path != ROOT]) == 2
    assert "s3cret" not in caplog.text + "".join(capfd.readouterr())


def test_a_password_that_the_bmc_repeats_is_struck_out(serve):
    class Talkative(Standard):
        def reset(self, kind):
            raise Refusal(400, message=f"{PASSWORD} and {PASSWORD!r} may not")

    assert "may not" in failure(serve(Talkative).address, lambda bmc: bmc.power_off())


@pytest.mark.parametrize("moved", [ROOT, SESSIONS, SYSTEM, "a link"])
def test_nothing_is_sent_to_another_address(serve, moved):
    other = serve()

    class Pointing(Standard):
        systems = (other.address + SYSTEM if moved == "a link" else SYSTEM,)

        def answer(self, method, path, *request):
            if path == moved:
                return 307, None, {"Location": other.address + path}
            return super().answer(method, path, *request)

    machine = serve(Pointing)
    assert "points to another address" in failure(machine.address)
    assert (other.requests, machine.sessions) == ([], set())


def test_a_proxy_in_the_environment_is_not_used(serve, monkeypatch):
    machine, proxy = serve(), serve()
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.address)
    assert power(machine.address) == "on"
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((200, b"<html>A printer</html>"), "not Redfish"),
        ((200, []), "cannot be used to log in"),
        ((404, b""), "Redfish enabled"),
        ((200, b" " * (9 << 20)), "more than 8 MiB"),
    ],
    ids=["html", "list", "missing", "endless"],
)
def test_what_is_no_bmc_is_told_plainly(serve, reply, said):
    assert said in failure(serve(type("Other", (Standard,), {"answer": lambda *_: reply})).address)


def test_a_bmc_that_is_down():
    assert "does not answer: Connection refused" in failure(f"127.0.0.1:{free_port()}")
