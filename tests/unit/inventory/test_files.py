"""Formats, parse failures and limits."""

import json
from pathlib import Path

import pytest

from bootstrap.errors import Refused
from bootstrap.inventory import limits
from bootstrap.inventory.load import load
from bootstrap.model import InventoryOptions

SHARED = Path(__file__).resolve().parents[4] / "shared/inventories"
EXPECTED = json.loads((SHARED / "expected.json").read_text()) if SHARED.is_dir() else {}
INI = "[masters]\ncp1 rack=a1\n[workers]\nw[1:2]\n[all:vars]\ncni=none\n"
YAML = (
    "masters:\n  hosts:\n    cp1: {rack: a1}\nworkers:\n  hosts:\n    w[1:2]:\nall:\n  vars:\n    cni: none\n"
)
JSON = {
    "masters": {"hosts": {"cp1": {"rack": "a1"}}},
    "workers": {"hosts": {"w[1:2]": None}},
    "all": {"vars": {"cni": "none"}},
}


@pytest.mark.parametrize("name", EXPECTED)
def test_published_inventories(name, capfd):
    expected = EXPECTED[name]["expected"]
    if "refuse" in expected:
        with pytest.raises(Refused, match=r"trailing comment|Rename it|undefined group"):
            load(SHARED / name, InventoryOptions())
        return
    inventory = load(SHARED / name, InventoryOptions())
    assert sorted(host.name for host in inventory.control_planes) == expected["control_plane"]
    assert sorted(host.name for host in inventory.workers) == expected["workers"]
    assert "made-up-secret" not in repr(inventory)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("hosts", INI),
        ("hosts.yml", INI),
        ("a,b.txt", INI),
        ("hosts.ini", "\ufeff" + INI.replace("\n", " \r\n  ").replace("cni=", "cni = ")),
        ("hosts", YAML),
        ("hosts.YML", YAML),
        ("hosts.yaml", "\ufeff# comment\r\n---\r\n" + YAML.replace("\n", "\r\n")),
        ("hosts.json", json.dumps(JSON, indent="\t")),
    ],
)
def test_every_form_reads_the_same(site, name, content):
    assert site.read(content.encode(), name).hosts == site.read(INI, "reference.ini").hosts


def test_executable_files_are_read_and_never_run(site):
    site.write("hosts", INI).chmod(0o755)
    assert list(site.read(INI, "hosts").hosts) == ["cp1", "w1", "w2"]
    assert "script" in site.refusal("#!/bin/sh\necho {}\n", "hosts")


def test_a_directory_is_one_inventory(site):
    site.write("a.ini", "[masters]\ncp1\n")
    site.write("b.yml", "workers: {hosts: {w1: }}")
    site.write("README.md", "Not an inventory.")
    site.write("group_vars/workers.yml", "rack: b2")
    assert load(site.directory, InventoryOptions()).hosts["w1"].settings["rack"] == "b2"


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("h.ini", "", "no control plane"),
        ("h.ini", "[web]\na\n", "Its groups with hosts are web"),
        ("h.ini", "[masters]\na ansible_password='hunter2\n", "line 2: a quote is not closed"),
        ("h.ini", "[masters]\na ansible_password= hunter2\n", "line 2: a word after"),
        ("h.ini", "[masters]\nansible_password=hunter2\n", "line 2: a variable stands"),
        ("h.ini", "[masters]\na\n[all:vars]\nansible_password: hunter2\n", "line 4: a line in a :vars"),
        ("h.ini", "[masters]\na\n[all:vars]\nansible_user=me ansible_password=hunter2\n", "login name"),
        ("h.ini", "[masters:children]\nnope\n", "line 2: Section [masters:children] includes undefined"),
        ("h.ini", "[a:children]\nb\n[b:children]\na\n", "loop"),
        ("h.ini", "[masters]\ncp[3:1]\n", "backwards"),
        ("h.ini", "[masters]\ncp]1:3[\n", "stray"),
        ("h.ini", "[masters]\ncp[1:3|\n", "stray"),
        ("h.ini", "[masters]\ncp[1:3\n", "stray"),
        ("h.ini", "[masters]\ncp[1-3]\n", "begin:end"),
        ("h.ini", b"[masters]\n\xe9\n", "line 2: not UTF-8"),
        ("h.ini", YAML, "Rename it to h.yml"),
        ("h.yml", "all:\n  vars:\n    ansible_password: !hunter2 x\n", "line 3: not valid YAML"),
        ("h.yml", "all:\n  vars:\n    ansible_password: hunter2: x\n", "line 3: not valid YAML"),
        ("h.yml", "masters:\n  hosts: [a]\n", "requires a dictionary"),
        ("h.yml", "masters:\n  hosts:\n    a: ansible_password=hunter2\n", "`name: value`"),
        ("h.yml", "plugin: netbox\n", "dynamic inventory"),
        ("h.ini", "[masters]\ngpu[1:99999999]\n", "limit of 50,000 hosts"),
        ("h.ini", "[masters]\ngpu[1:999]-[1:999]-[a:z]\n", "limit of 50,000 hosts"),
        ("h.yml", "masters:\n  hosts:\n    gpu[1:99999999]:\n", "limit of 50,000 hosts"),
        pytest.param("h.yml", "a: " + "[" * 99 + "]" * 99, "nested more than", id="deep-yaml"),
        ("h.yml", "a: &a {children: *a}", "alias"),
        pytest.param(
            "h.yml",
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases repeat",
            id="aliases",
        ),
        pytest.param(
            "h.ini",
            "".join(f"[g{n}:children]\ng{n + 1}\n" for n in range(3000)) + "[g3000]\na\n",
            "nested more than",
            id="deep-groups",
        ),
    ],
)
def test_refusals_name_the_cause_and_no_secret(site, name, content, told):
    refusal = site.refusal(content, name)
    assert told in refusal
    assert "hunter2" not in refusal


