"""`init`, `inventory`, and the example and page that ship with them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from bootstrap.cli import inventory as commands
from bootstrap.errors import Refused
from bootstrap.inventory import settings_page
from bootstrap.inventory.cluster_checks import CLUSTER_WIDE
from bootstrap.inventory.coerce import coerce
from bootstrap.inventory.settings import catalog
from bootstrap.inventory.value_checks import faults

EXAMPLE = Path(__file__).resolve().parents[3] / "inventory/prod.ini"


def run(*arguments):
    app = typer.Typer()
    app.command()(commands.init)
    app.command()(commands.inventory)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_init_writes_a_sound_inventory_and_never_overwrites(tmp_path):
    run("init", tmp_path / "site")
    path = tmp_path / "site/inventory.ini"
    read = json.loads(run("inventory", path, "--json"))
    assert (read["control_plane"], read["warnings"]) == (["cp1", "cp2", "cp3"], [])
    assert read["settings"]["cni"] == "calico"
    path.write_text("mine")
    with pytest.raises(Refused, match="never overwrites"):
        run("init", tmp_path / "site")
    assert path.read_text() == "mine"


def test_the_example_has_no_warning():
    read = json.loads(run("inventory", EXAMPLE, "--json"))
    assert read["warnings"] == []
    assert read["untouched"] == ["nfs1.example.test"]
    assert len(read["pools"]["training"]) == 16


def test_output_holds_no_password_and_reads_no_markup(site):
    path = site.write("h.ini", "[masters]\na ansible_password=hunter2 rack=[/red]\n[workers]\nw[1:300]\n")
    for flags in ((), ("--json",), ("--limit", "a")):
        shown = run("inventory", path, *flags)
        assert "[/red]" in shown
        assert "[all:vars]" in shown
        assert "hunter2" not in shown


def test_ansible_cfg_is_obeyed_and_a_broken_one_is_refused(site):
    """Runs in a separate process, because Ansible reads its configuration only once per process."""
    path = site.write("h.ini", "[masters]\na\n")

    def inventory(configuration):
        command = [
            sys.executable,
            "-c",
            "from bootstrap.cli.main import main; main()",
            "inventory",
            path,
            "--json",
        ]
        environment = os.environ | {"ANSIBLE_CONFIG": str(site.write("ansible.cfg", configuration))}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    done = inventory("[defaults]\nremote_user=ops\n[ssh_connection]\nssh_args=-J gate\n")
    host = json.loads(done.stdout)["hosts"]["a"]
    assert (host["user"], host["jump"], done.stderr) == ("ops", True, "")
    done = inventory("[defaults]\ntimeout=soon\n")
    assert done.returncode == 2
    assert "Traceback" not in done.stderr


def test_the_roles_defaults_pass_their_own_checks():
    assert set(CLUSTER_WIDE) <= set(catalog())
    for setting in catalog().values():
        if setting.default not in (None, ""):
            assert coerce(setting, setting.default) == setting.default
            assert faults(setting.name, setting.default) == []


def test_the_settings_page_is_current():
    current = settings_page.PAGE.read_text(encoding="utf-8") == settings_page.render()
    assert current, "Run: python -m bootstrap.inventory.settings_page"


@pytest.mark.parametrize(("version", "code"), [("1.36.4", 0), ("1.36", 2)])
def test_exit_code_says_whether_cluster_would_refuse(site, version, code):
    path = site.write("h.ini", f"[masters]\na\n[all:vars]\nkubernetes_version={version}\n")
    app = typer.Typer()
    app.command()(commands.inventory)
    assert CliRunner().invoke(app, [str(path)]).exit_code == 0
    assert CliRunner().invoke(app, [str(path), "--exit-code"]).exit_code == code
