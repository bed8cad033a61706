import pytest

from tests.unit.validate.server import DOWN, Server, flaws, fleet, report, verdict

GPU3, PORT3 = "GPU 3 (0000:63:00.0)", "mlx5_3 (ib3)"
XID = "[1.0] NVRM: Xid (PCI:0000:63:00): {}, pid=1\n".format
NAMED = {"infiniband_ports": ["ib0", "mlx5_3", "mlx5_4:1"]}


def test_healthy_hosts_pass_every_check_that_applies():
    found = report(*fleet(2)).verdicts
    assert {each.check for each in found if each.status != "pass"} == {"fabric.roce_qos"}


@pytest.mark.parametrize(
    ("values", "flaw"),
    [
        ({"dram_uncorrectable": 2}, "fail gpu.ecc"),
        ({"sram_uncorrectable_secded": 1}, "fail gpu.ecc"),
        ({"sram_threshold_exceeded": "Yes"}, "fail gpu.ecc"),
        ({"current_ecc": "Disabled"}, "warn gpu.ecc"),
        ({"remapped_row_pending": "Yes"}, "fail gpu.remapped_rows"),
        ({"remapped_row_failure": "Yes"}, "fail gpu.remapped_rows"),
        ({"remapped_row_unc": 8}, "warn gpu.remapped_rows"),
        ({"gpu_recovery_action": "Reset"}, "fail gpu.recovery"),
        ({"clocks_event_reason_hw_thermal_slowdown": "Active"}, "fail gpu.throttling"),
        ({"clocks_event_reason_hw_power_brake_slowdown": "Active"}, "fail gpu.throttling"),
        ({"clocks_event_reason_hw_slowdown": "Active"}, "warn gpu.throttling"),
        ({"gpu_temp": "87 C", "gpu_temp_tlimit": "0 C"}, "warn gpu.temperature"),
        ({"gpu_temp": "90 C", "gpu_temp_tlimit": "-3 C"}, "fail gpu.temperature"),
        ({"memory_temp": "96 C"}, "warn gpu.temperature"),
        ({"state": "In Progress", "status": "N/A"}, "fail gpu.fabric"),
        ({"summary": "Unhealthy"}, "fail gpu.fabric"),
        ({"pending_mig": "Enabled"}, "warn gpu.mig"),
        ({"current_mig": "Enabled", "pending_mig": "Enabled"}, "warn gpu.mig"),
        ({"product_name": "Unknown Error"}, "fail gpu.count"),
    ],
)
def test_a_flaw_is_pinned_to_its_gpu(values, flaw):
    server = Server()
    server.set(3, **values)
    assert flaws(server) == [f"{flaw.replace(' ', ' w1 ')} {GPU3}"]


def test_a_busy_gpu_with_an_old_remap_and_unused_ports_is_no_fault():
    server = Server()
    server.set(3, clocks_event_reason_sw_power_cap="Active", remapped_row_unc=1, gpu_temp="80 C")
    server.ports[3] |= DOWN
    server.log = XID(63) + XID(43)
    assert flaws(server) == []


@pytest.mark.parametrize(
    ("damage", "stated", "flaw"),
    [
        (
            lambda s: s.set(3, persistence_mode="Disabled"),
            {"nvidia_driver_version": "580.178.04"},
            f"gpu.persistence {GPU3}",
        ),
        (lambda s: s.set(3, current_link_width="8x"), {"validate_pcie_width": 16}, f"gpu.pcie {GPU3}"),
        (
            lambda s: s.ports[3].update(rate="200 Gb/sec"),
            {**NAMED, "infiniband_rate": 400},
            f"fabric.rate {PORT3}",
        ),
    ],
)
def test_only_the_inventory_or_peers_make_it_a_failure(damage, stated, flaw):
    alone, expected, among = Server(), Server(**stated), fleet(3)
    for server in (alone, expected, among[0]):
        damage(server)
    assert flaws(alone) == [f"warn w1 {flaw}"]
    assert flaws(expected) == flaws(*among) == [f"fail w1 {flaw}"]


