import io

import pytest
from rich.console import Console

from bootstrap.cli.output import outcome, status
from bootstrap.cli.output.progress import LiveProgress
from bootstrap.cluster.planning import as_outcome
from bootstrap.model import Connection
from bootstrap.outcome import HostOutcome, Outcome
from bootstrap.status.command import Status, host_status
from tests.unit.builders import Site

DEAD = HostOutcome(error="It is off.", set_aside=True)


def shown(show, *args, width=200):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    show(console, *args)
    return console.file.getvalue()


def test_a_large_fleets_plan_is_as_short_as_a_small_ones():
    sites = (Site(3, count, containerd_version="2.3.7") for count in (2, 100))
    small, large = (shown(outcome.show, as_outcome(site.plan()), True) for site in sites)
    assert small.count("\n") == large.count("\n")
    assert "and 92 more: to change" in large and large.endswith("Hosts: 103 to change.\n")


def test_a_plan_shows_the_address_of_each_new_node_and_of_no_other():
    site = Site(1, 1).built()
    site.add("w2")
    site.add("w3")
    # The inventory gives SSH a host name, so only the probe knows the address.
    site.replace("w3", connection=Connection("w3.example.test"))
    planned = as_outcome(site.plan())

    assert shown(outcome.show, planned, True).startswith("New nodes: w2 at 192.0.2.13, w3 at 192.0.2.14.\n")
    addresses = {name: host.get("address") for name, host in outcome.as_json(planned)["hosts"].items()}
    assert addresses == {"cp1": None, "w1": None, "w2": "192.0.2.13", "w3": "192.0.2.14"}


def test_failures_come_last_and_their_text_stays_text():
    hosts = {"w1": HostOutcome(error="[/red] broke"), "w2": HostOutcome(pending=["x"]), "w3": HostOutcome()}
    text = shown(outcome.show, Outcome(hosts), False)
    assert text.startswith("w2: pending\n  pending: x\nw1: failed\n  [/red] broke\n")
    assert "1 unchanged" in text and "`bootstrap upgrade`" in text


@pytest.mark.parametrize(
    ("hosts", "results", "code"),
    [
        ([HostOutcome(), HostOutcome(["x"]), HostOutcome([], ["y"])], ["unchanged", "changed", "pending"], 0),
        ([HostOutcome(["x"]), DEAD], ["changed", "set_aside"], 3),
        ([HostOutcome(["x"], error="no"), DEAD], ["failed", "set_aside"], 1),
    ],
)
def test_json_and_exit_codes(hosts, results, code):
    result = Outcome({f"w{number}": host for number, host in enumerate(hosts)})
    entries = outcome.as_json(result)["hosts"].values()
    assert all(set(entry) == {"result", "changes", "pending", "disturbs", "error"} for entry in entries)
    assert ([entry["result"] for entry in entries], result.exit_code) == (results, code)


def test_status_shows_each_hosts_state():
    site = Site().built()
    site.lose("cp1")
    site.add("w3")
    site.probes["cp2"]["membership"]["certificates_expire"] = 1893456000
    site.probes["w1"]["receipts"]["containerd"]["drift"] = ["a file was edited"]
    survey = site.survey()
    fleet = Status(None, None, {name: host_status(survey, host) for name, host in site.hosts.items()}, [])
    rows = {line.split()[0]: set(line.split()) for line in shown(status.show, fleet).splitlines() if line}
    assert {"unreachable", "down"} <= rows["cp1"] and {"Ready", "voting", "2030-01-01"} <= rows["cp2"]
    assert {"not", "joined"} <= rows["w3"] and "edited" in rows["w1:"]
    assert fleet.exit_code == 3


def test_a_narrow_terminal_loses_nothing_of_the_status():
    site = Site().built()
    hosts = {name: host_status(site.survey(), host) for name, host in site.hosts.items()}
    fleet = Status(None, None, hosts, [])
    assert "192.0.2.11" in shown(status.show, fleet, width=30) == shown(status.show, fleet)


def test_progress_off_a_terminal_is_a_line_per_stage_on_stderr(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    progress = LiveProgress()
    with progress.showing():
        progress.phase("Preparing")
        for task in ("Configure", "Install"):
            progress.step("w1", "containerd", task)
    out, err = capsys.readouterr()
    assert not out
    assert [line.partition("]")[2].strip() for line in err.splitlines()] == ["Preparing", "w1: containerd"]


def test_a_long_list_of_changes_is_summed_up_by_its_roles_alone():
    changes = [*(f"containerd: task {number}" for number in range(30)), "remember its parts: 8 GPUs"]
    console = Console(width=200, record=True, file=io.StringIO())
    outcome.show(console, Outcome({"w1": HostOutcome(changes)}), planned=False)
    assert "+ 31 changes, by containerd\n" in console.export_text()
