"""The taint that steers pods away from nodes that await an upgrade, and the cleanup after a killed run."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.host.api import node_edits
from bootstrap.host.api.cluster_view import Node
from bootstrap.maintenance.store import ClusterStore
from bootstrap.run import Run
from bootstrap.state.rollout_record import UPGRADE, Record
from bootstrap.state.survey import Survey

TAINT = "bootstrap/upgrade-pending:PreferNoSchedule"
_TAINTS_PER_CALL = 50


def tainted(nodes: Mapping[str, Node]) -> set[str]:
    return {name for name, node in nodes.items() if TAINT in node["taints"]}


def set_taint(api: ControlPlanes, node_names: Collection[str], is_wanted: bool) -> None:
    edit: node_edits.NodeEdit = {"add_taints": [TAINT]} if is_wanted else {"remove_taints": [TAINT]}
    names = sorted(node_names)
    for start in range(0, len(names), _TAINTS_PER_CALL):
        api.call(node_edits.edit_each, names[start : start + _TAINTS_PER_CALL], edit)


def _unchanged(survey: Survey) -> dict[str, Record]:
    return {
        name: record
        for name, record in survey.rollout_records.items()
        if record.command == UPGRADE and not (record.state.touched or record.is_stuck)
    }


def marked(survey: Survey) -> set[str]:
    """Names the nodes that an upgrade has tainted or cordoned, and has not begun to change."""
    return tainted(survey.view["nodes"]) | _unchanged(survey).keys() if survey.view else set()


def release(run: Run, survey: Survey) -> None:
    """Puts the `marked` nodes back into service, as Ctrl-C would have. Raises `LockedOut` if the upgrade still runs."""
    assert survey.view
    with run.locked(survey), contextlib.closing(run.open_api(survey.serving)) as api:
        store = ClusterStore(api)
        for name, record in _unchanged(survey).items():
            run.check_running()
            # A repair needs no lock, and may have taken the node over since the survey.
            if store.claim(name, replace(record, holder=run.id), record.holder):
                continue
            if not record.foreign_cordon:
                api.call(node_edits.set_cordon, name, False)
            store.remove(name)
        set_taint(api, tainted(survey.view["nodes"]), False)
