"""Converts and checks each host's settings. A value that many hosts share is processed only once."""

from collections.abc import Iterator, Mapping
from typing import Any

from bootstrap.inventory import kubespray, value_checks
from bootstrap.inventory.coerce import coerce, password, secrets_in
from bootstrap.inventory.findings import Invalid, Report
from bootstrap.inventory.settings import Setting
from bootstrap.inventory.variables import Scope, Variables


class OverDefaults(Mapping[str, Any]):
    """A host's settings, without a copy of the defaults. Such copies would take 6 kB for each host.

    Every key of `given` is a key of `defaults`. ChainMap would do the same, but is several times slower.
    """

    __slots__ = ("_defaults", "_given")

    def __init__(self, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        self._defaults, self._given = defaults, given

    def __getitem__(self, name: str) -> Any:
        return self._given[name] if name in self._given else self._defaults[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._defaults)

    def __len__(self) -> int:
        return len(self._defaults)


class HostSettings:
    def __init__(self, catalog: Mapping[str, Setting], variables: Variables, report: Report) -> None:
        self._catalog, self._variables, self._report = catalog, variables, report
        self._defaults = {name: setting.default for name, setting in catalog.items()}
        self._required = [name for name, setting in catalog.items() if setting.required]
        # Caches each converted value and its faults, by the setting's name and the id() of the raw value. Each entry
        # also holds the raw value, so that Python cannot free it and give its id() to another value.
        self._checked: dict[tuple[str, int], tuple[Any, Any, list[str]]] = {}
        self._mappings: dict[tuple[object, ...], Mapping[str, Any]] = {}
        # The settings that were invalid or missing on some host. That host gets the default instead.
        self.rejected: set[str] = set()

    def of(self, scope: Scope) -> Mapping[str, Any]:
        given = {}
        faulty = set()
        for setting in filter(None, map(self._catalog.get, scope.values)):
            # This name is a plain `str`. With Ansible's tagged one, the host's mapping would take thrice the memory.
            name = setting.name
            if name == "ntp_servers" and kubespray.has_unused_time_servers(scope.values):
                step = "To use those servers, remove ntp_enabled."
                self._report.warnings.add(
                    "ntp_servers is ignored, since Kubespray's ntp_enabled is false.", step
                )
                continue
            value, faults = self._read(scope, setting)
            for fault in faults:
                self._report.blockers.add(f"{name} {fault}", hosts=[scope.name])
                faulty.add(name)
            if not faults and value is not None:
                given[name] = value
        for name in self._required:
            if name not in given and name not in faulty:
                self._report.blockers.add(f"{name} is not set.", "Set it under [all:vars].", [scope.name])
                faulty.add(name)
        self.rejected |= faulty
        key = (*given, *map(id, given.values()))
        if key not in self._mappings:
            self._mappings[key] = OverDefaults(self._defaults, given)
        return self._mappings[key]

    def _read(self, scope: Scope, setting: Setting) -> tuple[Any, list[str]]:
        try:
            written = self._variables.value(scope, setting.name)
        except Invalid as error:
            return None, [str(error)]
        key = (setting.name, id(written))
        if key not in self._checked:
            self._checked[key] = (written, *self._check(setting, written))
        return self._checked[key][1:]

    def _check(self, setting: Setting, written: Any) -> tuple[Any, list[str]]:
        """Returns the converted value and its faults.

        The value is None for a blank setting, which keeps its default.
        """
        if written is None or (isinstance(written, str) and not written.strip() and setting.type != "list"):
            return None, []
        try:
            value = (
                password(written) if setting.secret and setting.type == "str" else coerce(setting, written)
            )
        except Invalid as error:
            return None, [str(error)]
        self._report.secrets.update(secrets_in(setting, value))
        faults = _faults(setting, value)
        return value, ["is not valid."] if faults and setting.secret else faults


def _faults(setting: Setting, value: Any) -> list[str]:
    if not setting.options:
        return value_checks.faults(setting.name, value) or value_checks.spec_faults(setting, value)
    return [
        f"has a key {key} that {'is not valid.' if setting.options[key].secret else fault}"
        for entry in (value if isinstance(value, list) else [value])
        for key, item in entry.items()
        for fault in _faults(setting.options[key], item)
    ]
