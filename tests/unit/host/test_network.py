import json
import subprocess

import pytest

from bootstrap.host.os import network

SETUP = """
for link in eth0 cni0 cilium_host cali0123456789a; do ip link add $link type bridge; ip link set $link up; done
ip address add 192.0.2.11/24 dev eth0
ip route add default via 192.0.2.1
ip route add 10.244.1.0/24 via 192.0.2.12 proto 111
ip route add 10.244.2.0/26 via 192.0.2.12 proto 80
ip route add blackhole 10.244.3.0/26 proto 80
ip route add 10.244.3.1 dev cali0123456789a
ip route add 10.244.4.0/24 dev cilium_host
ip route add 10.244.5.0/24 dev cni0
ip route add 10.244.7.0/24 via 192.0.2.1
ip route add blackhole 10.96.0.10 proto static
ip route add 10.0.0.0/8 dev eth0 table 52
ip route add 10.9.0.0/16 nexthop via 192.0.2.1 nexthop via 192.0.2.2
ip -json -4 route show table all
"""


def test_only_the_sites_own_routes_are_reported():
    private = ["unshare", "--map-root-user", "--net"]
    if subprocess.run(
        [*private, "ip", "link", "add", "eth0", "type", "bridge"], capture_output=True
    ).returncode:
        pytest.skip("needs ip and a network namespace")
    listing = json.loads(subprocess.check_output([*private, "sh", "-ec", SETUP]))
    assert {route["destination"]: route["path"] for route in network.site_routes(listing)} == {
        "10.244.7.0/24": "via 192.0.2.1 dev eth0",
        "10.96.0.10": "blackhole",
        "10.0.0.0/8": "dev eth0 table 52",
        "10.9.0.0/16": "several next hops",
    }
