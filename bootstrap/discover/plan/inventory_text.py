"""Composes the text that a run adds to the end of inventory.ini. An INI inventory may repeat a section."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from bootstrap.discover.plan import choices, peers
from bootstrap.discover.plan.ini import Template, Value, comment, group_line, host_line
from bootstrap.discover.plan.matching import Found

_INTRODUCTION = """\
# An Ansible inventory that `bootstrap discover` wrote. Edit it freely: a later run only adds to its end.
#
# 1. Fill in the commented settings under [all:vars]. The values in those comments are only examples.
# 2. Check each host's line. `bootstrap install` erases the disk in reimage_disk.
# 3. Run `bootstrap inventory` on this file, and then `bootstrap install`.

# Keep comments on lines of their own here: a value runs to the end of its line.
[all:vars]"""
_NETWORK = {
    "macs": Template("{{ network_nics.split(',') | map('trim') | map('extract', nic_macs) | list }}"),
    "address": Template("{{ ansible_host }}/{{ network_prefix }}"),
    "gateway": Template("{{ network_gateway }}"),
    "nameservers": Template("{{ network_nameservers }}"),
}
# The site's settings. Each part has a comment, and maps the settings that a person must fill in to examples.
_SITE = (
    (
        "The login that the installer creates, and the public keys that may use it.",
        {"ansible_user": "admin", "reimage_authorized_keys": '["ssh-ed25519 AAAA... you@example.test"]'},
    ),
    (
        "An Ubuntu live server or Debian netinst ISO, as a path or a URL, and its SHA-256.",
        {"reimage_image": "ubuntu-24.04-live-server-amd64.iso", "reimage_image_sha256": ""},
    ),
    (
        "This machine's address on the BMCs' network. The BMCs fetch the installer from it.",
        {"reimage_serve_address": "192.0.2.5"},
    ),
    (
        "The hosts' network. A pool or a host may have its own values.",
        {
            "network_prefix": "24",
            "network_gateway": "192.0.2.1",
            "network_nameservers": "192.0.2.2,192.0.2.3",
        },
    ),
)


@dataclass
class NewHost:
    found: Found
    values: dict[str, Value]
    disk: choices.BootDisk
    groups: list[str] = field(default_factory=list)


def site_section(values: Mapping[str, Value], cluster_settings: str) -> Iterator[str]:
    yield _INTRODUCTION
    yield "# The BMCs' login."
    yield from (group_line(name, value) for name, value in values.items() if name.startswith("bmc_"))
    yield "\nreimage_method=image"
    for explanation, examples in _SITE:
        yield comment(explanation)
        for name, example in examples.items():
            yield group_line(name, values[name]) if name in values else f"#{name}={example}"
    yield "# network_nics names one NIC in the host's nic_macs. For a bond, name several and add a bond_mode here."
    yield group_line("reimage_network", _NETWORK)
    yield "\n" + cluster_settings.rstrip("\n")
    yield "\n# One control plane, or three to survive the loss of one. Move their lines here from the pools."
    yield "[control_plane]"


def host_sections(
    hosts: Sequence[NewHost], new_pools: Mapping[str, peers.Shape], is_first: bool
) -> Iterator[str]:
    """`is_first` says that the text follows `site_section`, which ends in the header of the control planes."""
    members = defaultdict(list)
    for host in hosts:
        for group in host.groups:
            members[group].append(host)
    for group in sorted(members, key=lambda name: (name != "control_plane", name == "unassigned", name)):
        if group == "unassigned":
            yield "\n# The spreadsheet gives these servers another role. bootstrap never touches them here."
            yield "[unassigned]"
        elif not (is_first and group == "control_plane"):
            yield f"\n[{group}]"
        for host in members[group]:
            if group == host.groups[0]:
                yield from map(comment, _description(host))
                yield host_line(host.found.name, host.values)
                if host.disk.twin:
                    yield "# For a mirrored root, add this to the line above:"
                    yield "#" + host_line("", {"reimage_raid1_disk": host.disk.twin})
                yield ""
            else:
                yield host.found.name
        if group in new_pools:
            yield from _pool_settings(group, new_pools[group], members[group])
    if new_pools:
        yield "\n[workers:children]"
        yield from sorted(new_pools)


def _pool_settings(pool: str, shape: peers.Shape, hosts: Sequence[NewHost]) -> Iterator[str]:
    yield f"[{pool}:vars]"
    if "nvidia" in shape.gpu_model.lower():
        yield group_line("gpu_count", str(shape.gpu_count))
    undecided = [host for host in hosts if "network_nics" not in host.values]
    if names := Counter(name for host in undecided for name in choices.named_nics(host.found.server)):
        yield comment(f"The NIC for the hosts whose line names none. One of: {', '.join(names)}")
        yield "#network_nics="


def _description(host: NewHost) -> Iterator[str]:
    server = host.found.server
    traits = peers.traits(server)
    yield (
        f"{server['manufacturer']} {server['model']}, serial {' and '.join(server['serials']) or 'unknown'}, "
        f"UUID {server['uuid'] or 'unknown'}"
    ).strip()
    shown = ("BIOS version", "BMC version", "Memory", "GPUs")
    yield "  " + ". ".join(f"{name}: {traits.get(name, 'unknown')}" for name in shown)
    for name, nic in choices.named_nics(server).items():
        yield f"  NIC {name}: {nic['mac']} {nic['description']}".rstrip() + (
            ", link up" if nic["has_link"] else ""
        )
    notes = {"member": ", in a RAID volume", "unconfigured": ", on a RAID controller but in no volume"}
    for disk in sorted(
        server["disks"], key=lambda disk: (disk["bytes"], choices.natural_order(disk["name"]))
    ):
        note = notes.get(disk["kind"], "") + (", faulty" if disk["is_faulty"] else "")
        yield f"  Disk {disk['id'] or 'without an id'}: {peers.size(disk)} {disk['model']} ({disk['name']}){note}"
    if host.disk.doubt:
        yield f"No boot disk is proposed, since {host.disk.doubt}. Add reimage_disk to the next line."
