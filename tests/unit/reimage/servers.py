"""A server as lsblk and ip list it: the root on LVM, data on RAID, and a VLAN on a bond."""

from bootstrap.host.os import disk_layout, site_network
from bootstrap.os_install.installer.installation import plan_installation
from tests.unit.builders import make_host

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43 + " it's $(reboot): #me"
MACS = ["10:20:30:40:50:01", "10:20:30:40:50:02"]
FSTAB = {"/": "defaults", "/data set": "noatime", "/var/log": "defaults"}


def block(name, kind, *children, at=None, **more):
    filesystem = {"mountpoints": [at], "fstype": "xfs", "uuid": f"uuid-{name}"} if at else {}
    return {
        "name": f"/dev/{name}",
        "type": kind,
        "size": 480 * 10**9,
        "children": children,
        **filesystem,
        **more,
    }


def devices():
    raid = block("md0", "raid1", at="/data set")
    return [
        block(
            "sda", "disk", block("sda1", "part", block("vg-root", "lvm", at="/")), serial="S1", model="PM893"
        ),
        block("sdb", "disk", raid, serial="S2", wwn="0x52"),
        block("sdc", "disk", raid, serial="S3"),
        block("sdd", "disk", at="/var/log", serial="S4"),
    ]


def link(name, kind=None, addresses=(), data=None, **more):
    held = [
        {
            "family": "inet",
            "local": text.split("/")[0],
            "prefixlen": int(text.split("/")[1]),
            "scope": "global",
        }
        for text in addresses
    ]
    info = {"linkinfo": {"info_kind": kind, "info_data": data or {}}} if kind else {}
    return {
        "ifname": name,
        "link_type": "ether",
        "address": MACS[0],
        "mtu": 9000,
        "addr_info": held,
        **info,
        **more,
    }


def links():
    bond = {
        "mode": "802.3ad",
        "miimon": 100,
        "updelay": 0,
        "ad_lacp_rate": "fast",
        "xmit_hash_policy": "layer3+4",
    }
    return [
        link("site", "vlan", ["192.0.2.11/24", "192.0.2.10/32"], {"id": 7}, link="bond0"),
        link("eno1", master="bond0"),
        link("eno2", master="bond0", permaddr=MACS[1]),
        link("bond0", "bond", data=bond),
        link("unplugged"),
        link("rail0", addresses=["10.30.0.11/16"]),
        link("pods", "bridge", ["10.244.1.1/24"]),
        link("docker0", "bridge", ["172.17.0.1/16"]),
    ]


def route(dst, **more):
    return {"dst": dst, "gateway": "192.0.2.1", "dev": "site", "family": 4, **more}


def facts(disks=None, more_links=(), more_routes=(), firmware="uefi", **login):
    routes = [
        route("default"),
        route("10.244.2.0/24"),
        route("default", dev="rail0", table="101"),
        *more_routes,
    ]
    resolvers = ["nameserver 127.0.0.53\n", "nameserver 192.0.2.53\nsearch dc.example\n"]
    left_out = ["10.244.0.0/16", "192.0.2.10"]
    return {
        "machine_id": "old", "hostname": "w1.dc.example", "os": "ubuntu", "os_version": "24.04", "arch": "amd64",
        "firmware": firmware,
        "disks": disk_layout.from_listing(devices() if disks is None else disks, FSTAB, {"/dev/sda": ["ata-S1"]}),
        "network": site_network.from_listing([*links(), *more_links], routes, resolvers, left_out, ["rail0"]),
        "login": {
            "user": "ops", "uid": 1001, "authorized_keys": [KEY], "sudo_asks_password": False, "ssh_ports": [22],
            **login,
        },
    }  # fmt: skip


def planned(known, offered=(), **settings):
    return plan_installation(make_host("w1", **settings), known, offered)
