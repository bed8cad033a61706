"""The lab's network: a bridge in its own network namespace, with no route to the outside."""

import ctypes
import os
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address
from pathlib import Path
from typing import TypeVar

from bootstrap.errors import Problem, Refused
from bootstrap.lab import equipment
from bootstrap.lab.layout import ADDRESSES, Host, Lab
from bootstrap.lab.system import locked, run, wait_until, write_atomically

T = TypeVar("T")
CLONE_NEWNET = 0x40000000
# The hosts' simulated InfiniBand or RoCE ports are joined by the bridge `fabric`. The bridge's ports have this very
# large MTU, so that they carry any MTU that the hosts set.
FABRIC_MTU = 65520


def reserve_subnet(lab: Lab) -> None:
    """Gives the lab a subnet that no other lab on this machine has, unless the lab has one already.

    Labs are isolated from each other, so the same addresses would work. But Ansible would then share one SSH connection
    between two labs' hosts that have the same address.
    """
    with locked(lab.state.parent):
        if (lab.state / "subnet").exists():
            return
        taken = {path.read_text() for path in lab.state.parent.glob("*/subnet")}
        free = [subnet for subnet in map(str, ADDRESSES.subnets(new_prefix=24)) if subnet not in taken]
        if not free:
            raise Refused(Problem(f"Other labs use all of {ADDRESSES}.", "Take one of them down."))
        write_atomically(lab.state / "subnet", free[0])


def exists(lab: Lab) -> bool:
    return lab.gateway in run("ip", "-n", lab.name, "address", "show", "up", check=False)


def create(lab: Lab) -> None:
    delete(lab)
    run("ip", "netns", "add", lab.name)

    def refuse_at_once() -> None:
        # This namespace is the hosts' default gateway. With forwarding on and no route out, it answers a packet for an
        # outside address with "unreachable" at once. Otherwise clients would hang until they time out.
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        Path("/proc/sys/net/ipv4/icmp_ratemask").write_text("0")

    inside(lab.namespace, refuse_at_once)
    _ip(
        lab.namespace,
        "link set lo up",
        f"link add br0 address {_mac(lab.gateway)} up type bridge",
        f"address add {lab.gateway}/{lab.subnet.prefixlen} dev br0",
        "link add fabric arp off up type bridge",
    )


def delete(lab: Lab) -> None:
    if lab.namespace.exists():
        run("ip", "netns", "delete", lab.name)


def plug_in(host: Host, pid: int) -> None:
    lab = host.lab
    # Delete the previous boot's veth. It may still exist, since the kernel frees its namespace only after a delay.
    run("ip", "-n", lab.name, "link", "delete", host.name, check=False)
    _ip(
        lab.namespace,
        f"link add name {host.name} type veth peer name eth0 address {_mac(host.address)} netns {pid}",
        f"link set dev {host.name} master br0 up",
        f"neighbour flush to {host.address}",
    )
    _ip(
        Path(f"/proc/{pid}/ns/net"),
        "link set lo up",
        f"address add {host.address}/{lab.subnet.prefixlen} dev eth0",
        "link set eth0 up",
        f"route add default via {lab.gateway}",
    )
    _plug_in_fabric(host, pid)


def _plug_in_fabric(host: Host, pid: int) -> None:
    """Adds the host's fabric interfaces. They are down and have no address, as on an unconfigured server."""
    unplug, plug = [], []
    for number, port in enumerate(equipment.hardware(host).ports):
        cable = f"{host.name}-{number}"
        mac = _fabric_mac(host, number)
        mtu = 2044 if port.link_layer == "InfiniBand" else 1500
        peer = f"peer name {port.interface} address {mac} mtu {mtu} netns {pid}"
        unplug.append(f"link delete {cable}\n")
        plug += [
            f"link add name {cable} mtu {FABRIC_MTU} type veth {peer}",
            f"link set dev {cable} master fabric up",
        ]
    if plug:
        run("ip", "-n", host.lab.name, "-force", "-batch", "-", stdin="".join(unplug), check=False)
        _ip(host.lab.namespace, *plug)


def plug_in_guest(host: Host, fabric_ports: int) -> dict[str, str]:
    """Creates a tap device for each interface of a virtual machine. Maps each tap to the guest's MAC address."""
    fabric = {f"{host.name}-{number}": _fabric_mac(host, number) for number in range(fabric_ports)}
    macs = {host.name: _mac(host.address), **fabric}
    unplug = "".join(f"link delete {tap}\n" for tap in macs)
    run("ip", "-n", host.lab.name, "-force", "-batch", "-", stdin=unplug, check=False)
    _ip(
        host.lab.namespace,
        *(f"tuntap add dev {tap} mode tap" for tap in macs),
        f"link set dev {host.name} master br0 up",
        *(f"link set dev {tap} mtu {FABRIC_MTU} master fabric up" for tap in fabric),
    )
    return macs


def wait_for_sshd(host: Host, is_alive: Callable[[], bool], seconds: float) -> bool:
    """Whether sshd answered before the time was up or the host died."""

    def answers() -> bool:
        try:
            with socket.create_connection((host.address, 22), timeout=10) as connection:
                return connection.recv(4) == b"SSH-"
        except OSError:
            return False

    return inside(
        host.lab.namespace, lambda: wait_until(lambda: answers() or not is_alive(), seconds) and is_alive()
    )


def inside(namespace: Path, action: Callable[[], T]) -> T:
    """Runs `action` in a thread inside the network namespace. Sockets that `action` opens stay in the namespace."""

    def enter() -> T:
        with namespace.open() as handle:
            if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(namespace))
        return action()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter).result()


def _ip(namespace: Path, *commands: str) -> None:
    run("nsenter", f"--net={namespace}", "ip", "-batch", "-", stdin="\n".join(commands) + "\n")


def mac_of(host: Host) -> str:
    """Returns the MAC address of the host's interface on the lab's network."""
    return _mac(host.address)


def _fabric_mac(host: Host, port: int) -> str:
    return f"02:{port + 1:02x}{_mac(host.address)[5:]}"


def _mac(address: str) -> str:
    """Derives a MAC address from the IP address, so that neighbours' ARP caches stay valid across reboots."""
    return (b"\x02\x00" + IPv4Address(address).packed).hex(":")
