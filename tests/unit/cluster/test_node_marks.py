from bootstrap.state.node_marks import CONTROL_PLANE_TAINT, MANAGED
from tests.unit.builders import Site, busy


def test_a_joining_node_gets_its_pool_rack_labels_and_taints():
    site = Site()
    site.replace("w1", pools=("training",))
    site.set("w1", rack="a1", node_labels={"tier": 1}, node_taints=["gpu=yes:NoExecute"])
    edit = site.plan().hosts["w1"].node_edit
    assert edit["labels"] == {
        "node-role.kubernetes.io/worker": "",
        "bootstrap/pool": "training",
        "bootstrap/rack": "a1",
        "tier": "1",
    }
    assert edit["add_taints"] == ["gpu=yes:NoExecute"]


def test_only_marks_that_came_from_the_inventory_are_removed():
    site = Site(node_labels={"ours": "x"}, node_taints=["ours:NoSchedule"]).built()
    site.view["nodes"]["w1"]["labels"]["theirs"] = "y"
    site.view["nodes"]["w1"]["taints"].append("theirs:NoSchedule")
    assert not busy(site.plan())
    site.set("w1", node_labels={}, node_taints=[])
    edit = site.plan().hosts["w1"].node_edit
    assert (edit["labels"], edit["remove_taints"]) == ({"ours": None}, ["ours:NoSchedule"])


def test_a_control_plane_in_both_groups_takes_work():
    site = Site().built()
    site.replace("cp1", worker=True)
    assert site.plan().hosts["cp1"].node_edit["remove_taints"] == [CONTROL_PLANE_TAINT]


def test_a_taint_that_evicts_is_pending_on_a_node_in_service():
    site = Site().built()
    site.set("w1", node_taints=["a:NoExecute", "b:NoSchedule"])
    host_plan = site.plan().hosts["w1"]
    assert host_plan.changes == ["taint b:NoSchedule"]
    assert host_plan.pending == ["node_taints: a:NoExecute evicts its pods"]


def test_a_damaged_annotation_is_written_again_and_removes_nothing():
    site = Site().built()
    site.view["nodes"]["w1"]["annotations"][MANAGED] = "[oops"
    edit = site.plan().hosts["w1"].node_edit
    assert MANAGED in edit["annotations"] and not edit["labels"] and not edit["remove_taints"]
