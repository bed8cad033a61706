import pytest

from bootstrap.state import fabric
from tests.unit.builders import Site
from tests.unit.gpu.hardware import board, state

ROLES = ("rdma", "infiniband", "roce")
RAILS = {"roce_ports": ["net0", "net1"], "roce_addresses": ["10.30.0.0/24", "10.31.0.0/24"]}


def fit(site, name, link_layer, driver=True):
    ports = [
        {
            "device": f"mlx5_{n}", "number": 1, "netdev": f"net{n}", "pci_address": f"0000:1{n}:00.0",
            "link_layer": link_layer, "state": "ACTIVE", "physical_state": "LinkUp", "rate": 400.0,
            "software": False,
        }
        for n in range(2)
    ]  # fmt: skip
    adapter = {"address": "0000:10:00.0", "vendor": "0x15b3", "device": "0x1021", "link_layer": link_layer}
    site.probes[name]["rdma"] = {
        "adapters": [adapter] * 2, "ports": ports if driver else [], "ofed": False, "peermem": False,
        "memlock": None, "lifelines": {"interfaces": {}, "networks": {}},
    }  # fmt: skip
    return site.probes[name]["rdma"]


def worker(link_layer, **settings):
    site = Site(workers=1)
    site.set("w1", **settings)
    return site, fit(site, "w1", link_layer)


def roles(site):
    return [role for role in ROLES if fabric.applies(role, site.survey(), site.hosts["w1"])]


def problems(site, name="w1"):
    return " ".join(found for found, _ in fabric.problems(site.survey(), site.hosts[name]))


def test_roles_follow_the_hardware_and_the_inventory():
    site = Site(workers=1, **RAILS)
    assert roles(site) == []
    fit(site, "w1", "InfiniBand", driver=False)
    assert roles(site) == ["rdma", "infiniband"]
    assert roles(worker("Ethernet", **RAILS)[0]) == ["rdma", "roce"]


def test_a_plain_nvidia_nic_is_left_alone():
    site, rdma = worker("Ethernet", rdma_driver="doca", pcie_acs_off=True)
    rdma["memlock"] = 8 << 20
    host, probe = site.hosts["w1"], site.probes["w1"]
    assert not (roles(site) or problems(site) or fabric.labels(host, probe) or fabric.warnings(host, probe))


def test_a_role_stays_to_undo_what_the_inventory_drops():
    site, _ = worker("Ethernet", **RAILS)
    site.built().set("w1", roce_ports=[], roce_addresses=[])
    assert roles(site) == ["rdma", "roce"]


@pytest.mark.parametrize(
    ("settings", "found"),
    [
        ({"roce_ports": ["net0", "eth0"]}, "would reconfigure eth0, which the kubelet uses"),
        ({"roce_ports": ["net0", "mlx5_0"]}, "names one port twice"),
        ({"roce_ports": ["net0", "-net1 x"]}, "roce_ports has '-net1 x'"),
        ({"roce_addresses": ["10.30.0.0/24"]}, "1 entries for 2"),
        ({"roce_addresses": ["10.30.0.0/24", "10.31.0.7"]}, "roce_addresses has '10.31.0.7'"),
        ({"roce_addresses": ["10.30.0.0/24", "192.0.0.9/16"]}, "overlaps the network of the kubelet"),
        ({"roce_addresses": ["10.30.0.0/24", "10.244.0.0/24"]}, "overlaps pod_subnet"),
        ({"roce_addresses": ["10.30.0.0/24", "10.30.0.0/24"]}, "net1 would get 10.30.0.14/24"),
        ({"roce_gateways": ["10.30.0.1", "10.31.0.14"]}, "net1 would get 10.31.0.14/24"),
        ({"roce_gateways": ["10.30.0.1", "10.30.0.1"]}, "outside 10.31.0.0/24"),
        ({"roce_dscp": 106}, "roce_dscp is 106"),
        ({"infiniband_ports": ["mlx5_0"]}, "has the link layer Ethernet"),
        ({"subnet_manager": True}, "infiniband_ports, which is empty"),
        ({"gpudirect": "peermem"}, "peermem needs OFED"),
        ({"rdma_driver": "doca"}, "needs an exact release"),
    ],
)
def test_refuses(settings, found):
    assert problems(worker("Ethernet", **RAILS)[0]) == ""
    assert found in problems(worker("Ethernet", **RAILS | settings)[0])


def test_a_port_under_the_bond_of_ssh_is_refused_by_its_device_name_too():
    site, rdma = worker("Ethernet", roce_ports=["mlx5_1"])
    rdma["lifelines"]["interfaces"]["net1"] = "SSH"
    assert "would reconfigure net1, which SSH uses" in site.refusal()


def test_drivers_are_not_swapped_under_a_node():
    site, rdma = worker("InfiniBand", rdma_driver="doca", doca_version="3.2.3", gpudirect="peermem")
    assert problems(site) == ""
    site.built()
    assert "before the GPU driver" in problems(site)
    rdma["ofed"] = True
    assert problems(site) == ""
    site.set("w1", rdma_driver="inbox")
    assert "has OFED installed" in problems(site)


def test_two_hosts_never_share_a_rail_address():
    site = Site(workers=2)
    site.set("w1", "w2", roce_ports=["net0"], roce_addresses=["10.30.0.7/24"])
    assert "10.30.0.7 would go to both w1 and w2" in problems(site)


