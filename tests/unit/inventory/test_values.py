"""Types, precedence, templates and vault."""

import json
from textwrap import indent

import pytest
import yaml
from ansible.parsing.vault import VaultLib, VaultSecret
from hypothesis import given, settings
from hypothesis import strategies as st

from bootstrap.inventory import value_checks
from bootstrap.inventory.coerce import coerce
from bootstrap.inventory.findings import Invalid
from bootstrap.inventory.settings import catalog


def vaulted(text):
    return VaultLib().encrypt(text, VaultSecret(b"sesame")).decode()


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("time_sync=false", False),
        ("time_sync=No", False),
        ('time_sync="False"', False),
        ("time_sync=1", True),
        ("rack=1.30", "1.30"),
        ('rack="1.30"', "1.30"),
        ("rack=007", "007"),
        ("rack=1e3", "1e3"),
        ("kubernetes_version=v1.35.0", "1.35.0"),
        ("cni=None", "none"),
        ("cni=", "auto"),
        ("api_vip_port='9443'", 9443),
        ("ntp_servers=a.test,192.0.2.1", ["a.test", "192.0.2.1"]),
        ('ntp_servers=["a.test","b.test"]', ["a.test", "b.test"]),
        ("node_labels=a=1.30,example.test/b=", {"a": "1.30", "example.test/b": ""}),
    ],
)
def test_ini_values_read_the_same_on_a_hosts_line_and_in_vars(site, line, value):
    for inventory in (site.cluster(line), site.cluster(hosts=f"[masters]\ncp1 {line}\n")):
        assert not inventory.blockers
        read = inventory.settings[line.partition("=")[0]]
        assert (read, type(read)) == (value, type(value))


def test_yaml_numbers_follow_the_settings_type_and_are_plain(site):
    site.write(
        "group_vars/all.yml",
        """
        minor: 1.30
        rack: "r{{ minor }}"
        node_labels: {version: 1.30, gpu: true, slot: 010, day: 2026-01-02}
        kubelet_config: {memoryThrottlingFactor: 0.90, maxPods: 60, name: "{{ inventory_hostname }}"}
        """,
    )
    values = yaml.safe_load(yaml.safe_dump(dict(site.cluster().settings)))
    assert values["rack"] == "r1.30"
    assert values["node_labels"] == {"version": "1.30", "gpu": "true", "slot": "010", "day": "2026-01-02"}
    assert values["kubelet_config"] == {"memoryThrottlingFactor": 0.9, "maxPods": 60, "name": "cp1"}


def test_a_number_whose_spelling_is_lost_is_refused(site):
    assert "Quote it" in site.blockers("rack={{ 1.30 }}")
    assert site.cluster(extra_vars=('{"rack": 1.30}',)).settings["rack"] == "1.30"


def test_precedence(site):
    hosts = "[masters]\na\n[workers]\nb\nc rack=line\nd rack=line\n[workers:vars]\nrack=vars\n"
    site.write("host_vars/d/main.yml", "rack: host_file")

    def racks(**options):
        return [host.settings["rack"] for host in site.cluster("rack=all", hosts, **options).hosts.values()]

    assert racks() == ["all", "vars", "line", "host_file"]
    site.write("group_vars/all.yml", "rack: all_file")
    assert racks() == ["all_file", "all_file", "line", "host_file"]
    extra = site.write("extra.yml", "rack: extra")
    for argument in ("rack=extra", '{"rack": "extra"}', f"@{extra}", "rack={{ 'ex' ~ 'tra' }}"):
        assert racks(extra_vars=("rack=first", argument)) == ["extra"] * 4


def test_templates_are_resolved_for_each_host(site):
    inventory = site.cluster(
        "rack={{ row }}\nrow=r{{ slot | default(0) }}\nnode_name=k-{{ inventory_hostname }}\n"
        "api_endpoint={{ hostvars[groups.masters[0]].ansible_host }}\nunused={{ 1 / 0 }}",
        "[masters]\na ansible_host=192.0.2.1\n[workers]\nb\nc slot=2\nd\n",
    )
    assert [(h.node_name, h.settings["rack"]) for h in inventory.workers] == [
        ("k-b", "r0"),
        ("k-c", "r2"),
        ("k-d", "r0"),
    ]
    assert inventory.settings["api_endpoint"] == "192.0.2.1"
    assert inventory.warnings == ("These variables are not settings and are ignored: unused.",)


@pytest.mark.parametrize(
    ("line", "told"),
    [("rack={{ nope }}", "uses nope"), ("rack={{ rack }}", "fails"), ("rack={{ 1 | nope }}", "fails")],
)
def test_a_failing_template_blocks(site, line, told):
    assert told in site.blockers(line)


def test_vault_inline_and_in_files(site):
    key = str(site.write("key", "sesame\n"))
    inline = indent(vaulted("inline-secret"), "  ")
    site.write("group_vars/all/main.yml", f"ansible_password: !vault |\n{inline}")
    assert "ansible_password is vaulted" in site.blockers()
    site.write("group_vars/all/vault.yml", vaulted("vault_sudo: file-secret"))
    assert "vault.yml is vaulted" in site.refusal()
    assert "vault.yml is vaulted" in site.refusal(vault_ids=(str(site.write("wrong", "x")),))
    assert "No password" in site.refusal(vault_password_files=(key + ".absent",))
    for options in ({"vault_password_files": (key,)}, {"vault_ids": (f"prod@{key}",)}):
        inventory = site.cluster("ansible_become_password={{ vault_sudo }}", **options)
        assert inventory.secrets == {"inline-secret", "file-secret"}
        assert inventory.warnings == inventory.blockers == ()


def test_an_unused_vaulted_value_needs_no_password(site):
    site.write("group_vars/all.yml", f"vault_other: !vault |\n{indent(vaulted('x'), '  ')}")
    assert site.blockers("rack={{ cluster_name }}") == ""


def test_secrets_in_settings_are_collected(site):
    ca = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    mirrors = [{"registry": "a.test", "url": "https://b.test", "password": "hunter2", "ca": ca}]
    inventory = site.cluster(
        f"https_proxy=http://me:p%40ss@p.test:3128\nregistry_mirrors={json.dumps(mirrors)}"
    )
    assert inventory.settings["registry_mirrors"] == mirrors
    assert inventory.secrets == {"hunter2", "p%40ss", "p@ss"}


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("kubernetes_release_version", "Did you mean kubernetes_version?"),
        ("kube_version", "another tool's setting"),
        ("token", "ignored: token."),
    ],
)
def test_unknown_variables_are_named_without_their_value(site, name, told):
    (warning,) = site.cluster(f"{name}=hunter2").warnings
    assert told in warning
    assert "hunter2" not in warning


TYPED = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("01.:/,=[]{}'\" a\n@v-", max_size=12),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab/", max_size=3), inner, max_size=3)
    ),
    max_leaves=4,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(TYPED)
def test_any_value_is_rejected_or_read_stably(value):
    for setting in catalog().values():
        try:
            read = coerce(setting, value)
        except Invalid:
            continue
        value_checks.faults(setting.name, read)
        assert repr(coerce(setting, read)) == repr(read)
