import pytest

from bootstrap.host.kubernetes.standing import obstacles

BARE = {
    "joined": False, "control_plane": False, "record": None, "restoring": None, "leftovers": [], "unfinished": "",
    "cni_configs": [],
}  # fmt: skip
MEMBER = {**BARE, "joined": True, "control_plane": True, "record": {"address": "10.0.0.1"}}


def found(member, control_plane=True, gpu_processes=()):
    return " ".join(obstacles(member, "10.0.0.1", control_plane, "bridge", gpu_processes))


def test_a_bare_host_a_busy_member_and_a_workers_unfinished_join_are_no_obstacle():
    assert found(BARE) == ""
    assert found({**MEMBER, "cni_configs": ["10-bootstrap-bridge.conflist"]}, gpu_processes=["train"]) == ""
    assert found({**BARE, "unfinished": "join"}, control_plane=False) == ""


@pytest.mark.parametrize(
    ("member", "reason"),
    [
        ({**BARE, "unfinished": "join"}, "quorum"),
        ({**BARE, "leftovers": ["/var/lib/rancher/k3s"]}, "k3s"),
        ({**BARE, "restoring": {"backup": "x"}}, "restore"),
        ({**MEMBER, "record": None}, "--adopt"),
        ({**MEMBER, "record": {"address": "10.1.0.1"}}, "ip=10.1.0.1"),
        ({**MEMBER, "control_plane": False}, "group"),
        ({**MEMBER, "cni_configs": ["10-calico.conflist"]}, "calico"),
    ],
)
def test_what_only_the_planner_could_handle_is_refused(member, reason):
    assert reason in found(member)


def test_a_new_host_with_gpu_work_is_refused():
    assert "train" in found(BARE, gpu_processes=["train"])