def test_one_line_addresses_a_large_fleet():
    site = Site(workers=240)
    names = [name for name in site.hosts if name.startswith("w")]
    site.set(*names, roce_ports=[f"net{n}" for n in range(8)])
    site.set(*names, roce_addresses=[f"10.3{n}.0.0/16" for n in range(8)])
    survey = site.survey()
    assert not any(fabric.problems(survey, site.hosts[name]) for name in names)


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        ({"state": "DOWN", "physical_state": "Polling", "rate": 40}, "is down (Polling)"),
        ({"state": "INIT"}, "has a link but no subnet manager"),
        ({"rate": 200}, "runs at 200 Gb/s, not 400"),
        ({"device": "mlx5_9"}, "is missing"),
    ],
)
def test_only_named_ports_fall_short(edit, fault):
    site, rdma = worker("InfiniBand", infiniband_ports=["net0"], infiniband_rate=400)
    rdma["ports"][1].update(edit)
    assert fabric.shortfalls(site.hosts["w1"], site.probes["w1"]) == []
    site.set("w1", infiniband_ports=["net0", "mlx5_1"])
    assert fabric.shortfalls(site.hosts["w1"], site.probes["w1"]) == [f"port mlx5_1 {fault}"]


def test_label_and_summary():
    site, rdma = worker("InfiniBand")
    rdma["ports"][1].update(state="DOWN", rate=40)
    assert fabric.labels(site.hosts["w1"], site.probes["w1"]) == {"bootstrap/fabric": "infiniband"}
    assert fabric.summary(site.probes["w1"]) == "InfiniBand 1/2 up at 400 Gb/s"
    assert fabric.summary(site.probes["cp1"]) is None


def test_a_low_memlock_limit_warns_in_the_plan():
    site, rdma = worker("InfiniBand")
    rdma["memlock"] = 8 << 20
    assert "may lock only 8192 KiB" in " ".join(site.plan().warnings)


@pytest.mark.parametrize(
    ("model", "settings", "lack"),
    [("v100", {}, "Turing"), ("h100", {"nvidia_module_flavour": "proprietary"}, "open modules")],
)
def test_where_dmabuf_cannot_work_auto_warns_and_dmabuf_refuses(model, settings, lack):
    site, _ = worker("InfiniBand", **settings)
    site.probes["w1"]["gpu"] = state(board(model))
    assert problems(site) == ""
    assert lack in fabric.warnings(site.hosts["w1"], site.probes["w1"])[0]
    site.set("w1", gpudirect="dmabuf")
    assert lack in problems(site)


def test_doca_is_refused_where_secure_boot_would_reject_it():
    site, _ = worker("InfiniBand", rdma_driver="doca", doca_version="3.2.3")
    site.probes["w1"]["gpu"] = state(board(secure_boot=True))
    assert "Secure Boot is on" in problems(site)


def gpu_worker_without_fabric(**settings):
    site = Site(workers=1, nvidia_driver_version="580.178.04", **settings)
    site.probes["w1"]["gpu"] = state(board(), "580.178.04")
    return site


@pytest.mark.parametrize("for_other_hosts", [{}, {"rdma_driver": "doca", "gpudirect": "peermem"}])
def test_acs_is_turned_off_on_a_gpu_host_without_a_fabric_and_no_rdma_driver_is_installed(for_other_hosts):
    hosts = gpu_worker_without_fabric(pcie_acs_off=True, **for_other_hosts).plan().hosts
    assert "turn PCIe ACS off" in hosts["w1"].roles["rdma"][0]
    names = ("pcie_acs_off", "rdma_driver", "gpudirect", "bootstrap_rdma_kernel")
    assert [hosts["w1"].variables[name] for name in names] == [True, "preinstalled", "auto", ""]
    assert "rdma" not in hosts["cp1"].roles


@pytest.mark.parametrize("settings", [{}, {"pcie_acs_off": True, "gpus_ignored": True}])
def test_acs_stays_on_by_default_and_where_gpus_are_ignored(settings):
    assert roles(gpu_worker_without_fabric(**settings)) == []


def test_secure_boot_refuses_turning_acs_off_without_a_fabric_too():
    site = gpu_worker_without_fabric(pcie_acs_off=True)
    site.probes["w1"]["gpu"]["hardware"]["secure_boot"] = True
    assert problems(site) == "Secure Boot keeps the OS from changing PCIe ACS."


def test_turning_acs_back_on_installs_no_rdma_driver():
    site = gpu_worker_without_fabric(pcie_acs_off=True).built()
    site.set(pcie_acs_off=False)
    host_plan = site.plan().hosts["w1"]
    assert (host_plan.to_rehearse, host_plan.variables["rdma_driver"]) == (["rdma"], "preinstalled")


def test_a_host_that_loses_its_adapters_keeps_its_rdma_driver():
    site = gpu_worker_without_fabric(pcie_acs_off=True)
    rdma = fit(site, "w1", "InfiniBand")
    site.built()
    rdma.update(adapters=[], ports=[])
    host_plan = site.plan().hosts["w1"]
    assert (host_plan.to_rehearse, host_plan.variables["rdma_driver"]) == ([], "inbox")