def test_of_two_hosts_the_slower_is_blamed_only_if_its_own_ports_agree():
    hosts = fleet(2)
    hosts[0].ports[3]["rate"] = "200 Gb/sec"
    assert flaws(*hosts) == [f"fail w1 fabric.rate {PORT3}"]
    for port in hosts[0].ports:
        port["rate"] = "200 Gb/sec"
    assert {flaw.partition(" mlx")[0] for flaw in flaws(*hosts)} == {"warn w1 fabric.rate"}


def test_what_all_peers_share_and_the_inventory_accepts_is_no_fault():
    hosts = fleet(3, validate_pcie_width=8)
    for server in hosts:
        server.ports[3]["rate"] = "200 Gb/sec"
        server.ports[4] |= DOWN
        server.set(3, current_link_width="8x")
    assert flaws(*hosts) == []


@pytest.mark.parametrize(
    ("damage", "flaw"),
    [
        (lambda s: s.lose_gpu(), "fail gpu.count GPU at 0000:c3:00.0"),
        (lambda s: s.gpus.pop(), "fail gpu.count GPU at 0000:c3:00.0"),
        (lambda s: s.driver.update(library="595.91.07"), "fail gpu.driver driver"),
        (lambda s: s.driver.update(fabric_manager_runs=False), "fail gpu.fabric Fabric Manager"),
        (lambda s: s.links[3].__setitem__(5, "<inactive>"), f"fail gpu.nvlink {GPU3}"),
        (lambda s: s.links[3].__setitem__(5, "13.281 GB/s"), f"warn gpu.nvlink {GPU3}"),
        (lambda s: setattr(s, "log", XID(79)), f"fail gpu.xid {GPU3}"),
        (lambda s: setattr(s, "log", XID(31)), f"warn gpu.xid {GPU3}"),
        (
            lambda s: setattr(s, "log", "SXid (PCI:0000:05:00.0): 20034, Fatal, Link 3"),
            "fail gpu.fabric NVSwitch at 0000:05:00.0",
        ),
        (lambda s: s.ports[3].update(DOWN), f"fail fabric.state {PORT3}"),
        (lambda s: s.ports[3].update({"counters/link_downed": 40}), f"warn fabric.errors {PORT3}"),
        (lambda s: s.host["ports"]["mlx5_3:1"].update(mtu=4092), f"warn fabric.mtu {PORT3}"),
        (lambda s: s.host["places"]["0000:62:00.0"].update(width=8), f"fail fabric.pcie {PORT3}"),
        (
            lambda s: s.host["memlock"].update({"slurmd.service": 8 << 20}),
            "warn fabric.memlock slurmd.service",
        ),
        (lambda s: s.host["places"]["0000:63:00.0"].update(numa=2), f"warn topology.affinity {GPU3}"),
        (lambda s: s.host["places"]["0000:63:00.0"].update(iommu="DMA-FQ"), "warn topology.iommu IOMMU"),
        (lambda s: s.host["acs"].append("0000:19:00.0"), "warn topology.acs PCI bridges"),
        (lambda s: s.driver.update(flavour="proprietary"), "warn topology.gpudirect GPUDirect"),
        (lambda s: s.host.update(kernel="6.8.0-91-generic"), "warn outlier.kernel kernel"),
        (lambda s: s.set(3, vbios_version="96.00.FF.00.01"), f"warn outlier.vbios {GPU3}"),
        (lambda s: s.set(3, current_power_limit="500.00 W"), f"warn outlier.power_limit {GPU3}"),
        (
            lambda s: s.driver.update(dict.fromkeys(("loaded", "installed", "library"), "595.91.07")),
            "warn outlier.driver driver",
        ),
    ],
)
def test_the_odd_host_is_named_and_no_other(damage, flaw):
    hosts = fleet(3)
    damage(hosts[1])
    assert flaws(*hosts) == [flaw.replace(" ", " w2 ", 1)]


def test_other_pools_and_models_are_no_peers():
    others = Server("a", pool="infer"), Server("b", model="NVIDIA H200")
    for server in others:
        server.firmware = "28.39.1002"
    assert flaws(*fleet(2), *others) == []
    others[0].subject = Server("a").subject
    assert flaws(*fleet(2), *others) == [f"warn a outlier.nic_firmware mlx5_{n} (ib{n})" for n in range(8)]


