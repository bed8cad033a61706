"""`kubeconfig`: admin credentials, and a way to the API from behind a jump host."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from bootstrap.errors import Failed, Problem, Refused
from bootstrap.host import files, kube
from bootstrap.model import Host
from bootstrap.operations.run import Run
from bootstrap.plan import cluster_checks
from bootstrap.plan.requests import probe_request
from bootstrap.plan.survey import Survey


def _fetch(run: Run) -> tuple[Survey, Host, dict[str, Any]]:
    survey = Survey(run.inventory, run.fleet.observe(run.inventory.control_planes, probe_request))
    if problems := list(cluster_checks.one_cluster(survey)):
        raise Refused(*problems)
    if not survey.members:
        silent = [absence.problem for absence in survey.observation.absent.values()]
        raise Failed(*silent or [Problem("There is no cluster yet.", "Build it with `bootstrap cluster`.")])
    host = (survey.serving or survey.members)[0]
    return survey, host, yaml.safe_load(run.fleet.call(host, 60, kube.admin_kubeconfig))


def kubeconfig(run: Run) -> dict[str, Any]:
    return _fetch(run)[2]


@contextlib.contextmanager
def tunnelled_kubeconfig(run: Run) -> Iterator[tuple[dict[str, Any], Any]]:
    """A kubeconfig that works while the context is open, and the connection that carries it."""
    from bootstrap.adapters.tunnel import tunnel  # Paramiko is slow to import.

    survey, host, config = _fetch(run)
    with tunnel(run.fleet.ssh, host, survey.address(host), 6443) as (port, transport):
        # Every API server's certificate has this name, and none has the loopback address.
        config["clusters"][0]["cluster"] |= {
            "server": f"https://127.0.0.1:{port}",
            "tls-server-name": "kubernetes",
        }
        yield config, transport


def save(path: Path, text: str, config: dict[str, Any]) -> None:
    """Replaces only an earlier copy of such a file: ~/.kube/config may hold the keys to other clusters."""
    if path.exists() and path.stat().st_size:
        try:
            contexts = [context["name"] for context in yaml.safe_load(path.read_bytes())["contexts"]]
        except (KeyError, TypeError, yaml.YAMLError):
            contexts = []
        if contexts != [context["name"] for context in config["contexts"]]:
            raise Refused(f"{path} holds something other than this cluster's credentials. Name another file.")
    files.write(path, text)
