"""A stand-in Redfish service, for what sushy-emulator lacks: sessions, ETags, TLS and vendors' quirks.

It follows DMTF's schemas and the workarounds in sushy and Ironic. No real BMC was recorded for it.
"""

import base64
import contextlib
import json
import secrets
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, PASSWORD = "operator", "s3cret pä\\ss'word"
UUID = "4c4c4544-0042-3510-8057-b4c04f333432"
ROOT = "/redfish/v1"
SESSIONS, SYSTEM, MANAGER = f"{ROOT}/SessionService/Sessions", f"{ROOT}/Systems/1", f"{ROOT}/Managers/1"
TARGET, ENABLED, MODE = (f"BootSourceOverride{name}" for name in ("Target", "Enabled", "Mode"))


class Refusal(Exception):
    def __init__(self, status, message_id="Base.1.8.GeneralError", message="No.", **more):
        info = {"MessageId": message_id, "Message": message, "Severity": "Critical", **more}
        code = message_id if message_id.startswith("Base.") else "Base.1.8.GeneralError"
        self.reply = status, {"error": {"code": code, "message": message, "@Message.ExtendedInfo": [info]}}


def link(path):
    return {"@odata.id": path}


def collection(paths):
    return {"Name": "Members", "Members": [link(path) for path in paths]}


class Standard:
    """A machine whose BMC follows the specification. Each vendor overrides its quirks."""

    manufacturer = "Contoso"
    media_owner = SYSTEM
    slots = (("Floppy", "Floppy"), ("Cd", "CD"))
    targets = ("None", "Pxe", "Cd", "Hdd")
    resets = ("On", "ForceOff", "GracefulShutdown")
    systems = (SYSTEM,)
    has_sessions = True
    etag = accepted_etag = '"7"'

    def __init__(self):
        self.power = "On"
        self.boot = {TARGET: "None", ENABLED: "Disabled", MODE: "UEFI"}
        self.images = {name: None for name, _ in self.slots}
        self.identity = {"UUID": UUID, "SerialNumber": "SN48151623", "SKU": "MODEL-9000"}
        self.sessions = set()
        self.requests = []
        # What each power-on started: "disk", "network" or an image's URL.
        self.booted = []

    @property
    def changes(self):
        return [(method, path) for method, path in self.requests if method != "GET" and SESSIONS not in path]

    def answer(self, method, path, body, headers):
        if path == ROOT:
            return 200, {
                "Id": "Root",
                "Systems": link(f"{ROOT}/Systems"),
                "Links": {"Sessions": link(SESSIONS)},
            }
        if path == SESSIONS:
            return self.log_in(body)
        basic = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if headers["X-Auth-Token"] not in self.sessions and (
            self.has_sessions or headers["Authorization"] != basic
        ):
            raise Refusal(401)
        if method == "GET":
            return 200, self.read(path), {"ETag": self.etag, "Allow": "GET, PATCH"}
        if method == "DELETE":
            self.sessions.remove(path.rpartition("/")[2])
        elif method == "PATCH":
            self.patch(path, body, headers["If-Match"])
        else:
            return self.post(path, body) or (204, None)
        return 204, None

    def log_in(self, body):
        if not self.has_sessions:
            raise Refusal(405)
        if body != {"UserName": USER, "Password": PASSWORD}:
            raise Refusal(401, message=f"Not accepted: {body}")
        self.sessions.add(token := secrets.token_hex(8))
        return 201, {}, {"X-Auth-Token": token, "Location": f"{SESSIONS}/{token}"}

    def read(self, path):
        media = f"{self.media_owner}/VirtualMedia"
        if path == f"{ROOT}/Systems":
            return collection(self.systems)
        if path in (SYSTEM, MANAGER):
            own = self.system() if path == SYSTEM else self.manager()
            return own | ({"VirtualMedia": link(media)} if path == self.media_owner else {})
        if path == media:
            return collection(f"{media}/{name}" for name in self.images)
        if path.startswith(media):
            return self.slot(path, path.rpartition("/")[2])
        raise Refusal(404)

    def system(self):
        reset = {"target": f"{SYSTEM}/Reset", "ResetType@Redfish.AllowableValues": self.resets}
        return {
            "Id": "1",
            "Manufacturer": self.manufacturer,
            "PowerState": self.power,
            "Boot": {**self.boot, f"{TARGET}@Redfish.AllowableValues": self.targets},
            "Links": {"ManagedBy": [link(MANAGER)]},
            "Actions": {"#ComputerSystem.Reset": reset},
            **self.identity,
        }

    def manager(self):
        return {"Id": "1", "Name": "BMC"}

    def slot(self, path, name):
        return {
            "Id": name,
            "Name": name,
            "MediaTypes": [dict(self.slots)[name]],
            "Image": self.images[name],
            "Inserted": bool(self.images[name]),
            "Actions": {
                f"#VirtualMedia.{verb}Media": {"target": f"{path}/{verb}"} for verb in ("Insert", "Eject")
            },
        }

    def patch(self, path, body, etag):
        if etag != self.accepted_etag:
            raise Refusal(412 if etag else 428)
        self.set_boot(path, body["Boot"])

    def set_boot(self, path, boot):
        if boot[TARGET] not in self.targets:
            raise Refusal(400, "Base.1.8.PropertyValueNotInList")
        self.boot |= boot

    def post(self, path, body):
        *_, owner, verb = path.split("/")
        if verb == "Reset":
            return self.reset(body["ResetType"])
        return self.insert(owner, body) if verb == "Insert" else self.eject(owner, body)

    def reset(self, kind):
        wanted = "On" if kind.endswith("On") else "Off"
        if kind not in self.resets or wanted == self.power:
            raise Refusal(409, message=f"The power is already {self.power}.")
        self.power = wanted
        if wanted == "On":
            target = self.boot[TARGET] if self.boot[ENABLED] != "Disabled" else "None"
            self.booted.append("network" if target == "Pxe" else self.disc(target) or "disk")
            if self.boot[ENABLED] == "Once":
                self.boot[ENABLED] = "Disabled"

    def disc(self, target):
        discs = (self.images[name] for name, kind in self.slots if kind == "CD")
        return target == "Cd" and next(filter(None, discs), None)

    def insert(self, name, body):
        if self.images[name]:
            raise Refusal(400, message="The drive is in use.")
        self.images[name] = body["Image"]

    def eject(self, name, body):
        self.images[name] = None


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        machine, path = self.server.machine, self.path.rstrip("/")
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        machine.requests.append((self.command, path))
        try:
            reply = machine.answer(self.command, path, json.loads(sent) if sent else None, self.headers)
        except Refusal as refusal:
            reply = refusal.reply
        except ConnectionResetError:
            return
        status, body, headers = (*reply, {})[:3]
        content = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = respond

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(machine, certificate=None):
    """Sets `machine.address`. `certificate` is a PEM file that holds its key too."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.machine = machine
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        machine.address = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield machine
        finally:
            server.shutdown()
