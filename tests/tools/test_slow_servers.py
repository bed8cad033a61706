"""Tests that Ctrl-C and request deadlines work when a server accepts a connection and never finishes its answer."""

import contextlib
import signal
import socket
import socketserver
import subprocess
import threading

import pytest

from bootstrap.cost import prometheus
from bootstrap.errors import Failed
from bootstrap.host import download
from bootstrap.host.shell import HostError
from bootstrap.os_install.media import image_store
from bootstrap.validate import kubeconfig_reader
from tests.lab.driver import Lab
from tests.tools.bmc.hosts import failure

SSH_BANNER = b"SSH-2.0-OpenSSH_9.2\r\n"
UNFINISHED_HEADER = b"HTTP/1.1 200 OK\r\nServer: "
UNFINISHED_BODY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 100000\r\n\r\n{"
# Seconds to wait for an interrupted command to end. This is far longer than the command needs, and far shorter than its
# own time limits, so a command that ends in this time did not just time out.
PATIENCE = 15


@contextlib.contextmanager
def slow_server(greeting, drip=b""):
    """Runs a server that sends `greeting` to each client, and then `drip` ten times a second without end."""
    ended = threading.Event()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            server.reached.set()
            with contextlib.suppress(OSError):
                self.request.sendall(greeting)
                while not ended.wait(0.1):
                    self.request.sendall(drip)
                    with contextlib.suppress(BlockingIOError):
                        if not self.request.recv(1 << 16, socket.MSG_DONTWAIT):
                            break
            server.left.set()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.reached, server.left = threading.Event(), threading.Event()
        server.port = server.server_address[1]
        server.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            ended.set()
            server.shutdown()


def kubeconfig_for(server, folder):
    path = folder / "kubeconfig"
    path.write_text(
        f"clusters: [{{name: c, cluster: {{server: '{server.url}'}}}}]\n"
        "contexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c\n"
    )
    return path


def site_at(server, folder):
    site = Lab(folder)
    site.dir.mkdir()
    site.inventory.write_text(
        f"[control_plane]\ncp1 ansible_host=127.0.0.1 ansible_port={server.port}\n"
        "[all:vars]\nkubernetes_version=1.34.3\nansible_ssh_timeout=120\n"
        f"bmc_address={server.url}\nbmc_username=admin\nbmc_password=s3cret\n"
    )
    return site


def assert_ctrl_c_ends(command, server):
    try:
        assert server.reached.wait(60)
        command.send_signal(signal.SIGINT)
        said = command.communicate(timeout=PATIENCE)[1]
    except subprocess.TimeoutExpired:
        pytest.fail("It went on waiting for the server.")
    finally:
        command.kill()
    assert command.returncode == 130
    assert "Traceback" not in said
    assert server.left.wait(PATIENCE), "A process that it started is still connected."


@pytest.mark.parametrize("name", ["plan", "status", "validate", "kubeconfig", "cost"])
def test_ctrl_c_does_not_wait_for_ssh(tmp_path, name):
    with slow_server(SSH_BANNER) as server:
        site = site_at(server, tmp_path)
        assert_ctrl_c_ends(site.start(name, site.inventory), server)


@pytest.mark.parametrize("name", ["power", "cost", "validate"])
def test_ctrl_c_does_not_wait_for_http(tmp_path, name):
    with slow_server(UNFINISHED_BODY, b" ") as server:
        site = site_at(server, tmp_path)
        arguments = {
            "power": [site.inventory, "status"],
            "cost": [site.inventory, "--prometheus", server.url],
            "validate": ["--kubeconfig", kubeconfig_for(server, tmp_path)],
        }
        assert_ctrl_c_ends(site.start(name, *arguments[name]), server)


@pytest.fixture(params=[UNFINISHED_HEADER, UNFINISHED_BODY], ids=["header", "body"])
def dripping(request):
    with slow_server(request.param, b"x") as server:
        yield server


def test_a_dripping_bmc_does_not_answer(dripping):
    assert "does not answer: timed out" in failure(dripping.url, bmc_timeout=1)


def test_a_dripping_prometheus_does_not_answer(dripping, monkeypatch):
    monkeypatch.setattr(prometheus, "_SECONDS", 1)
    with pytest.raises(Failed, match="no complete answer within 1 s"):
        prometheus.at_url(dripping.url).query("up", 0)


def test_a_dripping_api_server_does_not_answer(dripping, monkeypatch, tmp_path):
    monkeypatch.setattr(kubeconfig_reader, "_WHOLE_ANSWER_SECONDS", 1)
    with pytest.raises(HostError, match="no complete answer within 1 s"):
        kubeconfig_reader.KubeconfigReader(kubeconfig_for(dripping, tmp_path)).get("/version")
    with pytest.raises(Failed, match="no complete answer within 1 s"):
        kubeconfig_reader.KubeconfigReader(kubeconfig_for(dripping, tmp_path)).request("POST", "/pods", {})


def test_a_dripping_image_server_leaves_no_image(dripping, monkeypatch, tmp_path):
    monkeypatch.setattr(image_store, "_DOWNLOAD_SECONDS", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    store = image_store.ImageStore()
    with pytest.raises(Failed, match="no complete answer within 1 s"):
        store.verified(f"{dripping.url}/installer.iso", "0" * 64, tmp_path)
    assert list(store.folder.iterdir()) == []


def test_a_hosts_download_and_its_check_of_a_mirror_end(monkeypatch):
    monkeypatch.setattr(download, "_DOWNLOAD_SECONDS", 1)
    monkeypatch.setattr(download, "_FIRST_BYTE_SECONDS", 1)
    with slow_server(UNFINISHED_HEADER, b"x") as server:
        with pytest.raises(HostError, match="no complete answer within 1 s"):
            download.fetch(server.url, {}, attempts=1)
        assert download.unreachable(server.url, {}) == "no complete answer within 1 s"


def test_a_download_that_is_cut_short_is_an_error_and_not_a_short_file():
    class HangsUp(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(UNFINISHED_BODY)

    with socketserver.TCPServer(("127.0.0.1", 0), HangsUp) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(HostError, match="99999 more expected"):
            download.fetch(f"http://127.0.0.1:{server.server_address[1]}/file", {}, attempts=1)
