"""`upgrade --when-idle`, run whole on the mock cluster. A pending pod there takes a free node at once."""

import pytest
from typer.testing import CliRunner

from bootstrap.cli import upgrade as cli
from bootstrap.cli.main import app
from bootstrap.cluster.plan.planner import RENEW_WITHIN_DAYS
from bootstrap.errors import Exit, Failed, Refused
from bootstrap.host import rollback_point
from bootstrap.host.api import cluster_view, workloads
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.idle_order import WhenIdle
from bootstrap.maintenance.core.rollout_rules import SKIP_LABEL, Budgets
from bootstrap.maintenance.idle_marks import TAINT, tainted
from bootstrap.state.share import Share
from bootstrap.watch.upkeep import CERTIFICATE_CHECK_SECONDS
from tests.unit.interrupted import commands
from tests.unit.interrupted.commands import assert_in_order, errors, fail, kill_everywhere
from tests.unit.interrupted.mock_cluster import pod
from tests.unit.interrupted.test_upgrade import TWO_AT_ONCE, due_for_containerd, upgraded

DEADLINE, NEVER = 1000, 10**9
DAY = 86400
DEFAULT_DEADLINE = cli.seconds(cli._DEADLINE, "--deadline")


def busy(control_planes=1, **jobs):
    """Each argument gives a worker's jobs, as pairs of GPUs and seconds left."""
    cluster = due_for_containerd(len(jobs), control_planes)
    cluster.keeps_workers_busy = False
    for name, on_node in jobs.items():
        cluster.nodes[name]["gpus"] = 8
        cluster.pods_on(name)[:] = [
            pod(f"{name}-job{number}", gpus=gpus, ends_at=cluster.now + seconds)
            for number, (gpus, seconds) in enumerate(on_node)
        ]
    return cluster


def upgrade(cluster, deadline=DEADLINE, **options):
    return commands.upgrade(cluster, when_idle=WhenIdle(deadline), **options)


def after(cluster, seconds, action):
    """Returns hooks that call `action` once, at the first list of Nodes after this long."""
    due = [cluster.now + seconds]

    def hook(call):
        if due and cluster.now >= due[0]:
            due.clear()
            action(call)

    return {cluster_view.nodes: hook}


def cordoned(cluster):
    return {name for name, node in cluster.nodes.items() if node["cordoned"]}


def evictions(cluster):
    return [change for change in cluster.changes if change.startswith("workloads.evict")]


def test_a_node_is_upgraded_between_its_job_and_the_next_pending_one():
    cluster = busy(w1=[(8, 100)])
    cluster.pending_pods = ["next"]
    assert upgrade(cluster).exit_code is Exit.DONE
    assert upgraded(cluster) == {"w1"} and not evictions(cluster)
    assert [each["name"] for each in cluster.pods_on("w1")] == ["next"]
    assert_in_order(cluster)


@pytest.mark.parametrize("jobs", [[(4, 300)], [(4, 100), (4, 300)]], ids=["free GPUs", "two jobs"])
def test_a_node_whose_gpus_a_cordon_would_strand_stays_in_service_until_it_is_idle(jobs):
    cluster, seen = busy(w1=jobs), []
    on = after(cluster, 200, lambda call: seen.append((list(cluster.changes), tainted(cluster.nodes))))
    assert upgrade(cluster, on=on).exit_code is Exit.DONE
    ((changes, steered),) = seen
    assert steered == {"w1"} and not any("set_cordon" in change for change in changes)
    assert upgraded(cluster) == {"w1"} and not evictions(cluster)
    assert_in_order(cluster)


def test_a_reserved_node_gives_its_place_to_one_that_has_become_idle():
    cluster, order = busy(w1=[(8, 400)], w2=[(4, 100)]), []

    def change(call):
        if cordoned(cluster):
            order.append((call.host.name, cordoned(cluster)))

    assert upgrade(cluster, on={"containerd": change}).exit_code is Exit.DONE
    assert order == [("w2", {"w2"}), ("w1", {"w1"})] and not evictions(cluster)
    assert_in_order(cluster)


def test_a_reserved_node_goes_back_to_service_when_its_job_frees_some_gpus():
    cluster, seen = busy(w1=[(4, 100), (4, 400)]), []
    for each in cluster.pods_on("w1"):
        each["job"] = "default/sweep"
    upgrade(cluster, on=after(cluster, 200, lambda call: seen.append(cordoned(cluster))))
    assert sum("set_cordon['w1', True]" in change for change in cluster.changes) == 2
    assert seen == [set()] and upgraded(cluster) == {"w1"}


