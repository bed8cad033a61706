import pytest

from bootstrap.adapters.bmc.target import Target
from bootstrap.bmc_address import BmcAddress
from bootstrap.errors import Failed
from bootstrap.inventory import bmc_checks
from bootstrap.inventory.findings import Report
from tests.unit.builders import make_host


def checked(*settings):
    report = Report()
    bmc_checks.check(
        [make_host(f"w{n}", **host_settings) for n, host_settings in enumerate(settings, 1)], report
    )
    return report


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("BMC-7.example.test", "https://bmc-7.example.test"),
        ("HTTPS://192.0.2.7:443/redfish/v1/", "https://192.0.2.7"),
        ("http://192.0.2.7:8000/", "http://192.0.2.7:8000"),
        ("2001:DB8:0::7", "https://[2001:db8::7]"),
        ("ipmi://[2001:db8::7]:6230", "ipmi://[2001:db8::7]:6230"),
    ],
)
def test_addresses_as_people_type_them(typed, meant):
    assert str(BmcAddress.parse(typed)) == meant


@pytest.mark.parametrize(
    "typed",
    ["https://root:s3cret@bmc", "ftp://bmc", "bmc:0", "bmc:70000", "-H", "a b", "[::::]", "bmc/s3cret"],
)
def test_a_bad_address_is_refused_and_not_repeated(typed):
    (problem,) = checked({"bmc_address": typed}).blockers.problems()
    assert "bmc_address must be" in str(problem)
    assert "s3cret" not in str(problem)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (("bmc", ""), ("https://BMC:443/", ""), True),
        (("bmc", ""), ("ipmi://bmc", ""), True),
        (("bmc", "1"), ("bmc", ""), True),
        (("bmc", "Node1"), ("bmc", "node1"), True),
        (("bmc", "1"), ("bmc", "2"), False),
        (("bmc:8001", ""), ("bmc:8002", ""), False),
        (("", ""), ("", ""), False),
    ],
)
def test_two_hosts_cannot_share_a_bmc_and_system(one, other, is_same):
    report = checked(*({"bmc_address": address, "bmc_system": system} for address, system in (one, other)))
    assert [problem.hosts for problem in report.blockers.problems()] == ([("w1", "w2")] if is_same else [])


def test_a_password_from_the_environment_is_a_secret(monkeypatch):
    monkeypatch.setenv("BMC_PASSWORD", " s3cret\r\n")
    settings = {"bmc_address": "bmc", "bmc_username": "root", "bmc_password_env": "BMC_PASSWORD"}
    assert checked(settings).secrets == {Target(make_host("w1", **settings)).password} == {" s3cret"}


@pytest.mark.parametrize(
    ("variable", "said"), [("", "no BMC password"), ("NO_SUCH_NAME", "NO_SUCH_NAME"), ("s3cret", "not set")]
)
def test_a_missing_password(variable, said):
    with pytest.raises(Failed, match=said) as failed:
        Target(make_host("w1", bmc_address="bmc", bmc_username="root", bmc_password_env=variable))
    assert "s3cret" not in str(failed.value)
