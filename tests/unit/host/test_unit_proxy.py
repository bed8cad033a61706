import pytest

from bootstrap.host import shell
from bootstrap.host.os import unit_proxy

DIRECT = ["localhost", ".svc", "10.96.0.0/12", "192.0.2.10"]
PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("environment", "proxied"),
    [
        ({}, []),
        ({"HTTPS_PROXY": ""}, []),
        ({"HTTPS_PROXY": PROXY}, DIRECT),
        ({"https_proxy": PROXY, "no_proxy": "localhost, .svc, 192.0.2.0/24"}, ["10.96.0.0/12"]),
        ({"HTTP_PROXY": PROXY, "NO_PROXY": ",".join([*DIRECT, "site.test"])}, []),
        ({"HTTPS_PROXY": PROXY, "NO_PROXY": "*"}, []),
        pytest.param(
            {"HTTPS_PROXY": PROXY, "NO_PROXY": "a.test", "no_proxy": "*"}, DIRECT, id="capitals win"
        ),
    ],
)
def test_what_a_running_process_sends_to_its_proxy(environment, proxied):
    assert unit_proxy.proxied(environment, DIRECT) == proxied


@pytest.mark.parametrize("entry", ['a"b', "a b", "%h", "$HOME", "a\nExecStart=x"])
def test_what_systemd_would_interpret_is_refused(entry):
    with pytest.raises(shell.HostError, match="takes only hosts"):
        unit_proxy.drop_in("kubelet.service", [entry])


def test_programs_such_as_kubeadm_get_no_proxy_from_the_login(monkeypatch):
    for name in unit_proxy.VARIABLES:
        monkeypatch.setenv(name, PROXY)
    assert PROXY not in shell.run(["env"])
