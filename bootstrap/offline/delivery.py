"""Copies the bundle to the control planes over SSH, and makes the hosts download from those copies."""

import base64
import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from bootstrap.errors import Failed, Problem, Refused, grouped, name_hosts
from bootstrap.host.bundle import bundle_copy, bundle_service, bundle_setup
from bootstrap.host.bundle.bundle_service import Index
from bootstrap.model import Host
from bootstrap.offline.check import checked_bundle
from bootstrap.offline.plan import deliveries, manifest
from bootstrap.offline.plan.deliveries import BundleWork, Delivery
from bootstrap.offline.stored_bundle import StoredBundle
from bootstrap.run import Run
from bootstrap.state import parked, support
from bootstrap.state.survey import Survey

MAY_LACK_IMAGES = (
    "Its new pods may be unable to pull their images until `cluster` has delivered the bundle there."
)
_BYTES_PER_CALL = 1 << 20
_CALL_SECONDS = 600
# A control plane reads its whole copy to find damage.
_READ_COPY_SECONDS = 3600


def plan_delivery(survey: Survey, chosen: Collection[str]) -> BundleWork:
    """Checks the bundle, and returns what the `chosen` hosts and the control planes need. May raise `Refused`."""
    if bundle := checked_bundle(survey.inventory, survey):
        due = _due(survey, chosen, bundle)
    else:
        due = deliveries.without_bundle(survey, chosen)
    return BundleWork(bundle, {each.host.name: each for each in due})


def for_every_node(survey: Survey, work: BundleWork) -> BundleWork:
    """Adds the deliveries to the other nodes that use the bundle, even those outside --limit or in a repair.

    A run that starts new pods on every node needs this, since a node finds an image only if its own index lists it.
    Parked nodes are left out, because they get the bundle when they wake.
    """
    if not work.bundle:
        return work
    users = {
        host.name
        for host in survey.answered
        if survey.node(host) and bundle_setup.RECEIPT in survey.probe(host)["receipts"]
    }
    due = _due(survey, (users - parked.hosts(survey)) | work.hosts.keys(), work.bundle)
    return BundleWork(work.bundle, {each.host.name: each for each in due})


def unreached(survey: Survey) -> list[str]:
    """Names the nodes in service that do not answer on SSH."""
    return [name for name in survey.observation.absent if is_in_service(survey, name)]


def unreached_warnings(survey: Survey) -> list[str]:
    names = unreached(survey)
    found = "A node that does not answer on SSH does not get the offline bundle."
    return [f"{name_hosts(names)}: {found} {MAY_LACK_IMAGES}"] if names else []


def is_in_service(survey: Survey, host_name: str) -> bool:
    node = survey.node(survey.inventory.hosts[host_name])
    return bool(node and node["ready"] and not node["cordoned"])


def _due(survey: Survey, chosen: Collection[str], bundle: StoredBundle) -> list[Delivery]:
    program = Path(bundle_service.__file__).read_text()
    bundle_digest = manifest.digest(manifest.index_for_hosts(bundle.manifest))
    return deliveries.with_bundle(survey, chosen, bundle_digest, program)


def batches(bundle: StoredBundle, sizes: Mapping[str, int]) -> Iterator[list[tuple[str, int, str, bool]]]:
    """Cuts the files into pieces for `bundle_copy.receive`. `sizes` maps each file's digest to its size."""
    batch, room = [], _BYTES_PER_CALL
    for digest, size in sizes.items():
        with bundle.locate_digest(digest).open("rb") as file:
            is_last = False
            while not is_last:
                offset, data = file.tell(), file.read(room)
                is_last = file.tell() >= size or not data
                batch.append((digest, offset, base64.b64encode(data).decode(), is_last))
                room -= len(data)
                if not room:
                    yield batch
                    batch, room = [], _BYTES_PER_CALL
    if batch:
        yield batch


