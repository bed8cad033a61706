import socket

import pytest

from bootstrap.adapters.bmc import open_bmc
from bootstrap.errors import Failed
from tests.tools.bmc.redfish_standin import PASSWORD, USER
from tests.unit.builders import make_host


def bmc_at(address, **settings):
    login = {"bmc_username": USER, "bmc_password": PASSWORD, "bmc_timeout": 10}
    return open_bmc(make_host("w1", **{"bmc_address": address, **login, **settings}))


def failure(address, action=lambda bmc: bmc.power(), **settings):
    with pytest.raises(Failed) as failed, bmc_at(address, **settings) as bmc:
        action(bmc)
    (problem,) = failed.value.problems
    assert problem.hosts == ("w1",)
    assert problem.next_step
    assert "s3cret" not in str(problem)
    return str(problem)


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
