"""What a reimage would erase on each host, and everything that must hold before it does."""

import contextlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed, Problem, Refused, name_hosts
from bootstrap.host import disk_layout, node_belongings
from bootstrap.host.disk_layout import Disk
from bootstrap.host.install_facts import InstallFacts
from bootstrap.host.node_belongings import LocalVolume
from bootstrap.installer import erasure
from bootstrap.installer.erasure import Erasure
from bootstrap.installer.installation import Installation
from bootstrap.model import Host
from bootstrap.operations.bmc_guard import check_bmcs
from bootstrap.operations.install_media import InstallMedia, read_facts
from bootstrap.operations.run import Run
from bootstrap.plan.preflight import grouped
from bootstrap.plan.reimage_types import NodeReimage, Stage
from bootstrap.plan.survey import Survey


@dataclass
class Order:
    """How one host is reinstalled."""

    # None for a host that was dead from the start.
    facts: InstallFacts | None
    erased: list[Disk]
    # What an installer can find the disk by; empty if that is unknown.
    disk_id: str
    # For the image method.
    installation: Installation | None = None
    erased_volumes: list[LocalVolume] = field(default_factory=list)
    other_volumes: list[LocalVolume] = field(default_factory=list)

    @property
    def erases(self) -> list[str]:
        """For the plan."""
        if self.installation:
            lines = [erasure.describe(self.installation.erasure)]
        else:
            lines = [erasure.describe_for_site(self.erased, self.facts["disks"] if self.facts else [])]
        if self.erased_volumes:
            lines.append(f"Erases the local volumes {_names(self.erased_volumes)}.")
        if self.other_volumes:
            fate = "are kept" if self.installation else "last only if the site's installer spares them"
            lines.append(f"The local volumes {_names(self.other_volumes)} are on other disks, and {fate}.")
        return lines


def _names(volumes: Sequence[LocalVolume]) -> str:
    return name_hosts([f"{v['name']} ({', '.join(filter(None, [v['path'], v['claim']]))})" for v in volumes])


class Guards:
    def __init__(
        self, run: Run, survey: Survey, api: ControlPlanes, media: InstallMedia, erase_volumes: bool
    ) -> None:
        self._run, self._survey, self._api = run, survey, api
        self._media = media
        self._erase_volumes = erase_volumes
        self.orders: dict[str, Order] = {}

    def prepare(self, nodes: Mapping[str, NodeReimage], at_once: int) -> None:
        """Raises Refused, with every problem of every host. Changes nothing on them."""
        due = [node for node in nodes.values() if node.stage is not Stage.JOIN]
        self._run.phase("Checking the disks, the BMCs and the installers")
        found = self._run.fleet.each([node.host for node in due], lambda host: self._order(nodes[host.name]))
        problems = [problem for of_host in found for problem in of_host]
        problems += self.recheck([node for node in due if node.host.name in self.orders])
        if images := {name: order.installation for name, order in self.orders.items() if order.installation}:
            problems += self._media.preflight(images, at_once)
        problems += [problem for node in due if (problem := self._missing_program(node.host))]
        if problems:
            raise Refused(*grouped(problems))

    def recheck(self, nodes: Sequence[NodeReimage]) -> list[Problem]:
        """What can change while a rollout waits: volumes appear, and BMCs fail or swap addresses."""
        by_bmc = [node for node in nodes if node.host.settings["reimage_method"] != "command"]
        return self._volume_problems([node for node in nodes if not node.stage]) + check_bmcs(
            self._run,
            self._survey,
            [node.host for node in by_bmc],
            {node.host.name: node.host.settings["reimage_method"] for node in by_bmc},
            {node.host.name: node.earlier.get("product_uuid", "") for node in by_bmc if node.earlier},
        )

    def _order(self, node: NodeReimage) -> list[Problem]:
        host, facts = node.host, (node.earlier or {}).get("facts")
        # Once a reinstall has begun, what answers may be the installer.
        if not node.is_dead and not node.stage:
            try:
                with contextlib.closing(self._run.fleet.connect(host)) as session:
                    facts = read_facts(session)
            except Failed as error:
                return list(error.problems)
        if host.settings["reimage_method"] != "image":
            if misnamed := erasure.misnamed_disk(host, facts):
                return [misnamed]
            chosen = erasure.choose_disk(host, facts)
            disk_id = chosen.disk_id if isinstance(chosen, Erasure) else host.settings["reimage_disk"]
            self.orders[host.name] = Order(
                facts, erasure.at_risk(host, facts["disks"] if facts else []), disk_id
            )
            return []
        installation = self._media.installation(host, facts)
        if isinstance(installation, list):
            return installation
        disk, disk_id = installation.erasure.disk, installation.erasure.disk_id
        self.orders[host.name] = Order(facts, [disk] if disk else [], disk_id, installation)
        return []

    def _volume_problems(self, nodes: Sequence[NodeReimage]) -> list[Problem]:
        labels = {
            # A volume outlives its Node, and names it by this label.
            node.host.node_name: its["labels"]
            if (its := self._survey.node(node.host))
            else {"kubernetes.io/hostname": node.host.node_name}
            for node in nodes
        }
        volumes = self._api.call(node_belongings.local_volumes, labels) if nodes else {}
        dead = {node.host.name for node in nodes if node.is_dead}

        def check(host: Host) -> list[Problem]:
            order, its = self.orders[host.name], volumes[host.node_name]
            paths = [volume["path"] for volume in its]
            places: Mapping[str, disk_layout.Place | None] = dict.fromkeys(paths)
            try:
                if paths and host.name not in dead:
                    places = self._run.fleet.call(host, 60, disk_layout.places, paths)
            except Failed as error:
                return list(error.problems)
            erased = erasure.paths_erased(order.erased, places)
            order.erased_volumes = [volume for volume in its if volume["path"] in erased]
            order.other_volumes = [volume for volume in its if volume["path"] not in erased]
            if not order.erased_volumes or self._erase_volumes:
                return []
            found = f"The local volumes {_names(order.erased_volumes)} would be erased with its disk."
            return [Problem(found, "Move their data, or pass --erase-local-volumes.", (host.name,))]

        return [
            problem for found in self._run.fleet.each([n.host for n in nodes], check) for problem in found
        ]

    def _missing_program(self, host: Host) -> Problem | None:
        if host.settings["reimage_method"] != "command":
            return None
        program = host.settings["reimage_command"][0]
        if shutil.which(self._run.inventory.folder.absolute() / program if "/" in program else program):
            return None
        step = "Write a list: a program on PATH or relative to the inventory, then each argument."
        return Problem(f"reimage_command starts with {program!r}, which cannot be run.", step, (host.name,))