def test_the_launcher_of_a_running_gpu_job_is_not_evicted():
    cluster = busy(w1=[(0, 300)], w2=[(8, 300)])
    cluster.pods_on("w1")[0]["job"] = cluster.pods_on("w2")[0]["job"]
    assert upgrade(cluster).exit_code is Exit.DONE
    assert upgraded(cluster) == {"w1", "w2"} and not evictions(cluster)


@pytest.mark.parametrize("moment", [rollback_point.save, workloads.evict], ids=["cordon", "drain"])
def test_a_job_that_slips_onto_an_idle_node_is_not_evicted_before_the_deadline(moment):
    cluster = busy(w1=[])
    cluster.pods_on("w1").append(pod("web"))
    job = pod("late", gpus=8, ends_at=cluster.now + 300)
    arrivals = [job]

    def arrive(call):
        cluster.pods_on("w1").extend(arrivals)
        arrivals.clear()

    outcome = upgrade(cluster, policy=DrainPolicy(evict_jobs=True), on={moment: arrive})
    assert outcome.exit_code is Exit.DONE and not arrivals and not job["terminating"]
    assert_in_order(cluster)


@pytest.mark.parametrize(
    ("policy", "expected", "is_killed"),
    [
        (DrainPolicy(), set(), False),
        (DrainPolicy(wait_for_jobs=200), {"w1", "w2"}, False),
        (DrainPolicy(evict_jobs=True), {"w1", "w2"}, True),
    ],
    ids=["set aside", "wait", "evict"],
)
def test_after_the_deadline_the_usual_wait_applies(policy, expected, is_killed):
    cluster, seen = busy(w1=[(8, 400)], w2=[(4, 400)]), []
    on = after(cluster, 250, lambda call: seen.append(evictions(cluster)))
    outcome = upgrade(cluster, 300, policy=policy, on=on)
    assert seen == [[]] and bool(evictions(cluster)) == is_killed
    assert upgraded(cluster) == expected and errors(outcome).keys() == {"w1", "w2"} - expected
    assert_in_order(cluster)


def test_the_first_node_is_a_canary_and_its_failure_stops_the_rollout():
    cluster = busy(w1=[], w2=[], w3=[(4, NEVER)])
    outcome = upgrade(cluster, budgets=TWO_AT_ONCE, on={"containerd": fail})
    assert list(errors(outcome)) == ["w1"] and cluster.hosts["w2"].restarts == 0
    assert cordoned(cluster) == {"w1"} and not tainted(cluster.nodes)


def test_a_new_kubernetes_reaches_an_idle_worker_only_after_a_busy_control_plane():
    cluster, seen = busy(3, w1=[]), []
    cluster.site.set(kubernetes_version="1.34.4")
    cluster.pods_on("cp1").append(pod("job", gpus=1, ends_at=cluster.now + 900))
    outcome = upgrade(cluster, on={"kubernetes_upgrade": lambda call: seen.append(call.host.name)})
    assert outcome.exit_code is Exit.DONE and seen == ["cp2", "cp3", "cp1", "w1"]
    assert {node["version"] for node in cluster.nodes.values()} == {"1.34.4"}


@pytest.mark.parametrize("gpus", [4, 8], ids=["waiting", "reserved"])
@pytest.mark.parametrize("event", ["dies", "is labelled"])
def test_a_node_that_drops_out_is_set_aside_without_waiting_for_the_deadline(event, gpus):
    cluster = busy(w1=[(gpus, NEVER)], w2=[(4, 200)])
    began = cluster.now

    def drop_out(call):
        if event == "dies":
            cluster.switch_off("w1")
        else:
            cluster.nodes["w1"]["labels"][SKIP_LABEL] = "true"

    outcome = upgrade(cluster, on=after(cluster, 50, drop_out))
    assert list(errors(outcome)) == ["w1"] and upgraded(cluster) == {"w2"}
    assert cluster.now < began + DEADLINE and not tainted(cluster.nodes)
    assert_in_order(cluster, dead=["w1"])


def test_the_skip_label_holds_back_the_last_node_although_it_is_reserved():
    cluster = busy(w1=[(8, 200)])
    on = after(cluster, 50, lambda call: cluster.nodes["w1"]["labels"].update({SKIP_LABEL: "true"}))
    assert SKIP_LABEL in errors(upgrade(cluster, on=on))["w1"] and upgraded(cluster) == set()
    assert_in_order(cluster)


def test_a_cordon_that_someone_sets_meanwhile_is_kept():
    cluster = busy(w1=[(4, 200)])
    outcome = upgrade(cluster, on=after(cluster, 50, lambda call: cluster.nodes["w1"].update(cordoned=True)))
    assert outcome.exit_code is Exit.DONE and upgraded(cluster) == {"w1"}
    assert_in_order(cluster, cordoned=["w1"])


