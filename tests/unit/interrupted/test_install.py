"""`install`, run whole on the mock cluster."""

from dataclasses import replace

import pytest

from bootstrap.errors import Exit, Refused
from bootstrap.host import probe
from tests.unit.interrupted import commands
from tests.unit.interrupted.commands import errors, fail, kill_everywhere, killed_at, only_on
from tests.unit.interrupted.mock_cluster import MockCluster
from tests.unit.interrupted.mock_installers import MockBmc
from tests.unit.reimage.servers import KEY

ANSWERS = {
    "reimage_method": "image",
    "reimage_disk": "S1",
    "reimage_authorized_keys": [KEY],
    "reimage_network": {"macs": ["3c:ec:ef:00:00:01"], "address": "dhcp"},
}


def site(*new, **settings):
    """Returns a cluster of cp1, w1 and w2, in which the hosts in `new` are blank servers."""
    cluster = MockCluster(1, **ANSWERS | settings)
    for name, host in cluster.hosts.items():
        cluster.site.set(name, bmc_address=name, bmc_serial=host.uuid)
        old = cluster.site.hosts[name]
        cluster.site.hosts[name] = replace(old, connection=replace(old.connection, user="ops"))
    cluster.unbox(*new)
    return cluster


def installs(cluster):
    return {name: host.installs for name, host in cluster.hosts.items() if host.installs}


def assert_ready_for_cluster(cluster, outcome):
    assert outcome.exit_code is Exit.DONE, outcome
    for name, host in cluster.hosts.items():
        assert cluster.is_up(host) and cluster.known_hosts[name] == host.key and not host.has_image_key


def test_a_site_without_any_os_is_installed_and_a_second_run_changes_nothing():
    cluster = site("cp1", "w1", "w2")

    assert_ready_for_cluster(cluster, commands.install(cluster))
    assert installs(cluster) == {"cp1": 1, "w1": 1, "w2": 1}

    cluster.changes.clear()
    assert {host.result for host in commands.install(cluster).hosts.values()} == {"unchanged"}
    assert cluster.changes == []


@pytest.mark.parametrize("method", ["image", "pxe"])
def test_a_killed_install_is_finished_by_the_same_command(method):
    def check(cluster, outcome):
        assert_ready_for_cluster(cluster, outcome)
        assert installs(cluster).keys() == {"w1", "w2"} and not cluster.install_records

    def command(cluster):
        return commands.install(cluster, erase_disks=method == "pxe")

    kill_everywhere(site("w1", "w2", reimage_method=method), command, check)


def test_another_machine_finishes_a_killed_install_and_replaces_the_images_key():
    def from_another_machine(cluster):
        cluster.install_records.clear()
        cluster.known_hosts.pop("w1", None)
        cluster.now += 60
        return commands.install(cluster)

    def check(cluster, outcome):
        assert_ready_for_cluster(cluster, outcome)
        assert installs(cluster) == {"w1": 1}

    kill_everywhere(site("w1"), from_another_machine, check)


def test_a_disk_with_data_stops_the_installer_until_the_operator_allows_erasing_it():
    cluster = site("w1", "w2")
    cluster.hosts["w1"].disk_holds_data = True
    began = cluster.now

    (error,) = errors(commands.install(cluster)).values()

    assert "--erase-disks" in error and installs(cluster) == {"w2": 1}
    assert cluster.now - began < cluster.site.hosts["w1"].settings["reimage_timeout"] / 10
    assert_ready_for_cluster(cluster, commands.install(cluster, "w1", erase_disks=True))


def hangs_after_login(cluster):
    return {"on": {probe.probe: only_on("w2", fail)}}


def is_a_dead_node(cluster):
    cluster.switch_off("w2")
    return {}


def has_a_changed_key(cluster):
    del cluster.nodes["w2"]
    cluster.hosts["w2"].key = "ssh-ed25519 another"
    return {}


def shares_the_bmc_of_a_running_host(cluster):
    cluster.unbox("w2")
    cluster.site.set("w2", bmc_address="cp1", bmc_serial=cluster.hosts["cp1"].uuid)
    cluster.site.set("cp1", bmc_serial="")
    return {}


def has_the_bmc_of_another_new_server(cluster):
    cluster.unbox("w2")
    cluster.site.set("w2", bmc_address="w1")
    return {}


@pytest.mark.parametrize(
    ("arrange", "reason"),
    [
        (hangs_after_login, "never erases a node"),
        (is_a_dead_node, "never erases a node"),
        (has_a_changed_key, "Something answers on SSH"),
        (shares_the_bmc_of_a_running_host, "in use as cp1"),
        (has_the_bmc_of_another_new_server, "but bmc_serial is"),
    ],
)
def test_no_flag_erases_a_server_that_may_be_in_use_and_the_others_are_installed(arrange, reason):
    cluster = site("w1")

    outcome = commands.install(cluster, erase_disks=True, cut_power=True, **arrange(cluster))

    assert outcome.exit_code is Exit.SET_ASIDE and reason in errors(outcome)["w2"]
    assert installs(cluster) == {"w1": 1}


def test_a_server_that_is_switched_on_needs_cut_power():
    cluster = site("w1", "w2")
    cluster.hosts["w2"].is_off = False

    with pytest.raises(Refused, match=r"w2: It is switched on.*--cut-power"):
        commands.install(cluster)

    assert cluster.changes == []
    assert_ready_for_cluster(cluster, commands.install(cluster, cut_power=True))


