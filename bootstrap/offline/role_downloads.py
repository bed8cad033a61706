"""Works out what the roles would download on a host, from the roles' own task files and without the host.

Each role chooses its packages in tasks/packages.yml, and fetches archives with the module archive_download. This file
evaluates those tasks with Ansible's templating. Where a task would look at the host, every possible answer is tried.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, cast

import yaml

from bootstrap.content_paths import ROLES
from bootstrap.host.gpu import nvidia_stack
from bootstrap.host.gpu.gpu_hardware import Hardware
from bootstrap.host.packages.manager import PackageSet
from bootstrap.model import Host
from bootstrap.offline.plan.manifest import digest
from bootstrap.offline.plan.systems import System

# Stands for the running kernel if the inventory names none. Packages that have this in their name are dropped.
_UNKNOWN_KERNEL = "99-unknown"
_SHARED_ROLES = ("common", "nvidia_common")
_NVIDIA_PARTS: dict[str, Callable[..., Any]] = {
    "driver": nvidia_stack.driver,
    "fabric_manager": nvidia_stack.fabric_manager,
    "toolkit": nvidia_stack.toolkit,
    "dcgm": nvidia_stack.dcgm,
}
# Maps the variable that a task registers after looking at the host to each answer that leads to other packages.
_ANSWERS: dict[str, list[dict[str, Any]]] = {
    "containerd_present": [{}],
    "host_prepare_time_daemons": [{"files": []}],
    "os_packages_dkms": [{"stat": {"exists": True}}, {"stat": {"exists": False}}],
}


def may_have_gpus(host: Host) -> bool:
    return bool(host.settings["nvidia_driver_version"]) and not host.settings["gpus_ignored"]


def _gets_driver(host: Host) -> bool:
    return may_have_gpus(host) and not host.settings["gpu_operator_drivers"]


# Maps a role to whether the host may get the role's packages. Any host may get those of a role that is not listed.
_GETS_PACKAGES: dict[str, Callable[[Host], object]] = {
    "api_endpoint": lambda host: host.control_plane and host.settings["api_vip"],
    "nvidia_dcgm": lambda host: _gets_driver(host) and host.settings["nvidia_dcgm_version"],
    "nvidia_driver": _gets_driver,
    "nvidia_fabric_manager": _gets_driver,
    "nvidia_toolkit": _gets_driver,
}
# The same for archives.
_GETS_ARCHIVES: dict[str, Callable[[Host], object]] = {
    "containerd": lambda host: host.settings["containerd_source"] == "archive",
    "helm": lambda host: host.control_plane,
}


@cache
def _read(role: str, name: str) -> Any:
    from ansible.template import trust_as_template

    def trusted(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: trusted(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [trusted(inner) for inner in value]
        return trust_as_template(value) if isinstance(value, str) and "{{" in value else value

    path = ROLES / role / name
    return trusted(yaml.load(path.read_bytes(), Loader=yaml.CSafeLoader)) if path.exists() else {}


@cache
def _load_ansible_plugins() -> None:
    from ansible.plugins.loader import init_plugin_loader
    from ansible.utils.collection_loader import AnsibleCollectionConfig

    if not AnsibleCollectionConfig.collection_finder:
        init_plugin_loader()


def _plain(value: Any) -> Any:
    """Returns the value without Ansible's lazy and tagged types."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    return "".join(value) if isinstance(value, str) else value


def _evaluate(template: Any, variables: Mapping[str, Any]) -> Any:
    from ansible.template import Templar

    _load_ansible_plugins()
    return _plain(Templar(variables=dict(variables)).template(template))


def _role_variables(role: str) -> dict[str, Any]:
    return {
        name: value for each in (*_SHARED_ROLES, role) for name, value in _read(each, "vars/main.yml").items()
    }


def _variables(role: str, settings: Mapping[str, Any], system: System, kernel: str) -> dict[str, Any]:
    platform = {"os": system.os, "codename": system.codename, "arch": system.arch}
    return {
        **settings,
        **_role_variables(role),
        "bootstrap_platform": platform,
        "bootstrap_rdma_kernel": kernel,
    }


def _possible_hardware(rules: Mapping[str, Any]) -> Iterator[Hardware]:
    device_ids = [each["first_id"] for each in rules["generations"]] + [
        each["ids"][0] for each in rules["models"]
    ]
    for device_id, (switches, bridges), secure_boot in itertools.product(
        device_ids, ((0, 0), (1, 0), (0, 1)), (False, True)
    ):
        yield Hardware(
            gpus=[{"bus": "", "id": device_id}],
            nvswitches=switches,
            switch_bridges=bridges,
            secure_boot=secure_boot,
            dkms_key_enrolled=False,
            nouveau=False,
            has_headers=False,
            next_kernel="",
        )


