"""Starts and stops the two daemons that replace the internet for lab hosts: gateway.py and the image registry."""

import json
import socket
import sys

from bootstrap.errors import Failed
from bootstrap.lab import network
from bootstrap.lab.artifacts import Artifacts, cache
from bootstrap.lab.layout import REGISTRY_PORT, Lab
from bootstrap.lab.processes import Process
from bootstrap.lab.system import tail, wait_until

NOBODY = 65534


def _gateway(lab: Lab) -> Process:
    return Process(lab.state / "gateway.pid")


def _registry(lab: Lab) -> Process:
    return Process(lab.state / "registry.pid")


def start(lab: Lab, artifacts: Artifacts) -> None:
    if not _gateway(lab).alive():
        config = {
            "namespace": str(lab.namespace),
            "address": lab.gateway,
            "upstreams": artifacts.debian_archives,
            "cache": str(cache.root() / "mirror"),
            "repositories": {
                name: str(root) for name, root in (artifacts.repositories | artifacts.downloads).items()
            },
        }
        if lab.mirrors_off.exists():
            # The gateway still answers DNS queries, as a site's own resolver would.
            config |= {"upstreams": {}, "repositories": {}}
        (lab.state / "gateway.json").write_text(json.dumps(config))
        _gateway(lab).spawn(sys.executable, "-m", "bootstrap.lab.gateway", lab.state / "gateway.json")
    if not (_registry(lab).alive() or lab.mirrors_off.exists()):
        _registry(lab).spawn(
            *("env", "-i", "PATH=/usr/bin:/bin", "nsenter", f"--net={lab.namespace}"),
            *(f"--root={artifacts.registry}", f"--wd={artifacts.registry}"),
            *(f"--setuid={NOBODY}", f"--setgid={NOBODY}"),
            *("/usr/bin/docker-registry", "serve", "/config.yml"),
        )


def wait(lab: Lab) -> None:
    _wait_for(lab, _gateway(lab), 80)
    if not lab.mirrors_off.exists():
        _wait_for(lab, _registry(lab), REGISTRY_PORT)


def _wait_for(lab: Lab, service: Process, port: int) -> None:
    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((lab.gateway, port)) == 0

    def started() -> bool:
        return wait_until(lambda: listens() or not service.alive(), 30) and listens()

    if not network.inside(lab.namespace, started):
        raise Failed(f"The lab's {service.record.stem} did not start:\n{tail(service.log.read_text())}")


def stop(lab: Lab) -> None:
    _gateway(lab).end()
    _registry(lab).end()
