"""Which nodes a repair may take, and when the breaker trips."""

from pathlib import Path

import pytest

from bootstrap.maintenance.core.rollout_rules import SKIP_LABEL
from bootstrap.model import Inventory
from bootstrap.repair.plan import triage
from bootstrap.state.breaker import Breaker
from bootstrap.state.repair_history import Attempt, Cure, Ending, Repair
from bootstrap.state.rollout_record import REPAIR, UPGRADE, Record, RepairData
from bootstrap.state.rollout_steps import NodeState, Step
from bootstrap.state.survey import UNVERIFIED
from tests.unit.builders import make_host

NOW, HOUR, DAY = 10_000_000, 3600, 86400


class Fleet:
    """One control plane, and the workers w0, w1 and so on. Every time is given in seconds before now."""

    def __init__(self, workers=40, rack_size=10):
        racks = {f"w{n}": f"r{n // rack_size}" if rack_size else "" for n in range(workers)}
        self.hosts = {name: make_host(name, rack=rack) for name, rack in {"cp1": "", **racks}.items()}
        self.nodes = {
            name: {"ready": True, "reporting": True, "cordoned": False, "labels": {}, "taints": [],
                   "unready_since": 0, "reason": "", "faults": {}, "boot_id": "1"}
            for name in self.hosts
        }  # fmt: skip
        self.records, self.breaker = {}, Breaker()

    def fault(self, name, ago):
        self.nodes[name]["faults"] = {"GpuFault": {"since": NOW - ago, "message": "Xid 79"}}

    def silence(self, name, ago):
        self.nodes[name] |= {"ready": False, "reporting": False, "unready_since": NOW - ago}

    def take(self, name, command, state, repair=None):
        self.nodes[name]["cordoned"] = True
        holder = "" if state.step is Step.STUCK else "run"
        self.records[name] = Record(command, state, repair=RepairData(repair), holder=holder)

    def repair(self, name, ago, has_rebooted=False):
        attempts = [Attempt(Cure.REBOOT, NOW - ago)] if has_rebooted else []
        state = NodeState(Step.GATE, touched=True) if has_rebooted else NodeState(Step.WAIT)
        self.take(name, REPAIR, state, Repair(NOW - ago, [], attempts=attempts))

    def give_up(self, name, ago):
        self.take(name, REPAIR, NodeState(Step.STUCK), Repair(NOW - ago, [], ending=Ending.GAVE_UP))

    def reset_breaker(self, names, ago):
        self.breaker = Breaker("", NOW - ago, frozenset(names))

    def state(self, live_runs=()):
        return triage.ClusterState(self.nodes, self.records, live_runs, self.breaker, NOW)

    def trip_reason(self, **verdicts):
        return triage.trip_reason(
            Inventory(Path(), self.hosts, frozenset(self.hosts)), self.state(), **verdicts
        )

    def reason_to_leave(self, name, is_named=False):
        return self.state().reason_to_leave(self.hosts[name], is_named)


def workers(count):
    return [f"w{n}" for n in range(count)]


@pytest.mark.parametrize(
    ("count", "seconds_apart", "reason"),
    [
        (4, 1, ""),
        (5, 150, "5 nodes failed within 10 minutes"),
        (9, 151, ""),
        (10, 151, "10 nodes failed within a day, and are still out of service"),
        (10, 3 * HOUR, ""),
    ],
)
def test_faults_trip_the_breaker_by_their_number_and_pace(count, seconds_apart, reason):
    fleet = Fleet()
    for number, name in enumerate(workers(count)):
        fleet.fault(name, number * seconds_apart)
    assert fleet.trip_reason().partition(":")[0] == reason


def test_the_daily_threshold_grows_with_the_fleet():
    fleet = Fleet(workers=600)
    for number, name in enumerate(workers(11)):
        fleet.fault(name, number * HOUR)
    assert not fleet.trip_reason()
    fleet.fault("w99", 12 * HOUR)
    assert "12 nodes failed within a day" in fleet.trip_reason()


def test_nodes_that_were_given_up_count_only_towards_the_daily_threshold():
    fleet = Fleet()
    for name in workers(9):
        fleet.give_up(name, HOUR)
    assert not fleet.trip_reason()
    fleet.fault("w20", 0)
    assert "10 nodes failed within a day" in fleet.trip_reason()
    fleet.nodes["w0"]["labels"] = {SKIP_LABEL: "true"}
    assert not fleet.trip_reason()


@pytest.mark.parametrize(
    ("size", "rack_size", "reason"), [(4, 0, "2 nodes failed"), (40, 2, "All 2 nodes of the rack r0")]
)
def test_half_of_the_workers_or_a_whole_rack_trip_the_breaker(size, rack_size, reason):
    fleet = Fleet(size, rack_size)
    fleet.fault("w0", 0)
    assert not fleet.trip_reason()
    fleet.fault("w1", 0)
    assert reason in fleet.trip_reason()


