"""Finds misspelt keys in kubeadm_patches and kubelet_config. kubeadm and the kubelet would only log them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from bootstrap.inventory.findings import Report, quote
from bootstrap.inventory.spelling import resembling, slip_of
from bootstrap.model import Host

# kubernetes_fields.yml lists every field up to this minor version. A later Kubernetes may have more fields.
_COMPLETE_UP_TO_MINOR = 34


@cache
def known_fields() -> Mapping[str, Sequence[str]]:
    return dict(yaml.load(Path(__file__).with_suffix(".yml").read_bytes(), Loader=yaml.CSafeLoader))


def check(hosts: Sequence[Host], report: Report) -> None:
    for host in hosts:
        version = host.settings["kubernetes_version"]
        list_is_complete = not version or int(version.split(".")[1]) <= _COMPLETE_UP_TO_MINOR
        documents = [("kubeadm_patches", *patch) for patch in host.settings["kubeadm_patches"].items()]
        documents.append(("kubelet_config", "KubeletConfiguration", host.settings["kubelet_config"]))
        for setting, kind, fields in documents:
            for path, key in _unknown(kind, fields):
                siblings = known_fields()[path]
                slip = slip_of(key, siblings)
                meant = slip or resembling(key, siblings)
                found = f"{setting} has the key {quote(key)}, which is not a known field of {path}."
                step = f"Did you mean {meant}?" if meant else "Check its spelling and its indentation."
                findings = report.blockers if slip or list_is_complete else report.warnings
                findings.add(found, step, [host.name])


def _unknown(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if path not in known_fields():
        return
    for entry in value if isinstance(value, list) else [value]:
        for key, item in entry.items() if isinstance(entry, dict) else ():
            if key in known_fields()[path]:
                yield from _unknown(f"{path}.{key}", item)
            # A key that starts with $, such as $patch, is a strategic merge directive and not a field.
            elif not key.startswith("$"):
                yield path, key
