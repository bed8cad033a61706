import dataclasses

import pytest

from bootstrap.host.os.install_facts import asks_password
from bootstrap.model import Connection
from bootstrap.os_install.installer import erasure
from bootstrap.os_install.installer.installation import plan_installation
from bootstrap.os_install.installer.medium import recognise
from bootstrap.os_install.installer.netplan import netplan
from tests.unit.builders import make_host
from tests.unit.reimage.servers import KEY, MACS, block, devices, facts, link, planned, route

WRITTEN = {
    "macs": MACS,
    "bond_mode": "802.3ad",
    "vlan": 7,
    "address": "192.0.2.11/24",
    "nameservers": ["192.0.2.53"],
}
MIRRORED = [block(name, "disk", block("md0", "raid1", at="/"), serial=name) for name in ("sda", "sdb")]
ENCRYPTED = block("sde", "disk", block("vault", "crypt", at="/vault"), serial="S5")
SMALL = block("sdf", "disk", serial="S6", size=10**9)
MULTIPATH = [block(name, "disk", block("mpatha", "mpath", at="/"), serial="L") for name in ("sda", "sdb")]


def test_the_root_disk_is_erased_and_the_others_are_kept():
    chosen = planned(facts()).erasure
    assert chosen.disk_id == "S1"
    told = erasure.describe(chosen)
    assert told.startswith(
        "Erases /dev/sda (S1, PM893, 480 GB), with /. Keeps /dev/sdb (S2, 480 GB): /data set is m"
    )
    assert "/var/log is not mounted again" in told
    assert erasure.fstab(chosen) == "UUID=uuid-md0 /data\\040set xfs noatime,nofail 0 2\n"
    assert erasure.packages(chosen) == ["mdadm", "xfsprogs"]


@pytest.mark.parametrize("name", ["s1", "ata-S1", "/dev/disk/by-id/ata-S1"])
def test_a_disk_is_named_by_any_stable_id(name):
    assert planned(facts(), reimage_disk=name).erasure.disk["device"] == "/dev/sda"


def test_a_serial_that_disks_share_is_not_used():
    disks = [block("sda", "disk", at="/", serial="RAID", wwn="0x61"), block("sdb", "disk", serial="RAID")]
    assert planned(facts(disks)).erasure.disk_id == "0x61"


@pytest.mark.parametrize("firmware", ["bios", "uefi"])
@pytest.mark.parametrize("settings", [{}, {"reimage_disk": "sb"}])
def test_a_mirrored_root_is_reinstalled_on_both_its_disks(firmware, settings):
    disks = [{**half, "serial": serial} for half, serial in zip(MIRRORED, ("SA", "SB"), strict=True)]
    known = facts([*disks, block("sdc", "disk", serial="SC")], firmware=firmware)
    chosen = planned(known, reimage_raid1_disk="SA", **settings).erasure
    assert [disk["device"] for disk in chosen.disks] == ["/dev/sdb", "/dev/sda"]
    assert erasure.describe(chosen) == (
        "Erases /dev/sdb (SB, 480 GB), with /. Erases /dev/sda (SA, 480 GB), with /. "
        "The new root is mirrored on both (RAID 1). Keeps /dev/sdc (SC, 480 GB)."
    )
    assert erasure.packages(chosen) == ["mdadm"]


def test_a_blank_server_gets_a_mirrored_root_from_its_settings():
    chosen = erasure.choose_disk(make_host("w1", reimage_disk="A", reimage_raid1_disk="B"), None)
    assert erasure.describe(chosen) == (
        "Erases the disk A. Erases the disk B. The new root is mirrored on both (RAID 1). "
        "Other disks are kept, but not mounted."
    )
    twice = erasure.choose_disk(make_host("w1", reimage_disk="A", reimage_raid1_disk="a"), None)
    assert "the same disk" in twice.found


