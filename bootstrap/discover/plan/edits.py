"""Lists the edits that the inventory still needs before `install` and `cluster` can use it."""

from collections.abc import Iterator, Mapping

from bootstrap.discover.plan.choices import BootDisk
from bootstrap.discover.plan.known import KnownHost, KnownInventory
from bootstrap.discover.plan.logins import password_of
from bootstrap.errors import Problem

_INSTALLER = (
    "ansible_user",
    "reimage_authorized_keys",
    "reimage_image",
    "reimage_image_sha256",
    "reimage_serve_address",
)
_SITE_NETWORK = ("network_prefix", "network_gateway", "network_nameservers")
_HOST_NETWORK = {
    "ansible_host": "Add ansible_host, the address that the host is to have, to its line.",
    "nic_macs": """Add nic_macs='{"nic1": "MAC"}' to its line, since its BMC lists no NIC.""",
    "network_nics": "Set network_nics, for its pool or on its line, to the NIC that is cabled to the hosts' network.",
}


def needed_edits(
    inventory: KnownInventory, disks: Mapping[str, BootDisk], environment: Mapping[str, str]
) -> Iterator[Problem]:
    """Yields the edits for the whole site, without hosts, and then those for single hosts."""
    hosts = [host for host in inventory.hosts if host.is_control_plane or host.is_worker]
    control_planes = [host for host in hosts if host.is_control_plane]
    if not control_planes:
        yield Problem("Move the lines of one or three hosts under [control_plane].")
    if len(control_planes) != 1 and not any({"api_vip", "api_endpoint"} & host.defined for host in hosts):
        yield Problem("Set api_vip under [all:vars], unless there is only one control plane.")
    missing = {host.name: list(_missing_for_site(host)) for host in hosts}
    if names := dict.fromkeys(name for listed in missing.values() for name in listed):
        yield Problem(f"Set these under [all:vars]: {', '.join(names)}.")
    for host in hosts:
        if host.name in disks:
            yield from (
                Problem(edit, hosts=(host.name,)) for edit in _of_host(host, disks[host.name], environment)
            )


def _missing_for_site(host: KnownHost) -> Iterator[str]:
    needed = [*_INSTALLER, *(name for name in _SITE_NETWORK if name in host.network_words)]
    needed += ["nvidia_driver_version"] if "gpu_count" in host.defined else []
    return (name for name in needed if name not in host.defined)


def _of_host(host: KnownHost, disk: BootDisk, environment: Mapping[str, str]) -> Iterator[str]:
    yield from (edit for name, edit in _HOST_NETWORK.items() if name in host.network_words - host.defined)
    if "reimage_disk" not in host.defined:
        proposal = f"The proposal is {disk.id}." if disk.id else f"None is proposed, since {disk.doubt}."
        yield f"Add reimage_disk, the serial or WWN of the disk to erase, to its line. {proposal}"
    if not host.settings["bmc_serial"]:
        yield "Add bmc_serial to its line. It needs a serial or UUID that no other server's BMC reports."
    if not password_of(host.settings, environment):
        variable = host.settings["bmc_password_env"]
        is_ours = variable.startswith("BMC_PASSWORD")
        yield f"Export its BMC's password as {variable if is_ours else 'the variable in bmc_password_env'}."
