"""A node remembers the GPUs, NVLinks and ports that it was admitted with."""

import pytest

from bootstrap.state import hardware, parts
from tests.unit.builders import Site, busy
from tests.unit.gpu.hardware import board, state
from tests.unit.reimage.test_reimage_plan import planned, refusal

DRIVER = "580.178.04"


def port(number, link_layer="InfiniBand"):
    return {
        "device": f"mlx5_{number}", "number": 1, "pci_address": f"0000:a{number}:00.0", "netdev": f"ib{number}",
        "link_layer": link_layer, "state": "ACTIVE", "physical_state": "LinkUp", "rate": 400, "software": False,
    }  # fmt: skip


@pytest.fixture
def site():
    site = Site(nvidia_driver_version=DRIVER)
    site.probes["w1"]["gpu"] = state(board(), DRIVER)
    site.probes["w1"]["rdma"]["ports"] = [port(0), port(1), port(2, "Ethernet")]
    return site.built()


def apply_marks(site, **options):
    node, edit = site.view["nodes"]["w1"], site.plan(**options).hosts["w1"].node_edit
    for kind in ("labels", "annotations"):
        node[kind] = {
            name: value for name, value in (node[kind] | edit.get(kind, {})).items() if value is not None
        }
    node["taints"] = [
        t for t in (*node["taints"], *edit.get("add_taints", ())) if t not in edit.get("remove_taints", ())
    ]
    return node


LOSSES = {
    "GPU at 0000:17:00.0 is gone": lambda probe: probe.update(gpu=state(board(count=7), DRIVER)),
    "GPU at 0000:10:00.0 is gone": lambda probe: probe.update(gpu=None),
    "GPU 3 has 17 active NVLinks, and had 18": lambda probe: probe["gpu"]["gpus"][3].update(nvlinks=17),
    "Port 0000:a1:00.0/1 is down": lambda probe: probe["rdma"]["ports"][1].update(state="DOWN"),
    "Port 0000:a0:00.0/1 is down": lambda probe: probe["rdma"]["ports"].pop(0),
    "runs at 200 Gb/s, and ran at 400": lambda probe: probe["rdma"]["ports"][0].update(rate=200),
}


@pytest.mark.parametrize("said", LOSSES)
def test_a_loss_keeps_new_work_away_run_after_run_until_it_is_accepted(site, said):
    assert not busy(site.plan())
    LOSSES[said](site.probes["w1"])

    node = apply_marks(site)

    assert node["taints"] == [hardware.SHORT_TAINT]
    assert node["labels"].get(parts.COUNT_LABEL, "8") == "8"
    again = " ".join(site.plan().hosts["w1"].shortfalls)
    assert said in again and "--accept-hardware w1" in again

    assert apply_marks(site, accept_hardware=("w1",))["taints"] == []
    assert not site.plan().hosts["w1"].shortfalls and not site.plan().hosts["w1"].node_edit


def test_what_is_no_loss(site):
    probe = site.probes["w1"]
    probe["rdma"]["ports"][2]["state"] = "DOWN"
    probe["gpu"]["gpus"][0].update(mig=True, nvlinks=0)
    # nvidia-smi did not answer in time.
    probe["gpu"]["gpus"][1]["nvlinks"] = None
    assert not site.plan().hosts["w1"].node_edit

    for each in (*probe["gpu"]["gpus"], *probe["gpu"]["hardware"]["gpus"]):
        each["bus"] = each["bus"].replace("0000", "0001")
    assert not site.plan().hosts["w1"].shortfalls


def test_a_gpu_count_that_states_the_new_number_accepts_it_and_a_lower_one_does_not(site):
    site.probes["w1"]["gpu"] = state(board(count=7), DRIVER)
    site.set("w1", gpu_count=4)
    assert site.plan().hosts["w1"].shortfalls
    site.set("w1", gpu_count=7)
    assert apply_marks(site)["labels"][parts.COUNT_LABEL] == "7"


def test_a_rate_that_no_named_port_is_held_to_does_not_switch_the_memory_off(site):
    site.set(infiniband_rate=400)
    site.probes["w1"]["rdma"]["ports"][0]["rate"] = 100
    assert site.plan().hosts["w1"].shortfalls


def test_a_reimage_is_refused_before_it_erases_a_node_that_could_not_return(site):
    site.set(reimage_method="pxe")
    site.probes["w1"]["gpu"]["gpus"][3]["nvlinks"] = 17
    assert "17 active NVLinks" in refusal(site, "w1")
    assert list(planned(site, "w1", accept_hardware=("w1",)).nodes) == ["w1"]


def test_a_new_part_is_remembered_too(site):
    site.probes["w1"]["rdma"]["ports"].append(port(3))
    assert site.plan().hosts["w1"].node_changes == ["remember its parts: 8 GPUs, 144 NVLinks, 3 ports"]
    apply_marks(site)
    site.probes["w1"]["rdma"]["ports"].pop()
    assert site.plan().hosts["w1"].shortfalls


@pytest.mark.parametrize("annotation", [None, "[oops"])
def test_a_node_of_the_first_release_is_held_to_its_label(site, annotation):
    annotations = site.view["nodes"]["w1"]["annotations"]
    annotations.pop(parts.ANNOTATION)
    annotations.update({parts.ANNOTATION: annotation} if annotation else {})
    site.probes["w1"]["gpu"] = None

    apply_marks(site)

    assert "The host has 0 GPUs, and had 8." in site.plan().hosts["w1"].shortfalls


@pytest.mark.parametrize("where", ["stale Node", "former_nodes", "rollout"])
def test_a_reinstall_does_not_make_it_forget(site, where):
    site.wipe("w1")
    site.probes["w1"]["gpu"] = state(board(count=7))
    if where != "stale Node":
        saved = site.view["nodes"].pop("w1")
        record = {"saved": saved, "step": "apply", "command": "reimage", "stage": "join"}
        site.view[where]["w1"] = record if where == "rollout" else saved

    assert "is gone" in site.plan(for_rollout="reimage").hosts["w1"].set_aside.found


def test_accepting_an_unknown_host_is_refused(site):
    assert "--accept-hardware names w9" in site.refusal(accept_hardware=("w9",))