@pytest.mark.parametrize("hidden", [["cp1", "w1", "w2"], ["cp1", "w1"]])
def test_a_running_cluster_behind_a_broken_network_is_refused_whatever_the_flags(hidden):
    cluster = site()
    for name in hidden:
        cluster.hosts[name].ssh_works = False

    with pytest.raises(Refused, match="cannot rule out that it is a node"):
        commands.install(cluster, erase_disks=True, cut_power=True)

    assert cluster.changes == []


def test_a_control_plane_with_a_new_disk_is_installed_while_the_api_is_down():
    cluster = site("cp1")
    cluster.known_hosts["cp1"] = "ssh-ed25519 of-the-lost-disk"

    assert_ready_for_cluster(cluster, commands.install(cluster))
    assert installs(cluster) == {"cp1": 1}


@pytest.mark.parametrize("comes_up", [False, True])
def test_a_server_that_is_switched_on_after_the_plan_is_left_alone(comes_up):
    cluster = site("w1")

    def switch_on(plan):
        cluster.hosts["w1"].is_off = False
        cluster.hosts["w1"].down_until = 0 if comes_up else float("inf")

    outcome = commands.install(cluster, confirm=switch_on, erase_disks=True, cut_power=comes_up)

    assert ("answer on SSH" if comes_up else "--cut-power") in errors(outcome)["w1"]
    assert installs(cluster) == {} and not cluster.hosts["w1"].is_off


def test_the_sites_own_installer_needs_leave_to_erase():
    cluster = site("w1", reimage_method="pxe")

    with pytest.raises(Refused, match="--erase-disks"):
        commands.install(cluster)

    assert cluster.changes == []


def test_a_server_that_never_comes_up_fails_alone_and_is_started_again_by_the_next_run():
    cluster = site("w1", "w2")
    cluster.install_seconds["w1"] = 10**6

    assert "Its power is on" in errors(commands.install(cluster))["w1"]

    cluster.install_seconds.clear()
    assert_ready_for_cluster(cluster, commands.install(cluster))
    assert installs(cluster) == {"w1": 2, "w2": 1}


def test_an_installer_that_found_data_does_not_lift_the_guard_of_a_cluster_that_is_off():
    cluster = site()
    cluster.may_lose_quorum = True
    for name, host in cluster.hosts.items():
        cluster.switch_off(name)
        host.is_off = True

    assert "holds data" in errors(commands.install(cluster, "cp1"))["cp1"]
    with pytest.raises(Refused, match="cannot rule out that it is a node"):
        commands.install(cluster, "cp1", erase_disks=True)
    cluster.hosts["cp1"].is_off = False
    with pytest.raises(Refused, match="It is switched on"):
        commands.install(cluster, "cp1")

    assert installs(cluster) == {}


def test_a_killed_runs_record_does_not_cut_the_power_of_a_host_that_was_logged_in_to_since():
    cluster = killed_at(site("w1"), commands.install, "after the erasure of w1")
    cluster.now += 60
    cluster.known_hosts["w1"], cluster.hosts["w1"].ssh_works = cluster.hosts["w1"].key, False

    with pytest.raises(Refused, match="It is switched on"):
        commands.install(cluster)


def test_no_host_is_booted_after_ctrl_c():
    cluster = site("w1", reimage_method="pxe")
    is_confirmed = []

    def interrupt(call):
        if is_confirmed:
            call.run.stop.set()

    commands.install(cluster, erase_disks=True, confirm=is_confirmed.append, on={"bmc": interrupt})

    assert is_confirmed and cluster.changes == []


def test_a_host_that_a_killed_reimage_has_reinstalled_is_left_to_that_reimage():
    cluster = killed_at(site(), lambda cluster: commands.reimage(cluster, "w1"), "after the erasure of w1")
    cluster.now += 60
    del cluster.known_hosts["w1"]

    assert "bootstrap reimage" in errors(commands.install(cluster))["w1"]
    assert commands.reimage(cluster, "w1").exit_code is Exit.DONE and installs(cluster) == {"w1": 1}


def test_a_network_boot_that_falls_through_to_the_old_os_is_a_failure(monkeypatch):
    cluster = site("w1", reimage_method="pxe")
    monkeypatch.setattr(MockBmc, "boot_from_network", MockBmc.power_on)

    assert "nothing was installed" in errors(commands.install(cluster, erase_disks=True))["w1"]


def test_a_network_install_that_was_switched_off_starts_again_at_once():
    def command(cluster):
        return commands.install(cluster, erase_disks=True)

    cluster = killed_at(site("w1", reimage_method="pxe"), command, "before forgetting the host key")
    cluster.hosts["w1"].is_off, cluster.hosts["w1"].down_until = True, float("inf")

    assert_ready_for_cluster(cluster, command(cluster))


def test_a_server_without_a_bmc_counts_as_switched_on():
    cluster = site("w1", reimage_method="command", reimage_command=["true"])
    cluster.site.set("w1", bmc_address="")

    with pytest.raises(Refused, match="--cut-power"):
        commands.install(cluster, erase_disks=True)

    assert_ready_for_cluster(cluster, commands.install(cluster, erase_disks=True, cut_power=True))