def test_volumes_on_the_erased_disk_are_found():
    places = {
        "/srv": {"disks": ["/dev/sda"], "on_root": True},
        "/data set/a": {"disks": ["/dev/sdb", "/dev/sdc"], "on_root": False},
        "/overlay": {"disks": [], "on_root": True},
        "/unknown": None,
    }
    for erased in ([planned(facts()).erasure.disk], []):
        assert erasure.paths_erased(erased, places) == ["/srv", "/overlay", "/unknown"]


def disk(device, *paths):
    mounts = [{"path": path, "through": []} for path in paths]
    names = {"serial": f"S-{device}", "wwn": "", "ids": [f"nvme-{device}"], "model": "", "size": 10**12}
    return {"device": device, "holds_root": "/" in paths, "mounts": mounts, **names}


def test_a_sites_installer_puts_both_halves_of_a_mirrored_root_at_risk():
    disks = [disk("a", "/", "/data"), disk("b", "/", "/data"), disk("c", "/scratch")]
    places = {
        "/data/db": {"disks": ["a", "b"], "on_root": False},
        "/scratch": {"disks": ["c"], "on_root": False},
    }
    erased = erasure.at_risk(make_host("w1"), disks)

    assert erasure.paths_erased(erased, places) == ["/data/db"]
    assert erasure.lost_mounts(disks, erased, [disk("a", "/"), disk("c")]) == ["/scratch"]
    assert erasure.lost_mounts(disks, erased, disks) == []


@pytest.mark.parametrize("setting", ["local_disks", "ceph_disks"])
def test_a_data_disk_is_never_the_target(setting):
    host = make_host("w1", reimage_disk="S-c", **{setting: ["/dev/disk/by-id/nvme-c"]})
    assert setting in erasure.misnamed_disk(host, {"disks": [disk("a", "/"), disk("c")]}).found


def test_only_the_sites_own_network_is_carried_over():
    config = netplan(planned(facts()).network)
    assert {name: nic["match"]["macaddress"] for name, nic in config["ethernets"].items()} == {
        "eno1": MACS[0],
        "eno2": MACS[1],
    }
    assert config["bonds"]["bond0"]["parameters"] == {
        "mode": "802.3ad", "mii-monitor-interval": "100", "transmit-hash-policy": "layer3+4", "lacp-rate": "fast",
    }  # fmt: skip
    assert config["vlans"]["site"] == {
        "id": 7, "link": "bond0", "mtu": 9000, "dhcp4": False, "dhcp6": False, "addresses": ["192.0.2.11/24"],
        "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}],
        "nameservers": {"addresses": ["192.0.2.53"], "search": ["dc.example"]},
    }  # fmt: skip


