"""What happens to a working add-on when its Helm upgrade fails."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from bootstrap.addons.installer import Installer
from bootstrap.errors import Failed, Problem
from bootstrap.host.addons import addon_objects, addon_records, addon_view, helm
from bootstrap.outcome import Outcome
from tests.unit.addons.sites import gpu_site, installed

PLUGIN = "nvidia-device-plugin"
SECRET = "hunter2-hunter2"
HOOK = {"what": "the pod migrate", "reason": "it keeps crashing", "detail": "", "final": True}


class MockHelm:
    """A release at revision 1, whose upgrade fails and leaves it with `status`."""

    def __init__(self, status, hook=None):
        self.status, self.hook = status, hook
        self.release = {"status": "deployed", "revision": 1, "ours": True}
        self.rolled_back_to, self.record = None, None

    def deploy(self, *_):
        if self.status != "deployed":
            self.release |= {"status": self.status, "revision": 2}
        if not self.hook:
            raise Failed(Problem(f"`helm upgrade` failed: {SECRET} is invalid", hosts=("cp1",)))
        return self.hook

    def roll_back(self, name, namespace, revision):
        self.release |= {"status": "deployed", "revision": 3}
        self.rolled_back_to = revision

    def call(self, function, *arguments):
        return {
            helm.deploy: self.deploy,
            helm.roll_back: self.roll_back,
            helm.revision: lambda *_: self.release["revision"],
            addon_view.releases: lambda: {f"{PLUGIN}/{PLUGIN}": self.release},
            addon_records.save: lambda name, record: setattr(self, "record", record),
            addon_objects.make_namespace: lambda _: None,
        }[function](*arguments)

    def upgrade(self, rolls_back=True, was_ready=True):
        """Returns the add-on's error."""
        site = installed(gpu_site())
        site.view["addons"]["installed"][PLUGIN]["record"]["ready"] = was_ready
        site.set(addon_values={PLUGIN: {"updateStrategy": {"type": SECRET}}})
        plan = site.plan(addons=True).addons[PLUGIN]
        quiet = SimpleNamespace(write=lambda *_: None, step=lambda *_: None, idle=lambda _: None, scrub=str)
        run = SimpleNamespace(
            inventory=site.survey().inventory,
            journal=quiet,
            progress=quiet,
            fleet=SimpleNamespace(call=lambda host, timeout, *rest: self.call(*rest)),
            check_running=lambda: None,
        )
        installer = Installer(run, self, [site.hosts["cp1"]], Outcome({}))
        assert not installer.start(replace(plan, addon=replace(plan.addon, rolls_back=rolls_back)))
        return installer.result(PLUGIN).error


@pytest.mark.parametrize(
    ("status", "hook", "cause"),
    [
        ("failed", None, "is invalid"),
        ("pending-upgrade", None, "is invalid"),
        ("failed", HOOK, "keeps crashing"),
    ],
)
def test_a_failed_upgrade_is_rolled_back(status, hook, cause):
    mock = MockHelm(status, hook)
    error = mock.upgrade()
    assert cause in error and "It was rolled back" in error and SECRET not in error
    assert (mock.rolled_back_to, mock.record["revision"], mock.record["ready"]) == (1, 3, True)


@pytest.mark.parametrize(
    ("status", "options"),
    [("deployed", {}), ("failed", {"rolls_back": False}), ("failed", {"was_ready": False})],
)
def test_no_rollback_if_helm_changed_nothing_or_there_is_no_safe_revision(status, options):
    mock = MockHelm(status)
    error = mock.upgrade(**options)
    assert "is invalid" in error and "rolled back" not in error
    assert (mock.rolled_back_to, mock.record) == (None, None)