def test_the_health_checks_overrule_the_conditions():
    fleet = Fleet()
    assert fleet.trip_reason(confirmed=workers(5))
    for name in workers(5):
        fleet.fault(name, 0)
    assert not fleet.trip_reason(cleared=["w0"])


def test_an_outage_of_most_nodes_trips_the_breaker_only_once_a_repair_would_act():
    fleet = Fleet()
    for name in workers(21):
        fleet.silence(name, 299)
    assert not fleet.trip_reason()
    fleet.silence("w0", 300)
    assert fleet.trip_reason() == "21 of the cluster's 41 nodes are NotReady."


@pytest.mark.parametrize(
    ("rack_size", "second", "ago", "trips"),
    [(10, "w1", 240, True), (10, "w1", 239, False), (10, "w10", 300, False), (0, "w10", 300, True)],
)
def test_two_neighbours_that_go_silent_together_trip_the_breaker(rack_size, second, ago, trips):
    fleet = Fleet(rack_size=rack_size)
    fleet.silence("w0", 300)
    fleet.silence(second, ago)
    assert ("went silent together" in fleet.trip_reason()) == trips
    fleet.reset_breaker(["w0", second], 10)
    assert not fleet.trip_reason()


@pytest.mark.parametrize(
    ("state", "trips"), [(NodeState(Step.WAIT), True), (NodeState(Step.APPLY, touched=True), False)]
)
def test_a_silent_neighbour_in_an_upgrade_counts_unless_the_upgrade_has_restarted_it(state, trips):
    fleet = Fleet()
    fleet.take("w1", UPGRADE, state)
    for name in workers(2):
        fleet.silence(name, 300)
    assert bool(fleet.trip_reason()) == trips


def test_the_reboots_of_repairs_are_not_new_failures():
    fleet = Fleet()
    for number, name in enumerate(workers(5)):
        fleet.repair(name, (number + 1) * HOUR, has_rebooted=True)
        fleet.silence(name, 400)
    assert not fleet.trip_reason()


@pytest.mark.parametrize("has_rebooted", [False, True])
@pytest.mark.parametrize("fail", [Fleet.fault, Fleet.silence])
def test_the_repairs_that_a_reset_allows_do_not_trip_the_breaker_again(fail, has_rebooted):
    fleet = Fleet()
    fleet.reset_breaker(workers(12), 1000)
    for name in workers(12):
        fail(fleet, name, 400 if has_rebooted else 2 * DAY)
        fleet.repair(name, 990, has_rebooted)
    assert not fleet.trip_reason()


@pytest.mark.parametrize(("reset_ago", "has_rebooted"), [(HOUR, False), (2 * DAY, True)])
def test_acknowledged_nodes_that_fail_anew_trip_the_breaker(reset_ago, has_rebooted):
    fleet = Fleet()
    fleet.reset_breaker(workers(5), reset_ago)
    for name in workers(5):
        fleet.fault(name, 100)
        fleet.repair(name, 99, has_rebooted)
    assert "5 nodes failed" in fleet.trip_reason()


def test_a_repair_leaves_alone_the_nodes_that_belong_to_someone_else():
    fleet = Fleet()
    fleet.nodes["w0"]["labels"] = {SKIP_LABEL: "true"}
    fleet.take("w1", UPGRADE, NodeState(Step.WAIT))
    fleet.nodes["w2"]["taints"] = [UNVERIFIED]
    fleet.give_up("w3", HOUR)
    fleet.silence("w4", HOUR)
    fleet.nodes["w4"]["cordoned"] = True
    assert [name for name in fleet.hosts if fleet.reason_to_leave(name)] == workers(5)
    assert [name for name in fleet.hosts if fleet.reason_to_leave(name, is_named=True)] == workers(3)


def test_uncordoning_a_stuck_node_ends_its_record():
    fleet = Fleet()
    fleet.give_up("w0", HOUR)
    fleet.nodes["w0"]["cordoned"] = False
    assert fleet.state().record(fleet.hosts["w0"]) is None


def test_a_node_is_held_only_while_its_run_lives():
    fleet = Fleet()
    fleet.repair("w0", 10)
    assert fleet.state(live_runs=["run"]).is_held(fleet.hosts["w0"])
    assert not fleet.state().is_held(fleet.hosts["w0"])


@pytest.mark.parametrize(("holder", "is_accepted"), [("", True), ("run", False)])
def test_an_uncordoned_stuck_node_is_accepted_only_if_no_run_holds_it(holder, is_accepted):
    fleet = Fleet()
    fleet.records["w0"] = Record(REPAIR, NodeState(Step.STUCK), holder=holder)
    assert fleet.state().is_accepted(fleet.hosts["w0"]) == is_accepted


@pytest.mark.parametrize(("cni", "is_overdue"), [("calico", True), ("none", False)])
def test_without_a_pod_network_a_node_whose_kubelet_reports_is_not_overdue(cni, is_overdue):
    node = Fleet().nodes["w0"] | {"ready": False, "unready_since": NOW - DAY}
    assert triage.is_overdue(make_host("w0", cni=cni), node, NOW) == is_overdue
