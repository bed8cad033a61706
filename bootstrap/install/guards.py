"""The checks that must pass before a silent server is booted into an installer. They change nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bootstrap.adapters.bmc import open_bmc
from bootstrap.errors import Failed, Problem, Refused, grouped
from bootstrap.install.plan import install_plan
from bootstrap.install.plan.install_plan import InstallOptions
from bootstrap.install.records import Record
from bootstrap.maintenance.bmc_guard import check_bmcs
from bootstrap.model import Host
from bootstrap.os_install.attempt import Order
from bootstrap.os_install.media.install_media import InstallMedia
from bootstrap.os_install.site_installer import missing_program
from bootstrap.run import Run
from bootstrap.state.requests import probe_request
from bootstrap.state.survey import Survey


class LeftAlone(Failed):
    """The host may be in use, so it is not booted into an installer."""


class Guards:
    def __init__(
        self,
        run: Run,
        survey: Survey,
        media: InstallMedia,
        options: InstallOptions,
        begun: Mapping[str, Record],
    ) -> None:
        """`begun` maps the name of each host whose install an earlier run began to that run's record."""
        self._run, self._survey, self._media = run, survey, media
        self._options, self._begun = options, begun
        self._in_use = install_plan.machines_in_use(survey)
        self.orders: dict[str, Order] = {}
        # The hosts whose BMC does not answer, cannot boot an installer, or is not proven to be theirs.
        self.set_aside: dict[str, Problem] = {}
        self.switched_on: set[str] = set()

    def prepare(self, hosts: Sequence[Host]) -> None:
        """Fills `orders`, `set_aside` and `switched_on`, or raises `Refused` with every problem of every host."""
        self._run.phase("Checking the BMCs and the installers")
        problems = [problem for found in self._run.fleet.each(hosts, self._check) for problem in found]
        if images := {name: order.installation for name, order in self.orders.items() if order.installation}:
            problems += self._media.preflight(images, 1)
        if problems:
            raise Refused(*grouped(problems))

    def recheck(self, host: Host) -> None:
        """Raises `Failed` if the host may no longer be installed. Hours can pass between the plan and a host's turn."""
        absence = self._run.fleet.observe([host], probe_request).absent.get(host.name)
        if not (absence and absence.is_silent):
            raise LeftAlone(
                Problem("It has begun to answer on SSH, so it is not installed.", "Run this again.")
            )
        if self._needs_power_cut(host) and not self._options.cut_power:
            raise LeftAlone(install_plan.powered_on(host))

    def _check(self, host: Host) -> list[Problem]:
        if problems := list(install_plan.setting_problems(self._survey, host, self._options)):
            return problems
        order = self._order(host)
        problems = order if isinstance(order, list) else []
        problems += filter(None, [missing_program(host, self._run.inventory.folder)])
        try:
            cuts_power = self._needs_power_cut(host)
        except Failed as error:
            self.set_aside[host.name] = error.problems[0]
            return problems
        if cuts_power and not self._options.cut_power:
            problems.append(install_plan.powered_on(host))
        if cuts_power or self._options.erase_disks:
            has_known_key = bool(self._run.fleet.ssh.known_keys(host))
            problems += filter(None, [install_plan.may_be_a_node(self._survey, host, has_known_key)])
        if isinstance(order, Order):
            self.orders[host.name] = order
        return problems

    def _order(self, host: Host) -> Order | list[Problem]:
        if host.settings["reimage_method"] != "image":
            return Order(host, None, host.settings["reimage_disk"])
        installation = self._media.installation(host, None)
        if isinstance(installation, list):
            return installation
        installation = replace(installation, erases_data=self._options.erase_disks)
        return Order(host, installation, installation.erasure.disk_id)

    def _needs_power_cut(self, host: Host) -> bool:
        """Whether the host may be on, and not just in an earlier run's installer. Raises `Failed` for an unfit BMC."""
        method = host.settings["reimage_method"]
        if method == "command" and not host.settings["bmc_address"]:
            return not self._is_in_our_installer(host)
        methods = {} if method == "command" else {host.name: method}
        if problems := check_bmcs(self._run, self._survey, [host], methods):
            raise Failed(*problems)
        with open_bmc(host) as bmc:
            identity, is_on = bmc.identity(), bmc.power() != "off"
        if taken := install_plan.taken_machine(host, identity, self._in_use):
            raise Failed(taken)
        if is_on:
            self.switched_on.add(host.name)
        return is_on and not self._is_in_our_installer(host)

    def _is_in_our_installer(self, host: Host) -> bool:
        """A key that known_hosts has gained since the install began shows that the host has got past its installer."""
        record = self._begun.get(host.name)
        return record is not None and record.old_keys == self._run.fleet.ssh.known_keys(host)
