"""Taking a drained host out of the cluster, ahead of its reinstall."""

from collections.abc import Callable

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed
from bootstrap.host.api import node_edits
from bootstrap.host.kubernetes import etcd, teardown
from bootstrap.model import Host
from bootstrap.run import Run
from bootstrap.state.cluster_checks import is_member_of
from bootstrap.state.requests import data_folders
from bootstrap.state.survey import Survey


def leave(run: Run, survey: Survey, api: ControlPlanes, host: Host) -> list[str]:
    """Safe to repeat. Returns warnings: a broken OS is a reason to reinstall, so it cannot hold that up."""
    warnings = []

    def on_old_os(function: Callable[..., None], *arguments: object) -> None:
        try:
            run.fleet.call(host, 600, function, *arguments)
        except Failed as error:
            warnings.append(f"{host.name}: Its old OS did not leave cleanly. {error.found}")

    run.progress.step(host.name, "leave the cluster")
    probe = survey.probes.get(host.name)
    is_node = probe and (probe["membership"]["joined"] or probe["membership"]["unfinished"])
    if host.control_plane:
        api.drop(host)
        if is_node:
            on_old_os(teardown.step_down)
        for member in api.call(etcd.members):
            if is_member_of(survey, host, member):
                api.call(etcd.hand_over_leadership, member["id"])
                api.call(etcd.remove_member, member["id"])
    # Should the install fail, the old OS must not come back as a node. Data folders may be on kept disks, too.
    if is_node:
        on_old_os(teardown.reset, data_folders(host))
    if probe:
        on_old_os(teardown.flush)
    api.call(node_edits.delete, host.node_name)
    return warnings