@pytest.mark.parametrize(
    ("settings", "flaw"),
    [
        ({"gpu_count": 4}, "gpu.count GPUs"),
        ({"nvidia_driver_version": "595.91.07"}, "gpu.driver driver version"),
        ({"validate_gpu_temperature": 30}, "gpu.temperature GPU 0 (0000:1b:00.0)"),
        ({"validate_nvlinks": 19}, "gpu.nvlink GPU 0 (0000:1b:00.0)"),
        ({"mig_layout": ["1g.10gb*7"]}, "gpu.mig GPU 0 (0000:1b:00.0)"),
        ({"infiniband_ports": ["ib5"]}, "fabric.state ib5"),
        ({"roce_ports": ["mlx5_0"], "roce_mtu": 2044}, "fabric.state mlx5_0 (ib0)"),
        ({"gpudirect": "peermem"}, "topology.gpudirect GPUDirect"),
    ],
)
def test_a_stated_expectation_that_is_not_met_fails(settings, flaw):
    assert flaws(Server(gpus=1, ports=1, **settings)) == [f"fail w1 {flaw}"]


def test_where_the_inventory_names_ports_the_others_are_not_judged():
    hosts = fleet(3, **NAMED)
    hosts[0].ports[1] |= DOWN
    hosts[0].ports[2] |= {"rate": "100 Gb/sec", "counters/link_downed": 200}
    hosts[0].ports[3]["state"] = "2: INIT"
    assert flaws(*hosts) == [f"fail w1 fabric.state {PORT3}"]
    assert "subnet manager" in verdict("fabric.state", *hosts).next_step


def test_a_mig_layout_is_compared_by_profile_and_turns_nvlinks_off():
    server = Server(gpus=2, mig_layout=["0:3g.40gb*2"])
    server.set(0, current_mig="Enabled", pending_mig="Enabled")
    server.links[0] = []
    listing = (
        "GPU 0: H100 (UUID: GPU-0)\n  MIG 3g.40gb Device 0: (UUID: a)\n  MIG {} Device 1: (UUID: b)\n".format
    )
    server.extra["nvidia-smi-list.txt"] = listing("3g.40gb")
    assert flaws(server) == []
    server.extra["nvidia-smi-list.txt"] = listing("1g.10gb")
    assert verdict("gpu.mig", server).found == "it has 1g.10gb*1, 3g.40gb*1"


def test_roce_qos_is_held_to_the_inventory():
    server = Server(ports=1, gpus=0, roce_ports=["ib0"], roce_mtu=2044)
    server.ports[0]["link_layer"] = "Ethernet"
    qos = {"priorities": {"26": "3", "48": "6"}, "lossless": "3", "tos": "106", "mode": "RoCE v2"}
    server.host["qos"]["mlx5_0:1"] = qos
    assert verdict("fabric.roce_qos", server).status == "pass"
    qos["lossless"] = "off"
    assert verdict("fabric.roce_qos", server).detail.startswith("mlx5_0 (ib0): PFC is off; expected 3.")


def test_the_topology_matrix_names_a_gpu_without_an_adapter_nearby():
    server = Server(gpus=2, ports=2)
    server.ports[1] |= DOWN
    server.extra["topo.txt"] = (
        "\t\x1b[4mGPU0\tGPU1\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n"
        "GPU0\t X \tNV18\tPIX\tSYS\t0-47\t0\t\tN/A\nGPU1\tNV18\t X \tSYS\tPIX\t48-95\t1\t\tN/A\n"
        "\nNIC Legend:\n\n  NIC0: mlx5_0\n  NIC1: mlx5_1\n"
    )
    assert flaws(server) == ["warn w1 topology.affinity GPU 1 (0000:33:00.0)"]


def test_a_host_without_gpus_or_ports_passes_none_of_their_checks():
    found = report(Server(gpus=0, ports=0)).verdicts
    assert {each.check for each in found if each.status != "skip"} == {
        "host.reachable",
        "host.evidence",
        "host.kernel_log",
    }


@pytest.mark.parametrize(
    ("code", "status", "advice"),
    [
        (62, "fail", "reset the GPU"),
        (54, "fail", "power cables"),
        (69, "warn", "restart the"),
        (121, "pass", "no action"),
    ],
)
def test_an_xid_comes_with_nvidias_action(code, status, advice):
    server = Server()
    server.log = XID(code)
    found = verdict("gpu.xid", server)
    assert found.status == status and advice in found.detail
