"""Writes and extends the text of the lab's inventory. It uses only ordinary settings, which any site could use."""

import re
import shlex
import sys
from dataclasses import dataclass
from itertools import takewhile

from bootstrap.lab import equipment, identity, network, qemu, vm
from bootstrap.lab.artifacts.containerd import Release
from bootstrap.lab.artifacts.nvidia_packages import CUDA, TOOLKIT
from bootstrap.lab.artifacts.versions import ETCD_TAG, KUBERNETES, NVIDIA_DRIVERS
from bootstrap.lab.bmc import service as bmc_service
from bootstrap.lab.layout import KINDS, REGISTRY_PORT, USER, Host, Lab

_ETCD_PATCH = {"ClusterConfiguration": {"etcd": {"local": {"imageTag": ETCD_TAG}}}}
# The serial console, and the speed-ups for emulation that files/vm/etc/default/grub.d/lab.cfg explains.
_KERNEL_ARGUMENTS = [
    *("console=ttyS0", "mitigations=off", "init_on_alloc=0"),
    *("randomize_kstack_offset=off", "tsc=reliable", "norandmaps"),
]
# Maps a comment for the inventory to the settings that the comment explains.
Settings = dict[str, dict[str, object]]


@dataclass(frozen=True)
class Offer:
    """The key, checksums and versions of the downloads that the lab serves, which differ between builds of the lab."""

    kubernetes_key_fingerprint: str
    helm_sha256: str
    containerd: list[Release]


def _settings(lab: Lab, offer: Offer) -> Settings:
    newest, *others = offer.containerd
    older = "; ".join(f"{release.version} has the checksum {release.sha256}" for release in others)
    return {
        "SSH enters the lab's network namespace, and checks the lab's own known_hosts.": {
            "ansible_user": USER,
            "ansible_ssh_private_key_file": str(lab.key),
            "ansible_ssh_common_args": f"-F {shlex.quote(str(lab.ssh_config))}",
        },
        f"The lab serves Kubernetes {' and '.join(KUBERNETES)}.": {"kubernetes_version": KUBERNETES[0]},
        f"The lab serves Debian's builds of containerd as release archives. {older}.": {
            "containerd_version": newest.version,
            "containerd_source": "archive",
            "containerd_archive_repository": f"http://{lab.gateway}/containerd",
            "containerd_archive_sha256": newest.sha256,
        },
        "A free address on the hosts' subnet.": {"api_vip": lab.api_vip},
        "The lab's own installer reinstalls a host.": {
            "reimage_method": "command",
            "reimage_command": [
                *(sys.executable, "-m", "bootstrap", "lab", "wipe"),
                *("--dir", str(lab.directory), "{{ inventory_hostname }}"),
            ],
            "reimage_command_installs_host_key": True,
        },
        "The one pod network that needs no images.": {"cni": "bridge"},
        "The lab has no route out; its gateway serves packages and images.": {
            "kubernetes_apt_repository": f"http://{lab.gateway}/kubernetes",
            "kubernetes_apt_key_fingerprints": [offer.kubernetes_key_fingerprint],
            "registry_mirrors": [
                {"registry": registry, "url": f"http://{lab.gateway}:{REGISTRY_PORT}"}
                for registry in ("registry.k8s.io", "nvcr.io")
            ],
        },
        "The gateway has this BusyBox, and none of the other load checks' images.": {
            "load_probe_image": "registry.k8s.io/busybox:lab",
        },
        "The gateway also serves Helm, and one chart: a mock of NVIDIA's device plugin.": {
            "helm_repository": f"http://{lab.gateway}/helm",
            "helm_sha256": offer.helm_sha256,
            "addon_chart_mirror": f"http://{lab.gateway}/charts",
        },
        **(_vm_settings() if lab.has_vms else _container_settings()),
    }


def _vm_settings() -> Settings:
    tag_reason = "The image tag tells kubeadm which flags Debian's etcd accepts."
    if qemu.has_kvm():
        return {tag_reason: {"kubeadm_patches": _ETCD_PATCH}}
    leases = {"lease-duration": "90s", "renew-deadline": "80s", "retry-period": "10s"}
    long_leases = {
        "extraArgs": [{"name": f"leader-elect-{name}", "value": time} for name, time in leases.items()]
    }
    cluster = {
        **_ETCD_PATCH["ClusterConfiguration"],
        "controllerManager": long_leases,
        "scheduler": long_leases,
        "encryptionAlgorithm": "ECDSA-P256",
    }
    return {
        "Emulated hosts are many times slower than servers.": {"timeout_factor": 5},
        f"{tag_reason} With short leases or RSA keys, a slow control plane keeps restarting.": {
            "kubeadm_patches": {"ClusterConfiguration": cluster}
        },
    }


def _container_settings() -> Settings:
    return {
        "Containers boot in seconds, so these time limits can be short.": {
            "reboot_timeout": 90,
            "upgrade_gate_timeout": 30,
            "reimage_timeout": 120,
        },
        "The clock and the kernel-wide sysctls belong to the workstation.": {
            "time_sync": False,
            "host_sysctls": {},
        },
        "In a user namespace, containerd can neither lower an OOM score nor load an AppArmor profile.": {
            "containerd_cri_options": {"restrict_oom_score_adj": True, "disable_apparmor": True},
        },
        "The kubelet cannot tune the kernel here. A full disk on the workstation must not evict pods.": {
            "kubelet_config": {
                "featureGates": {"KubeletInUserNamespace": True},
                "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
                "imageGCHighThresholdPercent": 100,
            },
        },
        "The image tag tells kubeadm which flags Debian's etcd accepts. kube-proxy must leave conntrack alone.": {
            "kubeadm_patches": {
                **_ETCD_PATCH,
                "KubeProxyConfiguration": {
                    "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"}
                },
            },
        },
        "This check reads the kernel's build configuration, which a container does not have.": {
            "kubeadm_ignore_preflight_errors": ["SystemVerification"],
        },
    }