def test_a_missing_file_is_refused(site):
    with pytest.raises(Refused, match="No such file"):
        load(site.directory / "absent.ini", InventoryOptions())


@pytest.mark.parametrize(
    "pattern",
    ["gpu[1:99999999]", "gpu[:99999999]", "gpu[-99999999:1]", "gpu[1:-99999999:-1]", "gpu[1:99999999:+2]"],
)
def test_a_huge_range_is_refused_without_being_expanded(site, monkeypatch, pattern):
    monkeypatch.setattr(
        "ansible.plugins.inventory.expand_hostname_range", lambda _: pytest.fail("It was expanded.")
    )
    assert "line 2: this passes the limit of 50,000 hosts" in site.refusal(f"[masters]\n{pattern}\n")


def _nested_groups(depth):
    links = "".join(f"[g{n}:children]\ng{n + 1}\n" for n in range(depth))
    return f"[masters]\ncp1\n{links}[g{depth}]\ncp1\n"


def _many_groups(count):
    return "[masters]\ncp1\n" + "".join(f"[g{n}]\n" for n in range(1, count))


def _nested_values(depth):
    return "masters:\n  hosts: {cp1: }\n  vars:\n    a: " + "[" * (depth - 3) + "]" * (depth - 3)


def _listed_values(count):
    return "masters:\n  hosts: {cp1: }\n  vars:\n    a: [" + "x," * (count - 11) + "]"


@pytest.mark.parametrize(
    ("limit", "most", "name", "of_size", "told"),
    [
        ("MAX_HOSTS", 9, "h.ini", lambda n: f"[masters]\ncp[1:3]\n[workers]\nw[4:{n}]\ncp1", "of 9 hosts"),
        ("MAX_HOST_MENTIONS", 9, "h.ini", lambda n: "[masters]\n" + "cp1\n" * n, "listed 9 times"),
        ("MAX_HOST_VARIABLES", 9, "h.ini", lambda n: f"[masters]\ncp[1:{n}] rack=a", "9 variables on hosts"),
        ("MAX_PATTERN_LENGTH", 9, "h.ini", lambda n: "[masters]\ncp1\n" + "w" * n, "longer than 9"),
        ("MAX_GROUPS", 9, "h.ini", _many_groups, "of 9 groups"),
        ("MAX_FILE_BYTES", 99, "h.ini", "[masters]\ncp1\n#".ljust, "larger than the limit"),
        ("MAX_LINE_LENGTH", 65_536, "h.ini", lambda n: "[masters]\ncp1\n" + "#" * n, "line 3: longer"),
        ("MAX_GROUP_NESTING", 20, "h.ini", _nested_groups, "nested more than 20"),
        ("MAX_NESTING", 64, "h.yml", _nested_values, "nested more than 64"),
        ("MAX_YAML_VALUES", 99, "h.yml", _listed_values, "more than 99 values"),
    ],
)
def test_each_limit_can_be_reached_and_not_passed(site, monkeypatch, limit, most, name, of_size, told):
    monkeypatch.setattr(limits, limit, most)
    assert "cp1" in site.read(of_size(most), name).hosts
    assert told in site.refusal(of_size(most + 1), name)


@pytest.mark.parametrize("depth", [65, 500])
def test_a_setting_in_an_ini_file_cannot_nest_deeper_than_yaml(site, depth):
    nested = '{"a":' * depth + "1" + "}" * depth
    assert "nested more than 64" in site.blockers(f"kubelet_config={nested}")


def test_an_ipv6_range_with_a_port_has_no_stray_bracket(site):
    text = "masters:\n  hosts:\n    '[2001:db8::[1:3]]:2222':\n"
    assert list(site.read(text, "h.yml").hosts) == [f"2001:db8::{n}" for n in (1, 2, 3)]


@pytest.mark.parametrize("typo", ["wokers", "Worekrs", "workes"])
def test_a_misspelt_role_is_pointed_out(site, typo):
    assert "Did you mean workers?" in site.read(f"[masters]\ncp1\n[{typo}]\nw1\n").warnings[0]


def test_the_docs_state_the_limits():
    stated = (Path(__file__).parents[3] / "docs/inventory.md").read_text().partition("## Limits")[2]
    for limit in (
        f"{limits.MAX_HOSTS:,}, listed {limits.MAX_HOST_MENTIONS:,} times",
        f"{limits.MAX_HOST_VARIABLES:,}, counting",
        f"{limits.MAX_PATTERN_LENGTH} characters",
        f"{limits.MAX_GROUPS:,} |",
        f"{limits.MAX_FILE_BYTES >> 20} MiB",
        f"{limits.MAX_LINE_LENGTH:,} characters",
        f"{limits.MAX_GROUP_NESTING} deep |",
        f"{limits.MAX_NESTING} deep, and {limits.MAX_YAML_VALUES:,} values",
    ):
        assert f"| {limit}" in stated


def test_what_ansible_skips_is_told_in_our_warnings(site, capfd):
    inventory = site.read("masters: {hosts: {a: }}\nworkers: {host: {b: }}\n", "h.yml")
    assert "unexpected key (host)" in inventory.warnings[0]
    assert capfd.readouterr() == ("", "")


def test_a_thousand_hosts_share_their_settings(site):
    inventory = site.cluster("rack={{ cluster_name }}", "[masters]\ncp1\n[workers]\nw[1:1000]\n")
    assert len({id(host.settings) for host in inventory.workers}) == 1
