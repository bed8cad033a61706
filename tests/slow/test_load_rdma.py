"""`validate --level load` with the real perftest, over soft-RoCE.

Two inventory names lead to one guest, since a second would double the time under emulation.
"""

import shlex

from tests.lab.driver import Lab
from tests.lab.load_results import load_checks
from tests.slow import guest as qemu

INVENTORY = """
[control_plane]
one ansible_host=127.0.0.1

[workers]
one
other ansible_host=localhost

[all:vars]
ansible_port={port}
ansible_user=root
ansible_timeout=120
ansible_ssh_common_args={options!r}
kubernetes_version=1.34.3
roce_software=true
roce_ports=eth1
load_seconds=4
"""


def test_perftest_measures_each_rail_and_a_stated_rate_is_enforced(tmp_path):
    lab = Lab(tmp_path)
    lab.dir.mkdir()
    with qemu.started(tmp_path) as guest:
        guest.run("""
            ip address add 10.31.0.15/24 dev eth1; ip link set eth1 up
            modprobe -a rdma_rxe ib_uverbs; rdma link add rxe_eth1 type rxe netdev eth1
            timeout 60 sh -c 'until rdma link | grep -q ACTIVE; do sleep 1; done'
        """)
        lab.inventory.write_text(INVENTORY.format(port=guest.port, options=shlex.join(guest.ssh_options)))

        found = load_checks(lab, "-e", "load_rdma_gbps=100", expect=1)

        for host, partner in (("one", "other"), ("other", "one")):
            found.expect(host, "rdma_latency", "pass", f" us with {partner}")
            found.expect(host, "rdma_bandwidth", "fail", f" Gb/s with {partner}")
        assert guest.run("pgrep -c ib_write || true") == "0"
