import contextlib
import re

import pytest

from bootstrap.adapters.ansible_events import EventReader
from bootstrap.adapters.journal import Journal
from bootstrap.observation import RoleEffect


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with contextlib.closing(Journal("cluster", ["hunter2", ""])) as opened:
        yield opened


@pytest.fixture
def done():
    return []


@pytest.fixture
def reader(journal, done):
    roles = {"w1": ["a", "b", "c"], "w2": ["a"]}
    return EventReader(roles, journal, lambda *step: None, lambda host, effects: done.append(host))


def run_task(reader, host, role, status, seconds=0, borrowed_from="", **result):
    begins = {"host": host, "res": {"ansible_facts": {"bootstrap_begins": role}}}
    if role:
        reader.read({"event": "runner_on_ok", "event_data": begins})
    data = {"host": host, "role": borrowed_from or role, "task": f"Do {role}", "duration": seconds}
    reader.read({"event": "runner_on_start", "event_data": data})
    reader.read({"event": f"runner_on_{status}", "event_data": {**data, "res": result}})


def test_changes_and_disturbances_go_to_their_host_and_role(reader):
    run_task(reader, "w1", "a", "ok", changed=False, disturbs="nothing, since unchanged")
    run_task(reader, "w1", "b", "ok", changed=True, disturbs="restarts b")
    for host in ("w1", "w2"):
        run_task(reader, host, "", "ok", ansible_facts={"bootstrap_done": True})
    assert reader.effects() == {
        "w1": {"a": RoleEffect(), "b": RoleEffect(("Do b",), ("restarts b",)), "c": RoleEffect()},
        "w2": {"a": RoleEffect()},
    }


@pytest.mark.parametrize("lender", ["a", "c", "one that is not run"])
def test_a_borrowed_task_counts_for_the_role_that_borrows_it(reader, lender):
    run_task(reader, "w1", "a", "ok")
    run_task(reader, "w1", "b", "ok", borrowed_from=lender, changed=True, disturbs="takes a link down")
    assert [role for role, effect in reader.effects()["w1"].items() if effect.disturbs] == ["b"]


def test_a_failure_ends_that_hosts_roles_alone_and_is_scrubbed(reader, journal):
    items = [{"msg": "fine"}, {"failed": True, "msg": "hunter2 is wrong", "stderr": "denied"}]
    run_task(reader, "w1", "b", "failed", msg="One or more items failed", results=items)
    run_task(reader, "w2", "", "ok", ansible_facts={"bootstrap_done": True})
    effects = reader.effects()
    assert effects["w1"]["b"].error == '"Do b" failed: ******** is wrong\n    denied'
    assert "c" not in effects["w1"] and not effects["w2"]["a"].error
    assert "******** is wrong" in journal.path.read_text()


def test_a_lost_connection_is_called_that(reader):
    run_task(reader, "w2", "a", "unreachable", msg="Broken pipe")
    assert "lost the SSH connection: Broken pipe" in reader.effects()["w2"]["a"].error


def test_when_ansible_dies_no_host_counts_as_done(reader):
    reader.read({"event": "error", "stdout": "A worker died near hunter2"})
    for effects in reader.effects().values():
        assert effects["a"].error == "Ansible stopped early.\n    A worker died near ********"


def test_each_host_is_reported_once_as_soon_as_it_is_done(reader, done):
    run_task(reader, "w2", "", "ok", ansible_facts={"bootstrap_done": True})
    assert done == ["w2"]
    effects = reader.effects()
    assert done == ["w2", "w1"]
    assert effects["w1"]["a"].error and not effects["w2"]["a"].error


def test_the_log_ends_with_the_time_of_each_phase_and_of_each_roles_slowest_host(reader, journal):
    journal.timings.begin("Setting up")
    for host, seconds in (("w1", 2), ("w2", 4), ("w1", 3)):
        run_task(reader, host, "a", "ok", seconds)
    journal.close()
    phase, role = journal.path.read_text().splitlines()[-2:]
    assert re.search(r"time: phase +\d+\.\d s  Setting up$", phase)
    assert role.endswith("time: role     5.0 s  a, on w1")


def test_results_are_not_logged_whole(reader, journal):
    run_task(reader, "w1", "a", "ok", changed=True, invocation={"token": "unregistered"})
    log = journal.path.read_text()
    assert "Do a: changed" in log and "unregistered" not in log


def test_a_secret_that_contains_another_is_struck_whole(journal):
    journal.keep_secret(["hunter2-and-more"])
    journal.write("w1", "hunter2-and-more, hunter2")
    assert journal.path.read_text().endswith("w1: ********, ********\n")
    assert journal.path.parent.stat().st_mode & 0o777 == 0o700


@pytest.fixture
def site_reader(journal, done):
    roles = {"w1": ["site_a", "b"]}
    return EventReader(roles, journal, lambda *step: None, lambda host, effects: done.append(host))


@pytest.mark.parametrize("status", ["failed", "unreachable"])
def test_a_failure_that_a_sites_role_gets_past_is_no_error(site_reader, done, status):
    run_task(site_reader, "w1", "site_a", status, msg="rescued", results=["no mapping"], log=["no text"])
    assert not done
    run_task(site_reader, "w1", "b", "ok", changed=True)
    run_task(site_reader, "w1", "", "ok", ansible_facts={"bootstrap_done": True})
    assert site_reader.effects() == {"w1": {"site_a": RoleEffect(), "b": RoleEffect(("Do b",))}}


def test_a_sites_role_fails_with_its_last_failure_that_was_not_ignored(site_reader):
    run_task(site_reader, "w1", "site_a", "failed", msg="rescued")
    run_task(site_reader, "w1", "", "failed", msg="fatal")
    in_always = {"host": "w1", "task": "Clean up", "ignore_errors": True, "res": {"msg": "ignored"}}
    site_reader.read({"event": "runner_on_failed", "event_data": in_always})
    effects = site_reader.effects()["w1"]
    assert list(effects) == ["site_a"] and effects["site_a"].message == "fatal"


def test_a_secret_in_the_name_of_a_sites_task_is_struck(site_reader):
    run_task(site_reader, "w1", "site_a", "ok")
    data = {"host": "w1", "task": "Log in with hunter2", "res": {"changed": True}}
    site_reader.read({"event": "runner_on_ok", "event_data": data})
    assert site_reader.effects()["w1"]["site_a"].changes == ("Log in with ********",)
