"""The versions that the lab serves."""

from bootstrap.lab.layout import DEFAULT_SUITE

DEBIAN = DEFAULT_SUITE
# Maps each name that `lab up --os` takes to its Debian suite.
SYSTEMS = {"debian13": DEBIAN, "debian12": "bookworm"}
# Debian's testing suite has containerd 2.x, and Debian 13 has 1.7.
CONTAINERD_SUITES = ("forky", DEBIAN)
# A new lab's inventory gets the first Kubernetes version and the first driver version.
KUBERNETES = ("1.34.3", "1.33.4")
NVIDIA_DRIVERS = ("580.178.04", "595.91.07", "620.70.06")
NVIDIA_TOOLKITS = ("1.20.1", "1.19.1")
HELM = "4.2.0"
DEVICE_PLUGIN = "0.20.0"
CNI_PLUGINS = "1.3.0"
COREDNS = "1.8.4"
# The version of etcd in Debian 13.
ETCD_TAG = "3.5.16-0"
