"""`upgrade` with a worker whose apt hangs, and then has no room to download, before the drain."""

from tests.lab.driver import results
from tests.lab.workloads import assert_serves_on

LAB_OPTIONS = ("--control-plane", 1, "--workers", 2, "--gpus", 8)
OLD, NEW = "580.178.04", "595.91.07"
# A stand-in for an apt that waits for a dead disk. It comes before the real apt-get on bootstrap's PATH.
HUNG_APT = "/usr/local/sbin/apt-get"
HUNG_PID = "/run/hung-apt.pid"
ARCHIVES = "/var/cache/apt/archives"


def test_the_other_worker_is_upgraded_and_the_hung_one_keeps_serving(shared_lab):
    lab = shared_lab
    lab.set(api_vip=None)
    lab.run("cluster")
    script = f"#!/bin/sh\necho $$ >{HUNG_PID}\nexec sleep infinity\n"
    lab.sh("w1", f"cat >{HUNG_APT} && chmod +x {HUNG_APT}", stdin=script)
    lab.set(nvidia_driver_version=NEW)

    hosts = lab.run("upgrade", "--yes", expect=3)["hosts"]

    assert "It made no progress with its packages" in hosts["w1"]["error"]
    assert_serves_on(lab, "w1", OLD)
    assert_serves_on(lab, "w2", NEW)

    lab.sh("w1", f"rm {HUNG_APT} && kill $(cat {HUNG_PID})")
    lab.sh("w1", f"mount -t tmpfs -o size=4k full {ARCHIVES} && head -c 4096 /dev/zero >{ARCHIVES}/filler")

    assert "Free some space" in lab.run("upgrade", "--yes", expect=3)["hosts"]["w1"]["error"]
    assert_serves_on(lab, "w1", OLD)

    lab.sh("w1", f"umount {ARCHIVES}")

    assert results(lab.run("upgrade", "--yes")) == {"cp1": "unchanged", "w1": "changed", "w2": "unchanged"}
    assert_serves_on(lab, "w1", NEW)