def _lacking(run: Run, host: Host, index: Index) -> dict[str, int]:
    """Maps the digest of each file that the control plane lacks to its size. Raises `Refused` if those do not fit."""
    with contextlib.closing(run.fleet.connect(host)) as session:
        digests = session.call(_READ_COPY_SECONDS, bundle_copy.lacking, list(index["sizes"]))
        free_mb = session.call(60, bundle_copy.free_bytes) >> 20
    sizes = {digest: index["sizes"][digest] for digest in digests}
    # The copy must leave room for etcd and the images, which are usually on the same file system.
    if sizes and free_mb < (needed_mb := (sum(sizes.values()) >> 20) + support.LEAST_FREE_MB):
        found = (
            f"{bundle_service.FOLDER} has {free_mb} MB free, and its copy of the bundle needs {needed_mb} MB."
        )
        raise Refused(Problem(found, "Free some space, or mount a disk there.", (host.name,)))
    return sizes


def _copy(run: Run, host: Host, bundle: StoredBundle, sizes: Mapping[str, int]) -> None:
    total_mb = max(1, sum(sizes.values()) >> 20)
    with contextlib.closing(run.fleet.connect(host)) as session:
        session.call(60, bundle_setup.begin_copy)
        for number, batch in enumerate(batches(bundle, sizes)):
            run.check_running()
            if number % 256 == 0:
                run.progress.step(host.name, "receiving the bundle", f"{number} of {total_mb} MB")
            session.call(_CALL_SECONDS, bundle_copy.receive, batch)
    run.progress.idle(host.name)


def _copy_to_control_planes(run: Run, hosts: Sequence[Host], bundle: StoredBundle, index: Index) -> None:
    run.phase("Copying the bundle to the control planes")
    found = run.fleet.each(hosts, lambda host: _lacking(run, host, index))
    lacking = {host.name: sizes for host, sizes in zip(hosts, found, strict=True)}
    run.fleet.each(hosts, lambda host: _copy(run, host, bundle, lacking[host.name]))


def _switch(run: Run, delivery: Delivery, index: Index | None) -> Problem | None:
    try:
        if delivery.setup and index:
            run.fleet.call(
                delivery.host, _CALL_SECONDS, bundle_setup.switch_on, delivery.setup, index, delivery.stamp
            )
        else:
            run.fleet.call(delivery.host, _CALL_SECONDS, bundle_setup.switch_off)
    except Failed as error:
        return Problem(error.found, error.problems[0].next_step, (delivery.host.name,))
    run.journal.write(delivery.host.name, delivery.change)
    return None


def deliver(run: Run, work: BundleWork, most_lost: int = 0) -> list[Problem]:
    """Carries out the deliveries, and returns the problems of the workers that failed.

    Raises `Failed` if a control plane fails, or more than `most_lost` workers. No host starts to use a bundle before
    every reachable control plane has its files. Raises `Refused`, before any change, if a control plane lacks room.
    """
    if not work.hosts:
        return []
    index = manifest.index_for_hosts(work.bundle.manifest) if work.bundle else None
    control_planes = [each.host for each in work.hosts.values() if each.host.control_plane]
    if work.bundle and index and control_planes:
        _copy_to_control_planes(run, control_planes, work.bundle, index)
    run.phase("Pointing the hosts at the bundle" if work.bundle else "Taking the bundle off the hosts")
    hosts = [each.host for each in work.hosts.values()]
    problems = list(
        filter(None, run.fleet.each(hosts, lambda host: _switch(run, work.hosts[host.name], index)))
    )
    run.check_running()
    if len(problems) > most_lost or any(work.hosts[each.hosts[0]].host.control_plane for each in problems):
        raise Failed(*grouped(problems))
    return problems


@contextlib.contextmanager
def after_delivery(work: BundleWork) -> Iterator[None]:
    """Inside this context, a refusal becomes a failure if the delivery has changed hosts. A refusal says it has not."""
    try:
        yield
    except Refused as refusal:
        if not work.hosts:
            raise
        raise Failed(*refusal.problems, "Apart from the offline bundle, nothing was changed.") from None
