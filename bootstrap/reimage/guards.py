"""Works out what a reimage would erase on each host, and runs the checks that must pass first."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed, Problem, Refused, grouped
from bootstrap.host import download
from bootstrap.host.api.local_volumes import LocalVolume
from bootstrap.host.os import disk_layout
from bootstrap.host.os.disk_layout import Disk
from bootstrap.host.os.install_facts import InstallFacts
from bootstrap.maintenance import stored_data
from bootstrap.maintenance.bmc_guard import check_bmcs
from bootstrap.model import Host
from bootstrap.os_install.installer import erasure
from bootstrap.os_install.installer.erasure import Erasure
from bootstrap.os_install.installer.installation import Installation
from bootstrap.os_install.media.install_media import InstallMedia, read_facts
from bootstrap.os_install.site_installer import missing_program
from bootstrap.reimage.plan.reimage_types import NodeReimage
from bootstrap.run import Run
from bootstrap.state.requests import probe_request
from bootstrap.state.rollout_record import Stage
from bootstrap.state.survey import Survey


@dataclass
class InstallSpec:
    """How one host is reinstalled."""

    # The old OS's disks, network and login. None if the host is dead and no earlier run recorded them.
    facts: InstallFacts | None
    erased: list[Disk]
    # The serial, WWN or by-id name by which an installer finds the disk. Empty if unknown.
    disk_id: str
    # Set only for reimage_method=image.
    installation: Installation | None = None
    erased_volumes: list[LocalVolume] = field(default_factory=list)
    other_volumes: list[LocalVolume] = field(default_factory=list)

    @property
    def erases(self) -> list[str]:
        """The lines of the plan that tell the operator what is erased and what is kept."""
        if self.installation:
            lines = [erasure.describe(self.installation.erasure)]
        else:
            lines = [erasure.describe_for_site(self.erased, self.facts["disks"] if self.facts else [])]
        if self.erased_volumes:
            lines.append(f"Erases the local volumes {stored_data.names(self.erased_volumes)}.")
        if self.other_volumes:
            fate = "are kept" if self.installation else "last only if the site's installer spares them"
            lines.append(
                f"The local volumes {stored_data.names(self.other_volumes)} are on other disks, and {fate}."
            )
        return lines


class Guards:
    def __init__(
        self, run: Run, survey: Survey, api: ControlPlanes, media: InstallMedia, erase_volumes: bool
    ) -> None:
        self._run, self._survey, self._api = run, survey, api
        self._media = media
        self._erase_volumes = erase_volumes
        self.specs: dict[str, InstallSpec] = {}
        # Maps each host name to the names of the volumes that the plan showed as erased.
        self._shown: dict[str, set[str]] = {}

    def prepare(self, nodes: Mapping[str, NodeReimage], at_once: int) -> None:
        """Fills `specs`, or raises `Refused` with every problem of every host. Changes nothing on the hosts."""
        due = [node for node in nodes.values() if node.stage is not Stage.JOIN]
        self._run.phase("Checking the disks, the BMCs and the installers")
        found = self._run.fleet.each(
            [node.host for node in due], lambda host: self._make_spec(nodes[host.name])
        )
        problems = [problem for host_problems in found for problem in host_problems]
        problems += self.recheck([node for node in due if node.host.name in self.specs])
        if images := {name: spec.installation for name, spec in self.specs.items() if spec.installation}:
            media_problems = self._media.preflight(images, at_once)
            alive = [
                node.host for node in due if node.host.name in images and not (node.is_dead or node.stage)
            ]
            problems += media_problems or filter(None, self._run.fleet.each(alive, self._security_updates))
        problems += [
            problem for node in due if (problem := missing_program(node.host, self._run.inventory.folder))
        ]
        if problems:
            raise Refused(*grouped(problems))

    def recheck(self, nodes: Sequence[NodeReimage]) -> list[Problem]:
        """Checks that no local volume would be erased without consent, and that each BMC is its host's.

        The BMC is not checked with reimage_method=command. This runs for the plan, and again after each host's drain.
        While a rollout waits, volumes can appear, and BMCs can fail or swap addresses.
        """
        by_bmc = [node for node in nodes if node.host.settings["reimage_method"] != "command"]
        return self._volume_problems([node for node in nodes if not node.stage]) + check_bmcs(
            self._run,
            self._survey,
            [node.host for node in by_bmc],
            {node.host.name: node.host.settings["reimage_method"] for node in by_bmc},
            {node.host.name: node.earlier.reimage.product_uuid for node in by_bmc if node.earlier},
        )

    def _make_spec(self, node: NodeReimage) -> list[Problem]:
        host, facts = node.host, node.earlier.reimage.facts if node.earlier else None
        # The host is asked for its facts only before its reinstall has begun. After that the installer may be what
        # answers on SSH, so the facts in the rollout record are used.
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
            self.specs[host.name] = InstallSpec(
                facts, erasure.at_risk(host, facts["disks"] if facts else []), disk_id
            )
            return []
        installation = self._media.installation(host, facts)
        if isinstance(installation, list):
            return installation
        chosen = installation.erasure
        self.specs[host.name] = InstallSpec(facts, chosen.disks, chosen.disk_id, installation)
        return []

    def _volume_problems(self, nodes: Sequence[NodeReimage]) -> list[Problem]:
        volumes = stored_data.on_hosts(self._survey, self._api, [node.host for node in nodes])
        dead = {node.host.name for node in nodes if node.is_dead}

        def check(host: Host) -> list[Problem]:
            spec, host_volumes = self.specs[host.name], volumes[host.name]
            paths = [volume["path"] for volume in host_volumes if volume["path"]]
            places: Mapping[str, disk_layout.Place | None] = dict.fromkeys(paths)
            try:
                if paths and host.name not in dead:
                    places = self._run.fleet.call(host, 60, disk_layout.places, paths)
            except Failed as error:
                return list(error.problems)
            # A volume without a path may be on any disk, because only its CSI driver knows where. It counts as
            # erased.
            erased = ["", *erasure.paths_erased(spec.erased, places)]
            spec.erased_volumes = [volume for volume in host_volumes if volume["path"] in erased]
            spec.other_volumes = [volume for volume in host_volumes if volume["path"] not in erased]
            return self._consent_problems(host, spec.erased_volumes)

        return [
            problem for found in self._run.fleet.each([n.host for n in nodes], check) for problem in found
        ]

    def _consent_problems(self, host: Host, erased: Sequence[LocalVolume]) -> list[Problem]:
        """Returns a problem if volumes would be erased without the operator's consent.

        --erase-local-volumes covers the volumes that the plan showed. It also covers Rook's volumes, because Rook
        moves Ceph monitors during the run.
        """
        step = "Move their data, or pass --erase-local-volumes."
        if self._erase_volumes:
            shown = self._shown.setdefault(host.name, {volume["name"] for volume in erased})
            erased = stored_data.not_shown(erased, shown)
            step = "They are newer than this run's plan. Move their data, or run this again."
        found = f"The local volumes {stored_data.names(erased)} would be erased with its disk."
        return [Problem(found, step, (host.name,))] if erased else []

    def _security_updates(self, host: Host) -> Problem | None:
        """Checks that the site's mirror of Debian's security updates is reachable, if the new OS will use one.

        The check runs on the old OS, which is on the network that the installer will use.
        """
        installation, medium = self.specs[host.name].installation, self._media.medium(host)
        if medium.os != "debian" or not (installation and installation.security_mirror):
            return None
        if host.settings["offline_bundle"]:
            return None
        url = f"{installation.security_mirror}/dists/{medium.codename}-security/InRelease"
        try:
            why = self._run.fleet.call(host, 60, download.unreachable, url, probe_request(host)["proxy"])
        except Failed as error:
            return error.problems[0]
        found = f"Its new OS would get no security updates: {download.without_login(url)} gives {why}."
        step = "Set reimage_security_mirror_url to a mirror of Debian's security archive, or to none."
        return Problem(found, step, (host.name,)) if why else None