def test_a_reserved_node_that_someone_uncordons_is_cordoned_again_before_its_change():
    cluster = busy(w1=[(8, 200)])
    upgrade(cluster, on=after(cluster, 50, lambda call: cluster.nodes["w1"].update(cordoned=False)))
    assert upgraded(cluster) == {"w1"} and cluster.violations == []
    assert_in_order(cluster)


def test_ctrl_c_lifts_every_cordon_and_taint():
    cluster, seen = busy(w1=[(8, NEVER)], w2=[(4, NEVER)]), []

    def interrupt(call):
        seen.append((cordoned(cluster), tainted(cluster.nodes)))
        call.run.winding_down.set()

    outcome = upgrade(cluster, on=after(cluster, 50, interrupt))
    assert seen == [({"w1"}, {"w2"})]
    assert outcome.exit_code is Exit.INTERRUPTED and not errors(outcome) and upgraded(cluster) == set()
    assert_in_order(cluster)


def test_an_error_that_ends_the_run_lifts_the_taints():
    cluster = busy(w1=[(4, NEVER)])
    with pytest.raises(Failed, match="It broke"):
        upgrade(cluster, on={workloads.pods: lambda call: fail(call) if tainted(cluster.nodes) else None})
    assert_in_order(cluster)


def test_a_killed_run_is_finished_by_the_next_one():
    def check(cluster, outcome):
        assert outcome.exit_code is Exit.DONE, outcome
        assert upgraded(cluster) == {"w1", "w2"} and not evictions(cluster)
        assert_in_order(cluster)

    kill_everywhere(busy(w1=[(8, 200)], w2=[(4, 60)]), upgrade, check)


def test_a_plain_upgrade_with_nothing_to_do_lifts_the_taint_of_a_killed_run():
    cluster = commands.killed_at(busy(w1=[(4, 60)]), upgrade, "after node_edits.edit_each")
    assert tainted(cluster.nodes) == {"w1"}
    outcome = commands.upgrade(cluster, only=("driver",))
    assert TAINT in " ".join(outcome.warnings) and upgraded(cluster) == set()
    assert_in_order(cluster)


def put_in_racks(cluster, racks):
    for name, rack in racks.items():
        cluster.site.set(name, rack=rack)


def changes_in_racks(cluster, racks, command=upgrade, **options):
    """Returns, for the end of each change, the nodes that were being changed and those that were cordoned."""
    put_in_racks(cluster, racks)
    seen = []

    def change(call):
        if call.host.name in cordoned(cluster):
            call.clock.take(100)
            records = cluster.data["rollout"]
            seen.append(({name for name in records if records[name]["touched"]}, cordoned(cluster)))

    outcome = command(cluster, budgets=Budgets(Share(4)), on={"containerd": change}, **options)
    assert outcome.exit_code is Exit.DONE and upgraded(cluster) == set(racks)
    assert all(len({racks[name] for name in changing}) == 1 for changing, _ in seen)
    return seen


@pytest.mark.parametrize("jobs", [[], [(8, 300)]], ids=["idle", "reserved"])
def test_one_rack_is_drained_at_a_time_and_the_other_racks_idle_nodes_stay_in_service(jobs):
    cluster = busy(w1=[], w2=jobs, w3=jobs, w4=jobs, w5=jobs)
    seen = changes_in_racks(cluster, {"w1": "a", "w2": "a", "w3": "b", "w4": "a", "w5": "b"})
    assert all(changing == out for changing, out in seen[1:])
    assert max(len(changing) for changing, _ in seen) == 2


def test_a_busy_rack_holds_up_no_idle_node_of_another_rack():
    cluster = busy(w1=[], w2=[(8, 800)], w3=[(4, 300)])
    seen = changes_in_racks(cluster, {"w1": "a", "w2": "a", "w3": "b"})
    assert seen[1:] == [({"w3"}, {"w2", "w3"}), ({"w2"}, {"w2"})]


def test_the_node_with_the_newer_job_stays_reserved_while_another_rack_has_its_turn():
    cluster, seen = busy(w1=[], w2=[(4, 500)], w3=[(4, NEVER)], w4=[(8, 900)]), {}
    put_in_racks(cluster, {"w1": "a", "w2": "a", "w3": "b", "w4": "a"})

    def fill_w3(call):
        cluster.pods_on("w3")[:] = [pod("whole", gpus=8, ends_at=cluster.now + 500)]

    def change(call):
        seen[call.host.name] = cordoned(cluster)

    upgrade(cluster, budgets=TWO_AT_ONCE, on={"containerd": change} | after(cluster, 300, fill_w3))
    assert seen["w2"] == {"w2", "w3"}


