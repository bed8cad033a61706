"""A site's own Helm charts as add-ons."""

from unittest.mock import Mock

import pytest

from bootstrap.addons.installer import describe
from bootstrap.upgrade.addon_upgrade import AddonUpgrade
from bootstrap.upgrade.plan.options import UpgradeOptions
from tests.unit.addons.sites import installed, work
from tests.unit.builders import Site, busy

WEB = {
    "name": "web", "repository": "https://charts.test", "chart": "nginx", "version": "1.2.3", "namespace": "front",
    "values": {"password": "hunter2"}, "timeout": 600,
}  # fmt: skip


@pytest.fixture
def site():
    return installed(Site(1, 1, site_charts=[WEB]))


def test_cluster_installs_new_charts_last_and_in_order_from_their_own_repository():
    site = Site(1, 1).built()
    site.set(site_charts=[WEB, {**WEB, "name": "api"}], addon_chart_mirror="https://mirror.test")
    plan = site.plan(addons=True)
    web = plan.addons["web"]
    assert list(plan.addons)[-2:] == ["web", "api"] and "web" in plan.addons["api"].addon.after
    assert web.changes == ["install nginx 1.2.3"] and "helm" in plan.hosts["cp1"].roles
    assert (web.rendered.repository, web.rendered.values) == (WEB["repository"], WEB["values"])
    assert "hunter2" not in repr(web) + repr(plan.hosts["cp1"].variables)


def test_a_second_run_plans_nothing_even_with_another_repository(site):
    site.set(site_charts=[{**WEB, "repository": "oci://mirror.test"}])
    assert not work(site)


@pytest.mark.parametrize("change", [{"version": "1.3.0"}, {"values": {}}, {"chart": "caddy"}])
def test_a_change_waits_for_upgrade_unless_it_is_declared_safe(site, change):
    site.set(site_charts=[WEB | change])
    plan = site.plan(addons=True)
    assert plan.addons["web"].pending and not plan.has_changes and not busy(plan)
    site.set(site_charts=[WEB | change | {"safe_to_change": True}])
    assert site.plan(addons=True).addons["web"].changes


def test_cluster_corrects_a_chart_that_has_never_worked(site):
    site.view["addons"]["installed"]["web"]["record"].update(ready=False, has_worked=False)
    site.set(site_charts=[{**WEB, "values": {}}])
    assert site.plan(addons=True).addons["web"].changes == ["apply changed values"]


@pytest.mark.parametrize(("only", "due"), [((), ["web"]), (("charts",), ["web"]), (("driver",), [])])
def test_upgrade_applies_a_held_change(site, only, due):
    site.set(site_charts=[{**WEB, "version": "1.3.0"}])
    upgrade = AddonUpgrade(Mock(), Mock(), site.survey(), site.plan(addons=True), UpgradeOptions(only))
    assert [name for name, addon_plan in upgrade.due.items() if addon_plan.changes] == due


@pytest.mark.parametrize("has_record", [True, False])
def test_a_dropped_chart_stays_until_it_is_removed_by_name(site, has_record):
    assert "still asks for" in site.refusal(addons=True, remove_addons=("web",))
    site.set(site_charts=[])
    if not has_record:
        del site.view["addons"]["installed"]["web"]
    assert not work(site) and "--remove-addon web" in site.plan(addons=True).warnings[0]
    removal = site.plan(addons=True, remove_addons=("web",)).addons["web"]
    assert removal.changes and not removal.rendered and removal.addon.namespace == "front"


def test_a_release_is_not_moved_to_another_namespace(site):
    site.set(site_charts=[{**WEB, "namespace": "back"}])
    assert "its release is in front" in site.refusal(addons=True)


def test_someone_elses_release_is_left_alone(site):
    del site.view["addons"]["installed"]["web"]
    site.view["addons"]["releases"]["front/web"]["ours"] = False
    assert not work(site) and "left alone" in site.plan(addons=True).warnings[0]


def test_addon_values_is_refused_for_a_site_chart(site):
    site.set(addon_values={"web": {"replicas": 2}})
    assert "entry in site_charts" in site.refusal(addons=True)


def test_a_site_charts_values_are_masked_in_errors(site):
    lack = {"what": "Pod web", "reason": "Error", "detail": "bad password hunter2"}
    assert "hunter2" not in describe(Mock(inventory=site.survey().inventory), "web", lack)