def _literal(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) and re.fullmatch(r"[\w./:-]+", value) else repr(value)


def without_hosts(lab: Lab, offer: Offer) -> str:
    lines = ["# Written by `bootstrap lab up`, which keeps your edits. `bootstrap lab down` deletes it.", ""]
    for kind in KINDS:
        lines += [f"[{kind.group}]", ""]
    lines.append("[all:vars]")
    for reason, settings in _settings(lab, offer).items():
        lines += [f"# {reason}", *(f"{name}={_literal(value)}" for name, value in settings.items()), ""]
    return "\n".join(lines)


def with_gpu_settings(text: str, lab: Lab, fingerprints: dict[str, str]) -> str:
    """Adds the GPU settings that the inventory text lacks, at the top of [all:vars]."""
    settings: dict[str, object] = {
        "nvidia_driver_version": NVIDIA_DRIVERS[0],
        "nvidia_apt_repository": f"http://{lab.gateway}/{CUDA}",
        "nvidia_apt_key_fingerprints": [fingerprints[CUDA]],
        "nvidia_toolkit_repository": f"http://{lab.gateway}/{TOOLKIT}",
        "nvidia_toolkit_key_fingerprints": [fingerprints[TOOLKIT]],
    }
    reason = f"The GPUs are simulated. The gateway serves mocks of the drivers {', '.join(NVIDIA_DRIVERS)}."
    return _with_settings(text, reason, settings)


def with_installer_settings(text: str, lab: Lab) -> str:
    """Adds the settings for blank hosts that the inventory text lacks, at the top of [all:vars]."""
    settings: dict[str, object] = {
        "reimage_serve_address": bmc_service.ADDRESS,
        "reimage_mirror_url": f"http://{lab.gateway}/debian",
        "reimage_authorized_keys": [(lab.state / f"{lab.key.name}.pub").read_text().strip()],
        "reimage_kernel_arguments": _KERNEL_ARGUMENTS,
    }
    if not qemu.has_kvm():
        settings["reimage_timeout"] = 7200
    reason = "For the blank hosts. Add reimage_image and reimage_image_sha256 for a Debian netinst ISO."
    return _with_settings(text, reason, settings)


def with_bmc_settings(text: str, lab: Lab) -> str:
    """Adds the BMC settings that the inventory text lacks: the shared ones in [all:vars], and bmc_system per host."""
    lines = text.splitlines()
    for host in lab.hosts():
        own = [number for number, line in enumerate(lines) if line.split()[:1] == [host.name]]
        if own and not any("bmc_system=" in lines[number] for number in own):
            entry, mark, comment = lines[own[0]].partition(" #")
            lines[own[0]] = f"{entry.rstrip()} bmc_system={identity.product_uuid(host)}{mark}{comment}"
    reason = "sushy-emulator serves the BMCs on this machine's loopback address."
    return _with_settings("\n".join(lines) + "\n", reason, bmc_service.settings(lab))


def _with_settings(text: str, reason: str, settings: dict[str, object]) -> str:
    """Adds those of the settings that [all:vars] lacks, at its top and under the reason as a comment."""
    lines = text.splitlines()
    if "[all:vars]" not in lines:
        lines += ["", "[all:vars]"]
    start = lines.index("[all:vars]") + 1
    present = {
        line.partition("=")[0].strip() for line in takewhile(lambda line: line[:1] != "[", lines[start:])
    }
    added = [f"{name}={_literal(value)}" for name, value in settings.items() if name not in present]
    if not added:
        return text
    lines[start:start] = [f"# {reason}", *added, ""]
    return "\n".join(lines) + "\n"


def _entry(host: Host) -> str:
    hardware = equipment.hardware(host)
    words = [host.name, f"ansible_host={host.address}"]
    if hardware.gpus:
        words.append(f"gpu_count={hardware.gpus}")
    if hardware.ports:
        names = ",".join(repr(port.interface) for port in hardware.ports)
        words.append(f'{hardware.fabric}_ports="[{names}]"')
    if host.is_blank:
        site = {
            "macs": [network.mac_of(host)],
            "address": f"{host.address}/{host.lab.subnet.prefixlen}",
            "gateway": host.lab.gateway,
            "nameservers": [host.lab.gateway],
        }
        words += [
            f"bmc_serial={identity.product_uuid(host)}",
            "reimage_method=image",
            f"reimage_disk={vm.drives(host)[0].serial}",
            f'reimage_network="{site}"',
        ]
    return " ".join(words)


def with_host(text: str, host: Host) -> str:
    """Adds the host at the end of its group, unless the inventory text has it. Nothing else changes."""
    lines = text.splitlines()
    if any(line.split()[:1] == [host.name] for line in lines):
        return text
    headers = [number for number, line in enumerate(lines) if line.lstrip().startswith("[")]
    header = f"[{host.kind.group}]"
    start = next((number for number in headers if lines[number].lstrip().startswith(header)), None)
    entry = _entry(host)
    if start is None:
        lines += ["", header, entry]
    else:
        end = next((number for number in headers if number > start), len(lines))
        while lines[end - 1].lstrip()[:1] in ("", "#", ";"):
            end -= 1
        lines.insert(end, entry)
    return "\n".join(lines) + "\n"
