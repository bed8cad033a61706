import json
import shutil

import pytest

from bootstrap.bundle.command import bundle
from bootstrap.inventory.load import load
from bootstrap.model import InventoryOptions
from bootstrap.offline.plan import systems
from tests.tools.bundle.upstreams import running_upstreams


class Site:
    """An inventory of one control plane and one worker that uses the mock upstreams, and its bundle."""

    def __init__(self, upstreams, folder):
        self.upstreams, self.folder, self.bundle = upstreams, folder, folder / "the bundle:1"

    def inventory(self, **settings):
        groups = {"control_plane": {"hosts": {"cp1": {}}}, "workers": {"hosts": {"w1": {}}}}
        variables = {**self.upstreams.settings, "offline_bundle": self.bundle.name, **settings}
        (self.folder / "inventory.yml").write_text(
            json.dumps({"all": {"children": groups, "vars": variables}})
        )
        return load(self.folder / "inventory.yml", InventoryOptions())

    def gather(self, only_list=False, **settings):
        self.upstreams.web.requested.clear()
        return bundle(
            self.inventory(**settings), None if only_list else self.bundle, False, lambda title: None
        )


@pytest.fixture(scope="package")
def first_site(tmp_path_factory):
    with (
        running_upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(systems, "KEYRINGS", str(upstreams.keyrings))
        site = Site(upstreams, tmp_path_factory.mktemp("site"))
        site.gather(offline_bundle="")
        yield site


@pytest.fixture
def site(first_site, tmp_path):
    """A site with its own copy of the first bundle."""
    site = Site(first_site.upstreams, tmp_path)
    shutil.copytree(first_site.bundle, site.bundle)
    yield site
    site.upstreams.web.fails_on = ""