@pytest.mark.parametrize(
    ("known", "settings", "said"),
    [
        ({}, {"reimage_disk": "/dev/sda"}, "another disk after the next boot"),
        ({}, {"reimage_disk": "nvme0n1"}, "another disk after the next boot"),
        ({}, {"reimage_disk": "S*"}, "names 0 disks"),
        ({}, {"reimage_disk": "S2"}, "/data set lies on both"),
        ({}, {"reimage_raid1_disk": "S2"}, "/data set lies on both"),
        ({}, {"reimage_raid1_disk": "sdd"}, "reimage_raid1_disk is sdd, which may be another disk"),
        ({}, {"reimage_raid1_disk": "S9"}, "reimage_raid1_disk is S9, which names 0 disks"),
        ({}, {"reimage_raid1_disk": "S1"}, "a mirror needs two disks"),
        ({}, {"reimage_raid1_disk": "S1", "reimage_disk": "ata-S1"}, "the same disk"),
        ({}, {"reimage_raid1_disk": "S4", "local_disks": ["S4"]}, "a data disk in local_disks"),
        (
            {"disks": [*devices(), SMALL]},
            {"reimage_raid1_disk": "S6"},
            "Set reimage_raid1_disk to one of 10 GB",
        ),
        ({"firmware": "bios"}, {"reimage_disk": "S4"}, "booting the old OS"),
        ({"disks": []}, {}, "on no disk"),
        ({"disks": MIRRORED}, {}, "/ lies on both"),
        ({"disks": MULTIPATH}, {}, "several paths"),
        ({"disks": [*devices(), ENCRYPTED]}, {}, "is encrypted"),
        ({"disks": [block("vda", "disk", at="/")]}, {}, "no serial"),
        ({"more_links": [link("br0", "bridge", ["10.1.0.2/24"])]}, {}, "bridge interface br0"),
        ({"more_links": [link("ib0", "ipoib", ["10.1.0.2/24"])]}, {}, "ipoib interface ib0"),
        ({"more_links": [link("a;b", "vlan", data={"id": 8}, link="bond0")]}, {}, "interface name"),
        ({"more_routes": [route("default", table="5")]}, {}, "policy routing"),
        ({"more_routes": [route("default", protocol="bgp")]}, {}, "default route from bgp"),
        ({"authorized_keys": []}, {}, "No authorized key"),
        ({"user": "DOMAIN\\ops"}, {}, "local user"),
        ({"sudo_asks_password": True}, {}, "Pass -K"),
        ({}, {"offered": ["SHA256:another"]}, "None of the keys"),
        ({}, {"reimage_authorized_keys": ["~/.ssh/id.pub"]}, "no public key"),
        ({}, {"reimage_network": {**WRITTEN, "bond_mode": ""}}, "needs a bond_mode"),
        ({}, {"reimage_network": {**WRITTEN, "gateway": "10.0.0.1"}}, "not in the subnet"),
    ],
)
def test_what_cannot_be_carried_over_is_refused(known, settings, said):
    (problem,) = planned(facts(**known), **settings)
    assert said in problem.detail
    assert problem.hosts == ("w1",)


def test_a_dead_host_is_installed_from_settings_or_told_which_to_set():
    told = " ".join(map(str, planned(None)))
    assert all(name in told for name in ("reimage_disk", "reimage_network", "reimage_authorized_keys", "-u"))
    host = make_host("w1", reimage_disk="S1", reimage_network=WRITTEN, reimage_authorized_keys=[KEY])
    installation = plan_installation(dataclasses.replace(host, connection=Connection("w1", user="ops")), None)
    assert (installation.hostname, installation.login["user"], installation.erasure.disk_id) == (
        "w1",
        "ops",
        "S1",
    )
    assert netplan(installation.network)["vlans"]["bond0.7"]["addresses"] == ["192.0.2.11/24"]


def test_an_ubuntu_installer_that_would_not_read_the_answers_is_refused():
    paths = ["/casper/vmlinuz", "/casper/initrd", "/boot/grub/grub.cfg"]
    info = 'Ubuntu-Server {} LTS "Jammy Jellyfish" - Release amd64 (20230217.1)'
    assert recognise(info.format("22.04.2"), paths).os_version == "22.04"
    for version in ("22.04", "22.04.1"):
        with pytest.raises(ValueError, match=r"older than Ubuntu 22\.04\.2"):
            recognise(info.format(version), paths)


def test_the_last_sudo_rule_counts():
    asks, does_not = "    (ALL : ALL) ALL\n", "    (ALL) NOPASSWD: ALL\n"
    assert not asks_password(asks + does_not)
    assert asks_password(does_not + asks)


@pytest.mark.parametrize(
    ("mirror", "stated", "chosen"),
    [
        ("https://u:p@m.example/debian/", "", "https://u:p@m.example/debian-security"),
        ("http://m.example", "", "http://m.example/debian-security"),
        ("http://m.example/debian", "http://s.example/updates/", "http://s.example/updates"),
        ("http://m.example/debian", "none", ""),
        ("", "", ""),
    ],
)
def test_a_mirror_comes_with_one_for_security_updates(mirror, stated, chosen):
    installation = planned(facts(), reimage_mirror_url=mirror, reimage_security_mirror_url=stated)
    assert installation.security_mirror == chosen
