"""`validate --level load` with the real perftest, over soft-RoCE between two virtual machines."""

from concurrent.futures import ThreadPoolExecutor

from tests.lab.load_results import load_checks
from tests.slow.guest import Guest, vm_lab


def connect_to_rail(guest):
    guest.install("perftest", "ibverbs-providers")
    guest.run(f"""
        ip address add 10.31.0.{guest.host_number}/24 dev eth1; ip link set eth1 up
        modprobe -a rdma_rxe ib_uverbs; rdma link add rxe_eth1 type rxe netdev eth1
        timeout 60 sh -c 'until rdma link | grep -q ACTIVE; do sleep 1; done'
    """)


def test_perftest_measures_each_rail_and_a_stated_rate_is_enforced(tmp_path):
    with vm_lab(tmp_path, workers=1) as lab:
        guests = [Guest(lab, "cp1"), Guest(lab, "w1")]
        with ThreadPoolExecutor() as pool:
            list(pool.map(connect_to_rail, guests))
        lab.inventory.write_text(lab.inventory.read_text().replace("[workers]\n", "[workers]\ncp1\n"))
        lab.set(roce_software="true", roce_ports="eth1", load_seconds=4)

        found = load_checks(lab, "-e", "load_rdma_gbps=100", expect=1)

        for host, partner in (("cp1", "w1"), ("w1", "cp1")):
            found.expect(host, "rdma_latency", "pass", f" us with {partner}")
            found.expect(host, "rdma_bandwidth", "fail", f" Gb/s with {partner}")
        assert [guest.run("pgrep -c ib_write || true") for guest in guests] == ["0", "0"]
