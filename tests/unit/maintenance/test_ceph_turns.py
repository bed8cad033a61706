from types import SimpleNamespace

from bootstrap.host.api import ceph
from bootstrap.maintenance.ceph_turns import CephTurns
from bootstrap.maintenance.core.results import Failure, Waiting
from tests.unit.builders import Site


class StandinRook:
    """w1 and w2 have an OSD each."""

    def __init__(self):
        self.site = Site(workers=3).built()
        self.minute, self.obstacle, self.waited, self.ready = 0, "", 0, {"w1": True, "w2": True}
        self.turns = CephTurns(self.site.survey(), self, 120)

    def call(self, function):
        if function is ceph.daemons:
            return [{"hostname": name, "is_ready": is_ready} for name, is_ready in self.ready.items()]
        return {"rook-ceph": {"checked": self.minute, "obstacle": self.obstacle}}

    def check(self, obstacle=""):
        self.minute, self.obstacle = self.minute + 1, obstacle

    def wait(self, name):
        return self.turns.wait(
            SimpleNamespace(name=name, host=self.site.hosts[name], waited=lambda _: self.waited)
        )


def test_the_second_node_goes_only_once_ceph_has_recovered_from_the_first():
    rook = StandinRook()
    assert rook.wait("w3") is None
    assert isinstance(rook.wait("w1"), Waiting)
    rook.check()
    assert rook.wait("w1") is None
    assert "waits for w1" in rook.wait("w2").reason

    rook.turns.end("w1")
    # Rook still shows the health from before w1 went.
    assert "not checked it again" in rook.wait("w2").reason
    rook.check("1 osds down")
    assert "1 osds down" in rook.wait("w2").reason
    rook.check()
    assert rook.wait("w2") is None
    # Its own drain makes Ceph unhealthy.
    rook.check("1 osds down")
    assert rook.wait("w2") is None


def test_a_node_that_a_killed_run_drained_does_not_wait_for_itself_and_another_does():
    for name, may_go in (("w1", True), ("w2", False)):
        rook = StandinRook()
        rook.ready["w1"] = False
        rook.check("1 osds down")
        assert (rook.wait(name) is None) == may_go


def test_a_ceph_that_does_not_recover_keeps_the_node():
    rook = StandinRook()
    rook.check("Degraded data redundancy")
    rook.waited = 3601
    result = rook.wait("w1")
    assert isinstance(result, Failure) and "Degraded data redundancy" in result.reason
