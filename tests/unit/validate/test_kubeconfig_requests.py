"""The official Kubernetes client, against a mock API server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bootstrap.validate.kubeconfig_reader import KubeconfigReader


class EchoApi(BaseHTTPRequestHandler):
    def do_PATCH(self):
        received = {
            "path": self.path,
            "login": self.headers["Authorization"],
            "type": self.headers["Content-Type"],
            "body": json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
        }
        self.answer(409, "application/json", json.dumps(received))

    def do_GET(self):
        self.answer(200, "text/plain", "ok")

    def answer(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


@pytest.fixture
def api(tmp_path):
    with HTTPServer(("127.0.0.1", 0), EchoApi) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "test", "user": {"token": "word"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        yield KubeconfigReader(tmp_path / "kubeconfig")
        server.shutdown()


def test_a_request_carries_its_body_and_login_and_an_error_status_is_returned(api):
    patch, content_type = {"spec": {"unschedulable": True}}, "application/merge-patch+json"

    answer = api.request("PATCH", "/api/v1/nodes/w1?dryRun=All", patch, content_type)

    sent = {
        "path": "/api/v1/nodes/w1?dryRun=All",
        "login": "Bearer word",
        "type": content_type,
        "body": patch,
    }
    assert answer == (409, sent)


def test_an_answer_that_is_not_json_is_returned_as_text(api):
    assert api.request("GET", "/readyz") == (200, "ok")