def _nvidia_answers(arguments: Mapping[str, Any], system: System, kernel: str) -> list[dict[str, Any]]:
    """Returns each distinct result that the module nvidia_resolve can give on this system, whatever the GPUs are."""
    found = {}
    for hardware in _possible_hardware(arguments["rules"]):
        machine = nvidia_stack.System(system.os, system.version, system.arch, kernel, hardware)
        with contextlib.suppress(nvidia_stack.Impossible):
            resolved = _NVIDIA_PARTS[arguments["part"]](arguments["rules"], machine, arguments["settings"])
            found[digest(resolved)] = {"resolved": resolved}
    return list(found.values())


def _possible_sets(role: str, settings: Mapping[str, Any], system: System, kernel: str) -> list[Any]:
    outcomes = [_variables(role, settings, system, kernel)]
    for task in _read(role, "tasks/packages.yml"):
        if facts := task.get("ansible.builtin.set_fact"):
            outcomes = [variables | _evaluate(facts, variables) for variables in outcomes]
            continue
        if arguments := task.get("nvidia_resolve"):
            answers = _nvidia_answers(_evaluate(arguments, outcomes[0]), system, kernel)
        else:
            answers = _ANSWERS[task["register"]]
        outcomes = [variables | {task["register"]: answer} for variables in outcomes for answer in answers]
    return [variables[f"{role}_package_set"] for variables in outcomes]


def _archive_tasks(tasks: list[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    for task in tasks:
        if arguments := task.get("archive_download"):
            yield {key: arguments[key] for key in ("url", "sha256")}
        for section in ("block", "rescue", "always"):
            yield from _archive_tasks(task.get(section, []))


@cache
def _roles_with_archives() -> dict[str, list[Mapping[str, Any]]]:
    found: dict[str, list[Mapping[str, Any]]] = {}
    for path in sorted(ROLES.glob("*/tasks/*.yml")):
        if b"archive_download" in path.read_bytes():
            role = path.parents[1].name
            found.setdefault(role, []).extend(_archive_tasks(_read(role, f"tasks/{path.name}")))
    return found


@cache
def _roles_with_packages() -> list[str]:
    return [path.parents[1].name for path in sorted(ROLES.glob("*/tasks/packages.yml"))]


def _pause_image_template() -> Any:
    return _read("containerd", "vars/main.yml")["_containerd_pause_image"]


@cache
def inputs() -> frozenset[str]:
    """Returns every word that the evaluated templates use. Only a setting named here can change their results."""
    from bootstrap.inventory.templates import reads

    templates = [(role, _read(role, "tasks/packages.yml")) for role in _roles_with_packages()]
    templates += [*_roles_with_archives().items(), ("containerd", _pause_image_template())]
    return frozenset().union(
        *(reads("", {**_role_variables(role), "": each}).words for role, each in templates)
    )


def kind_of(host: Host) -> str:
    """Returns a text that is equal for hosts that get the same downloads from the roles."""
    conditions = [bool(gets(host)) for gets in (*_GETS_PACKAGES.values(), *_GETS_ARCHIVES.values())]
    names = sorted(inputs().intersection(host.settings) | {"bundle_kernels"})
    return repr([conditions, [host.settings[name] for name in names]])


def package_sets(host: Host, system: System) -> dict[str, list[PackageSet]]:
    """Maps each role to all the package sets that it may install on the host, one for each kind of hardware."""
    settings = host.settings
    kernels = [*settings["bundle_kernels"], *filter(None, [settings["os_kernel"]])] or [_UNKNOWN_KERNEL]
    found = {}
    for role in _roles_with_packages():
        if role in _GETS_PACKAGES and not _GETS_PACKAGES[role](host):
            continue
        distinct = {}
        for package_set in (
            each for kernel in kernels for each in _possible_sets(role, settings, system, kernel)
        ):
            packages = {name: v for name, v in package_set["packages"].items() if _UNKNOWN_KERNEL not in name}
            cleaned = {**package_set, "packages": packages}
            cleaned.pop("hint", None)
            distinct[digest(cleaned)] = cast(PackageSet, cleaned)
        if any(each["packages"] for each in distinct.values()):
            found[role] = list(distinct.values())
    return found


def archives(host: Host, system: System) -> dict[str, str]:
    """Maps the URL of each archive that the host may download to its SHA-256, or to "" if the roles know none."""
    evaluated = [
        _evaluate(task, _variables(role, host.settings, system, _UNKNOWN_KERNEL))
        for role, tasks in _roles_with_archives().items()
        if role not in _GETS_ARCHIVES or _GETS_ARCHIVES[role](host)
        for task in tasks
    ]
    return {each["url"]: each["sha256"].lower() for each in evaluated}


def pause_image(host: Host, system: System) -> str:
    return str(
        _evaluate(_pause_image_template(), _variables("containerd", host.settings, system, _UNKNOWN_KERNEL))
    )
