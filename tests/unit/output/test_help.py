import json
import re
import shlex
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

from bootstrap.cli.main import app
from bootstrap.inventory.load import load
from bootstrap.model import InventoryOptions

ROOT = Path(__file__).parents[3]


def commands(group, words=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield pytest.param([*words, name], command, id=" ".join((*words, name)))


@pytest.mark.parametrize(("words", "command"), list(commands(typer.main.get_command(app))))
def test_each_command_has_an_example_that_parses(words, command):
    examples = [shlex.split(line) for line in re.findall(r"Example: bootstrap (.*)", command.help)]

    assert examples
    for example in examples:
        assert example[: len(words)] == words
        command.make_context(words[-1], example[len(words) :])


@pytest.mark.parametrize("words", [[], ["lab"]])
def test_the_list_of_commands_cuts_no_summary_short(words):
    listing = CliRunner().invoke(app, [*words, "--help"], terminal_width=78).stdout.partition("Commands:")[2]

    assert "Start bare hosts" in listing or "Build, grow or fix" in listing
    assert "..." not in listing


def test_the_version_is_shown():
    assert re.match(
        r"bootstrap \d+\.\d+\.\d+, with ansible-core 2", CliRunner().invoke(app, ["--version"]).stdout
    )


def test_ansibles_dash_i_may_stand_before_the_inventory(tmp_path):
    path = tmp_path / "hosts.ini"
    path.write_text("[control_plane]\ncp1\n")

    shown = CliRunner().invoke(app, ["inventory", "-i", str(path), "--json"]).stdout

    assert json.loads(shown)["control_plane"] == ["cp1"]


def test_each_limit_in_an_example_names_hosts_of_the_example_inventory():
    texts = [path.read_text() for path in (*ROOT.glob("docs/*.md"), *ROOT.glob("bootstrap/cli/*.py"))]
    limits = set(re.findall(r"inventory/prod.ini .*--limit '?([^\s'`]+)", "\n".join(texts)))

    assert limits
    for limit in limits:
        assert load(ROOT / "inventory/prod.ini", InventoryOptions(limit=limit)).selected