def test_the_nodes_that_are_reserved_at_the_deadline_are_drained_rack_by_rack():
    cluster = busy(w1=[], w2=[(8, NEVER)], w3=[(8, NEVER)])
    racks, policy = {"w1": "a", "w2": "a", "w3": "b"}, DrainPolicy(evict_jobs=True)
    seen = changes_in_racks(cluster, racks, deadline=400, policy=policy)
    assert seen[1][1] == {"w2", "w3"}


def test_a_plain_upgrade_drains_the_nodes_that_an_earlier_run_reserved_rack_by_rack():
    cluster, racks = busy(w1=[], w2=[(8, NEVER)], w3=[(8, NEVER)]), {"w1": "a", "w2": "a", "w3": "b"}
    put_in_racks(cluster, racks)
    with pytest.raises(Failed, match="It broke"):
        upgrade(cluster, budgets=Budgets(Share(4)), on={workloads.pods: after_both_are_reserved(cluster)})
    assert cordoned(cluster) == {"w2", "w3"}
    changes_in_racks(cluster, racks, commands.upgrade, policy=DrainPolicy(evict_jobs=True))


def after_both_are_reserved(cluster):
    return lambda call: fail(call) if cordoned(cluster) == {"w2", "w3"} else None


def expiring_in(seconds):
    cluster = busy(3, w1=[])
    cluster.hosts["cp1"].membership["certificates_expire"] = cluster.now + seconds
    return cluster


@pytest.mark.parametrize(
    ("days_left", "deadline", "wait", "only"),
    [(20, DEFAULT_DEADLINE, 0, ("runtime",)), (70, 90 * DAY, 0, ()), (70, DEFAULT_DEADLINE, 60 * DAY, ())],
    ids=["--only leaves the renewal out", "long deadline", "long wait"],
)
def test_a_rollout_that_could_block_the_renewal_of_certificates_is_refused(days_left, deadline, wait, only):
    cluster = expiring_in((days_left + 0.5) * DAY)
    with pytest.raises(
        Refused, match=f"cp1: Its certificates expire in {days_left} days.*--renew-certificates"
    ):
        upgrade(cluster, deadline, policy=DrainPolicy(wait_for_jobs=wait), only=only)
    assert cluster.changes == []


def test_the_default_deadline_fits_any_certificates_that_the_watcher_has_not_renewed_yet():
    cluster = expiring_in(RENEW_WITHIN_DAYS * DAY - CERTIFICATE_CHECK_SECONDS)
    upgrade(cluster, DEFAULT_DEADLINE, only=("runtime",))
    assert upgraded(cluster) == {"w1"}


def test_a_planned_renewal_that_a_job_could_hold_up_is_no_excuse_and_the_advice_works():
    cluster = expiring_in(3 * DAY)
    cluster.pods_on("cp1").append(pod("job", gpus=1, ends_at=cluster.now + 500))
    with pytest.raises(Refused, match="cp1: Its certificates expire"):
        upgrade(cluster, DEFAULT_DEADLINE)
    commands.upgrade(cluster, only=("certificates",), renew_certificates=True, policy=commands.WAITS_FOR_JOBS)
    assert upgrade(cluster, DEFAULT_DEADLINE).exit_code is Exit.DONE and upgraded(cluster) == {"w1"}


def test_the_watchers_own_short_rollout_is_not_refused_for_certificates():
    cluster = expiring_in(3 * DAY)
    assert list(commands.upkeep(cluster, "w1").changes) == ["w1"]


def test_the_plan_tells_what_happens_before_the_deadline_from_what_happens_after_it():
    cluster, plans = busy(w1=[(8, 20)]), []
    cluster.pods_on("w1").append(pod("web"))
    upgrade(cluster, 7200, policy=DrainPolicy(evict_jobs=True), confirm=plans.append)
    assert plans[0].hosts["w1"].disturbs[1:4] == [
        "waits up to 2 h until it is idle; now it runs GPU pods default/w1-job0",
        "evicts default/web",
        "after that deadline, evicts GPU jobs default/w1-job0",
    ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--deadline", "3d"], "Add --when-idle"), (["--when-idle", "--deadline", "3"], "needs a duration")],
)
def test_a_deadline_that_does_not_fit_is_refused(tmp_path, flags, expected):
    (tmp_path / "hosts.ini").touch()
    result = CliRunner().invoke(app, ["upgrade", str(tmp_path / "hosts.ini"), *flags])
    assert expected in f"{result.exception} {result.output}"
