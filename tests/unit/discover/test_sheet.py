import pytest

from bootstrap.discover.plan.sheet import parse_sheet
from bootstrap.errors import Refused

SHEET = "Hostname,BMC IP,User,Password,IP\ngpu01,192.0.2.1,root,s3cret,198.51.100.1\n"


def read(text, encoding="utf-8"):
    rows = parse_sheet(text.encode(encoding), "bmcs.csv").rows
    return [(row.name, row.bmc.name, row.user, row.password, row.address) for row in rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        *(SHEET.replace(",", separator) for separator in (",", ";", "\t", "|", " , ")),
        *(SHEET.replace("\n", end) for end in ("\r\n", "\r", "\n,,,,\n\n", ",,\n")),
        "sep=;\nBMC addresses\nLieferung für Halle 2, Mai\n" + SHEET.replace(",", ";"),
        SHEET.replace(
            "Hostname,BMC IP,User,Password", "NODE_NAME,iDRAC address,iDRAC User Name,Password (BMC)"
        ),
        SHEET + SHEET.splitlines()[0] + "\n#gpu02,192.0.2.2\ngpu03,TBD\nTotal,\n,Notes\n",
    ],
)
def test_the_usual_ways_to_save_it(text, encoding):
    assert read(text, encoding) == [("gpu01", "192.0.2.1", "root", "s3cret", "198.51.100.1")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("192.0.2.1\n", ("", "192.0.2.1", "", "", "")),
        ("Servers\nIP\n192.0.2.1\n", ("", "192.0.2.1", "", "", "")),
        ("name,ip\na,192.0.2.1", ("a", "192.0.2.1", "", "", "")),
        ("ip,mgmt ip\n192.0.2.9,192.0.2.1", ("", "192.0.2.1", "", "", "192.0.2.9")),
        ("ilo,mgmt ip\n192.0.2.1,192.0.2.9/24", ("", "192.0.2.1", "", "", "192.0.2.9")),
        *(
            (f"IP,{header}\n192.0.2.9,192.0.2.1", ("", "192.0.2.1", "", "", "192.0.2.9"))
            for header in ("iDRAC9 IP", "iLO 5", "IPMI LAN IP", "IP (iDRAC 9)", "BMC IP (mgmt)")
        ),
        ("bmc,IP (InfiniBand),User (OS),Password (OS)\nb.test,192.0.2.9,me,os", ("", "b.test", "", "", "")),
        ("name,ip,BMC MAC\na\xa0b,192.0.2.1", ("a-b", "192.0.2.1", "", "", "")),
        ("bmc,password,bmc password,os user\nb.test,os,-,me", ("", "b.test", "", "-", "")),
    ],
)
def test_a_header_that_names_the_bmc_beats_a_general_one(text, expected):
    assert read(text) == [expected]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a,b\n1,s3cret\n", "no column"),
        ("192.0.2.1,iDRAC,root,s3cret\n192.0.2.2,iDRAC,root,s3cret\n", "no column"),
        ("IP,Adresse iDRAC\n192.0.2.9,192.0.2.1\n", "either 'IP' or 'Adresse iDRAC'"),
        (SHEET.replace("s3cret", "1.23457E+11"), "password for a number"),
        (SHEET.replace("s3cret", "#NAME?"), "password for a number"),
        (SHEET.replace("100.1", "100.255/24"), "last of its subnet"),
        ("bmc,ip,gateway\nb.test,198.51.100.9/24,192.0.2.1", "not in the host's subnet"),
        ("bmc,ip,gateway\nb.test,192.0.2.1,192.0.2.1", "also the gateway"),
        ("PK\x03\x04", "workbook"),
        ("bmc ip,ipmi ip\n", "mean the same"),
        (SHEET.replace("s3cret", "s3cret,more"), "line 2: it has more cells"),
        (SHEET.replace("s3cret", '"s3cret'), "line 2: a quote"),
        (SHEET.replace("s3cret", "s3cret\N{REPLACEMENT CHARACTER}"), "not UTF-8"),
        (SHEET.replace("192.0.2.1", "192.0.2.010"), "not an IPv4"),
        (SHEET.replace("192.0.2.1", "192000002001"), "not an IPv4"),
        (SHEET.replace("192.0.2.1", "root:s3cret@192.0.2.1"), "not HOST"),
        (SHEET.replace("gpu01", "gpu[01:99]"), "host name"),
        (SHEET.replace("root", "{{ s3cret }}"), "the user"),
        (SHEET.replace("198.51.100.1", "192.0.2.1"), "also that of the BMC"),
        (SHEET + "GPU01,192.0.2.2\n", "lines 2 and 3: two BMCs have the same host name"),
        (SHEET + "gpu02,192.0.2.2,,,198.51.100.1\n", "same host address"),
        ("bmc\n" + "b.test\n" * 10_001, "more than 10,000"),
    ],
    ids=lambda value: value[-25:],
)
def test_what_could_be_misread_is_refused_without_quoting_a_cell(text, said):
    with pytest.raises(Refused, match=said) as refused:
        read(text)
    assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize("netmask", ["24", "/24", "24.0", "2.40E+01", "255.255.255.0", "\uff12\uff14"])
def test_the_spellings_of_a_netmask(netmask):
    (row,) = parse_sheet(f"bmc,ip,netmask\n192.0.2.1,192.0.2.9,{netmask}".encode(), "bmcs.csv").rows
    assert row.prefix == "24"


@pytest.mark.parametrize(
    ("text", "prefix"),
    [
        ("BMC IP,Netmask,Host IP\n192.0.2.1,16,198.51.100.9", ""),
        ("BMC IP,Host IP,Netmask (BMC)\n192.0.2.1,198.51.100.9,16", ""),
        ("BMC IP,Netmask,Host IP,Netmask\n192.0.2.1,16,198.51.100.9,24", "24"),
        ("Host IP,BMC IP,Host netmask\n198.51.100.9,192.0.2.1,24", "24"),
    ],
)
def test_the_bmcs_netmask_is_not_given_to_the_host(text, prefix):
    (row,) = parse_sheet(text.encode(), "bmcs.csv").rows
    assert row.prefix == prefix


@pytest.mark.parametrize(
    ("cells", "roles"),
    [
        (["k8s-master", "Control Plane", "Kubernetes control-plane nodes"], ["control_plane"] * 3),
        (["", "Node", "GPU worker (H100)", "Workers"], ["worker"] * 4),
        (["TBD", "?", "n/a", "domain controller", "DB master", "Jenkins agent", "not GPU"], ["other"] * 7),
        (["storage", "", "", "worker", ""], ["other", "other", "other", "worker", "worker"]),
    ],
)
def test_only_a_role_in_the_cluster_lets_a_server_be_installed(cells, roles):
    text = "bmc,role\n" + "".join(f"192.0.2.{n},{cell}\n" for n, cell in enumerate(cells, 1))
    assert [row.role for row in parse_sheet(text.encode(), "bmcs.csv").rows] == roles


def test_a_row_that_may_be_meant_otherwise_gets_a_warning():
    text = "password,bmc,role\n#s3cret,192.0.2.1\n# A note\nx,192.0.2.2,master\nx,192.0.2.3,\n"
    assert parse_sheet(text.encode(), "f").warnings == [
        "f, line 2: skipped, since it starts with #.",
        "f, line 5: the role is empty, so the server is a worker, unlike the one above.",
    ]
