import contextlib
import csv
import json
import sys

import pytest

from bootstrap.cli.main import main
from bootstrap.inventory.load import load
from bootstrap.model import InventoryOptions
from tests.tools.bmc.redfish_standin import PASSWORD, USER, serving

SITE_EDITS = """
[all:vars]
ansible_user=admin
reimage_authorized_keys=["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me"]
reimage_image=debian.iso
reimage_image_sha256=abababababababababababababababababababababababababababababababab
reimage_serve_address=127.0.0.1
network_prefix=24
network_gateway=192.0.2.1
network_nameservers=192.0.2.2,192.0.2.3
nvidia_driver_version=580.178.04
"""


class Site:
    """A spreadsheet, an output folder, and the commands that a person runs on them."""

    def __init__(self, folder, stack, monkeypatch, capsys):
        self.folder, self._stack, self._monkeypatch, self._capsys = folder, stack, monkeypatch, capsys
        self.out = folder / "site"
        self.inventory = self.out / "inventory.ini"
        self.rows = []
        (folder / "vault").write_text("open sesame\n")
        self.vault = ("--vault-password-file", str(folder / "vault"))

    def serve(self, machine, certificate=None):
        return self._stack.enter_context(serving(machine, certificate))

    def add(self, machine, name, certificate=None, **cells):
        if not hasattr(machine, "address"):
            self.serve(machine, certificate)
        address = f"192.0.2.{11 + len(self.rows)}"
        row = {"hostname": name, "bmc": machine.address, "user": USER, "password": PASSWORD, "ip": address}
        self.rows.append(row | cells)
        return machine

    def run(self, *arguments):
        self._monkeypatch.setattr(sys, "argv", ["bootstrap", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        self.printed = self._capsys.readouterr()
        return ended.value.code

    def discover(self, *flags, code=0):
        with (self.folder / "bmcs.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in self.rows for name in row)))
            writer.writeheader()
            writer.writerows(self.rows)
        ended = self.run("discover", self.folder / "bmcs.csv", "-o", self.out, "--json", *flags)
        assert ended == code, self.printed.err
        written = [path.read_text() for path in self.out.rglob("*") if path.is_file()]
        assert "s3cret" not in "".join([*self.printed, *written])
        return json.loads(self.printed.out)

    def edit(self, old, new):
        text = self.inventory.read_text()
        assert old in text
        self.inventory.write_text(text.replace(old, new))

    def fill_in(self):
        self.inventory.write_text(self.inventory.read_text() + SITE_EDITS)

    def load(self):
        return load(self.out, InventoryOptions(vault_password_files=self.vault[1:]))


@pytest.fixture
def site(tmp_path, monkeypatch, capsys):
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path, stack, monkeypatch, capsys)
