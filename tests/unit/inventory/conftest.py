from textwrap import dedent

import pytest

from bootstrap.errors import Refused
from bootstrap.inventory.load import load
from bootstrap.model import InventoryOptions

HOSTS = "[control_plane]\ncp1\n[workers]\nw1\nw2\n"
VERSIONS = "[all:vars]\nkubernetes_version=1.36.4\ncontainerd_version=2.2.1\n"


class Site:
    """A directory to write inventories in."""

    def __init__(self, directory):
        self.directory = directory

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    def read(self, content, name="hosts.ini", **options):
        return load(self.write(name, content), InventoryOptions(**options))

    def cluster(self, variables="", hosts=HOSTS, **options):
        """A valid inventory, with extra lines for [all:vars]."""
        return self.read(f"{hosts}\n{VERSIONS}{variables}\n", **options)

    def blockers(self, variables="", hosts=HOSTS, **options):
        return "\n".join(map(str, self.cluster(variables, hosts, **options).blockers))

    def refusal(self, content=HOSTS, name="hosts.ini", **options):
        with pytest.raises(Refused) as refused:
            self.read(content, name, **options)
        return str(refused.value)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
