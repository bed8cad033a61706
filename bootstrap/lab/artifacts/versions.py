"""The versions that the lab serves."""

DEBIAN = "trixie"
# The first is the one in a new lab's inventory.
KUBERNETES = ("1.34.3", "1.33.4")
CNI_PLUGINS = "1.3.0"
COREDNS = "1.8.4"
# These two are whatever that Debian release ships.
CONTAINERD = "1.7.24"
ETCD_TAG = "3.5.16-0"
