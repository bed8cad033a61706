import pytest

from bootstrap.model import Connection


def connection(site, variables="", **more):
    return site.cluster(variables, **more).hosts["w1"].connection


def test_what_is_not_set_is_left_to_ssh(site):
    assert connection(site) == Connection("w1")


def test_variables_beat_flags_which_beat_the_configuration(site, monkeypatch):
    monkeypatch.setenv("ANSIBLE_REMOTE_USER", "configured")
    assert connection(site).user == "configured"
    assert connection(site, user="flag").user == "flag"
    assert connection(site, "ansible_user=variable", user="flag").user == "variable"
    assert connection(site, "ansible_user=new\nansible_ssh_user=old").user == "old"


def test_every_field(site):
    variables = (
        "ansible_ssh_host=ops@192.0.2.1\nansible_ssh_port=2222\nansible_ssh_pass=0x10\nansible_sudo_pass=1,2\n"
        "ansible_private_key_file=/keys/a\nansible_ssh_timeout=30\nansible_python_interpreter=auto_silent\n"
        "ansible_ssh_args=-4\nansible_ssh_extra_args='-oCiphers=x'"
    )
    assert connection(site, variables) == Connection(
        "192.0.2.1", 2222, "ops", "/keys/a", "0x10", "ssh", ("-4", "-o", "Ciphers=x"), "1,2", "python3", 30
    )


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("-o StrictHostKeyChecking=no -4", ("-4",)),
        ("-ostricthostkeychecking=OFF -o 'UserKnownHostsFile /dev/null'", ()),
        (
            '-o ProxyCommand="ssh -o StrictHostKeyChecking=no -W %h:%p g"',
            ("-o", "ProxyCommand=ssh -W %h:%p g"),
        ),
    ],
)
def test_host_key_checking_stays_on(site, written, kept):
    inventory = site.cluster(f"ansible_ssh_common_args={written}")
    assert inventory.hosts["w1"].connection.ssh_args == kept
    assert "host key checking" in inventory.warnings[0]


def test_a_bastion_is_a_jump_unless_the_host_has_one(site):
    inventory = site.cluster(
        hosts="bastion ansible_host=192.0.2.9 ansible_port=2222 ansible_user=gate "
        "ansible_private_key_file='/my keys/a'\n[masters]\na\nb ansible_ssh_common_args='-J other'\n"
    )
    assert inventory.untouched == ("bastion",)
    jump = inventory.hosts["a"].connection.ssh_args[1]
    assert jump.endswith("-p 2222 -l gate -i '/my keys/a' -W %h:%p 192.0.2.9")
    assert inventory.hosts["b"].connection.ssh_args == ("-J", "other")


@pytest.mark.parametrize(
    "line",
    [
        "a ansible_host=-oProxyCommand=x",
        "a ansible_host='a b'",
        "a ansible_host=192.0.2.256",
        "a ansible_host=192.0.2.1:22",
        "a ansible_host=<address>",
        "a ansible_host=",
        "a ansible_user=-l",
        "a ansible_user='me;id'",
        "a ansible_port=70000",
        "a,b",
    ],
)
def test_what_cannot_be_a_login_is_refused_in_the_cluster_only(site, line):
    assert site.refusal(f"[masters]\n{line}\n").startswith("a")
    assert site.read(f"[masters]\ncp\n[other]\n{line}\n").untouched


def test_all_refusals_come_at_once(site):
    refusal = site.refusal("[masters]\na ansible_user=-x\nb ansible_port=x\n", extra_vars=("oops",))
    assert len(refusal.splitlines()) == 3
