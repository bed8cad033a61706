"""Which systems and versions go together."""

OPERATING_SYSTEMS = {"debian": ("12", "13"), "ubuntu": ("22.04", "24.04")}
ARCHITECTURES = ("amd64", "arm64")

# By whether the host is a control plane.
LEAST_CPUS = {True: 2, False: 1}
LEAST_MEMORY_MB = {True: 1700, False: 1000}
LEAST_FREE_MB = 4096
MOST_CLOCK_SKEW = 10

OLDEST_CONTAINERD = (1, 7)
NEEDS_CONTAINERD_2 = (1, 38)
NEEDS_CGROUP_V2 = (1, 35)

WORKER_PORTS = (10248, 10250)
CONTROL_PLANE_PORTS = (2379, 2380, 2381, 6443, 10257, 10259)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdecimal())
