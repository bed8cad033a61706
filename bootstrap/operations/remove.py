"""`remove`: take nodes out, alive or dead. The Node goes last, so a killed run finds its work again."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from bootstrap.adapters import role_sources
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.host import etcd, heartbeats, kube, node_edits, node_records, rollout_records, teardown
from bootstrap.host.local_volumes import LocalVolume
from bootstrap.model import Host
from bootstrap.operations import stored_data
from bootstrap.operations.ceph_turns import CephTurns
from bootstrap.operations.node_steps import NodeSteps
from bootstrap.operations.run import HostOutcome, Outcome, Run
from bootstrap.plan import remove_plan
from bootstrap.plan.remove_plan import Removal, RemovePlan
from bootstrap.plan.requests import data_folders
from bootstrap.plan.survey import Survey
from bootstrap.rollout.drain import DrainPolicy, Occupants
from bootstrap.rollout.engine import Failure, Result, Waiting

# Tells a killed run's cordon from the operator's.
_OUR_CORDON = "bootstrap/cordoned-for-removal"
_BALANCER_CHANGE = "reload its load balancer without the removed control planes"
# Two of a kubelet's heartbeats.
_HEARTBEAT_SECONDS = 22
_LONGEST_PAUSE = 15


def remove(
    run: Run,
    names: Sequence[str],
    policy: DrainPolicy,
    accept_host_keys: Sequence[str],
    erase_local_volumes: bool,
    confirm: Callable[[Outcome], None],
) -> Outcome:
    survey = run.look_when_free(False, accept_host_keys)
    hosts = remove_plan.resolve(survey, names)
    plan = remove_plan.make_remove_plan(survey, hosts, _beating(run, survey, hosts), policy.evict_jobs)
    with contextlib.closing(ControlPlanes(run.fleet, plan.serving)) as api:
        volumes = _volumes(survey, api, plan)
        if not erase_local_volumes:
            _refuse_volumes(volumes)
        remover = _Remover(run, survey, plan, api, policy, volumes)
        if plan.balancers or any(removal.changes for removal in plan.removals):
            confirm(remover.preview())
            with run.locked(survey):
                remover.carry_out()
    outcome = remover.outcome
    for removal in plan.removals:
        if not outcome.hosts[removal.host.name].error:
            outcome.warnings += remove_plan.afterword(survey, removal)
    return outcome


def _volumes(survey: Survey, api: ControlPlanes, plan: RemovePlan) -> dict[str, list[LocalVolume]]:
    """By host, the data that the cluster loses with it. A local volume that nobody has claimed holds none."""
    found = stored_data.on_hosts(survey, api, [removal.host for removal in plan.removals if removal.changes])
    return {
        name: [volume for volume in volumes if volume["is_pinned"] and (volume["keeper"] or volume["claim"])]
        for name, volumes in found.items()
    }


def _refuse_volumes(by_host: Mapping[str, list[LocalVolume]]) -> None:
    step = "Move their data, or pass --erase-local-volumes."
    if problems := [
        Problem(f"The cluster would lose the local volumes {stored_data.names(volumes)}.", step, (name,))
        for name, volumes in by_host.items()
        if volumes
    ]:
        raise Refused(*problems)


def _beating(run: Run, survey: Survey, hosts: Sequence[Host]) -> set[str]:
    """A Node stays Ready for a minute after its host has died."""
    unsure = {
        host.node_name
        for host in hosts
        if not survey.is_member(host) and (node := survey.node(host)) and node["reporting"]
    }
    if not unsure:
        return set()
    run.phase("Listening for the kubelets that cannot be logged in to")
    with contextlib.closing(ControlPlanes(run.fleet, survey.serving)) as api:
        first = api.call(heartbeats.latest)

        def heard() -> set[str]:
            latest = api.call(heartbeats.latest)
            return {name for name in unsure if latest.get(name) != first.get(name)}

        run.wait_until(
            lambda: heard() == unsure, _HEARTBEAT_SECONDS, 1, what="a kubelet's heartbeat", hosts=unsure
        )
        return heard()


class _Remover:
    def __init__(
        self,
        run: Run,
        survey: Survey,
        plan: RemovePlan,
        api: ControlPlanes,
        policy: DrainPolicy,
        volumes: Mapping[str, list[LocalVolume]],
    ) -> None:
        self._run = run
        self._survey = survey
        self._plan = plan
        self._api = api
        self._policy = policy
        self._steps = NodeSteps(run, api, policy)
        self._volumes = volumes
        self._ceph = CephTurns(survey, api, self._steps, policy.timeout)
        self._occupied = [removal for removal in plan.removals if removal.running and removal.node]
        self._with_gpus = {
            r.host.name: r.resets and survey.probe(r.host)["gpu"] is not None for r in plan.removals
        }
        involved = [*(removal.host for removal in plan.removals), *plan.balancers]
        self.outcome = Outcome({host.name: HostOutcome() for host in involved}, list(plan.warnings))

    def preview(self) -> Outcome:
        hosts = {removal.host.name: HostOutcome(removal.changes) for removal in self._plan.removals}
        hosts |= {host.name: HostOutcome([_BALANCER_CHANGE]) for host in self._plan.balancers}

        def note(host: Host, occupants: Occupants) -> Result:
            hosts[host.name].disturbs = occupants.preview(self._policy)
            return None

        self._steps.judge([removal.host for removal in self._occupied], self._with_gpus, note)
        for name, volumes in self._volumes.items():
            if volumes:
                hosts[name].disturbs.append(
                    f"The cluster loses the local volumes {stored_data.names(volumes)}."
                )
        return Outcome(hosts, self._plan.warnings)

    def carry_out(self) -> None:
        if self._occupied:
            self._run.phase("Draining")
            try:
                self._drain()
            except KeyboardInterrupt:
                for removal in self._occupied:
                    self._give_back(removal)
                raise
        self._run.phase("Removing")
        for removal in self._going():
            if removal.host.control_plane or removal.members:
                self._take_out(removal)
        workers = {r.host.name: r for r in self._going() if not (r.host.control_plane or r.members)}
        self._run.fleet.each([r.host for r in workers.values()], lambda h: self._take_out(workers[h.name]))
        if self._plan.balancers and not self._update_balancers():
            return
        for removal in self._going():
            self._forget(removal)

    def _going(self) -> list[Removal]:
        return [removal for removal in self._plan.removals if not self.outcome.hosts[removal.host.name].error]

    def _done(self, host: Host, change: str) -> None:
        self.outcome.hosts[host.name].changes.append(change)
        self._run.journal.write(host.name, change)

    @contextlib.contextmanager
    def _on(self, host: Host) -> Iterator[None]:
        self._run.check_running()
        try:
            yield
        except Failed as error:
            own = error.problems[0].hosts == (host.name,)
            self.outcome.hosts[host.name].error = error.problems[0].detail if own else str(error)
            self._run.journal.write(host.name, str(error))
        finally:
            self._run.progress.idle(host.name)

    def _drain(self) -> None:
        """All are cordoned first, so that no pod moves to a node that goes next."""
        for removal in self._occupied:
            if removal.node and not removal.node["cordoned"]:
                self._steps.edit(removal.host, {"unschedulable": True, "annotations": {_OUR_CORDON: "true"}})
        waiting = {removal.host.name: removal for removal in self._occupied}
        past_jobs: set[str] = set()

        def advance(host: Host, occupants: Occupants) -> Result:
            if host.name not in past_jobs and (result := self._steps.wait_for_jobs(host, occupants)):
                return result
            past_jobs.add(host.name)
            if not waiting[host.name].drains:
                return None
            return self._ceph.wait(host) or self._steps.drain(host, occupants)

        while waiting:
            self._run.check_running()
            hosts = [removal.host for removal in waiting.values()]
            for name, result in self._steps.judge(hosts, self._with_gpus, advance).items():
                if isinstance(result, Waiting):
                    self._run.progress.step(name, "drain", result.reason)
                    continue
                removal = waiting.pop(name)
                self._ceph.end(name)
                self._run.progress.idle(name)
                if isinstance(result, Failure):
                    self._set_aside(removal, result.reason)
                elif removal.drains:
                    self._done(removal.host, "drain it")
            if waiting:
                self._run.stop.wait(min(_LONGEST_PAUSE, 0.5 + self._steps.waited(hosts[0], "removal") / 20))

    def _give_back(self, removal: Removal) -> None:
        node = removal.node
        if (
            removal in self._occupied
            and node
            and (not node["cordoned"] or _OUR_CORDON in node["annotations"])
        ):
            self._steps.edit(removal.host, {"unschedulable": False, "annotations": {_OUR_CORDON: None}})

    def _set_aside(self, removal: Removal, reason: str) -> None:
        self._give_back(removal)
        host = self.outcome.hosts[removal.host.name]
        host.error, host.set_aside = reason, True
        self._run.journal.write(removal.host.name, reason)

    def _keeps_quorum(self, removal: Removal) -> bool:
        """The drain may have taken days."""
        members = self._api.call(etcd.members)
        if all(etcd.keeps_quorum_without(members, member["id"]) for member in removal.members):
            return True
        self._set_aside(removal, remove_plan.quorum_problem(removal.host, members).detail)
        return False

    def _take_out(self, removal: Removal) -> None:
        host = removal.host
        with self._on(host):
            if removal.members and not self._keeps_quorum(removal):
                return
            if removal.resets and host.control_plane:
                self._run.progress.step(host.name, "stop serving the API")
                self._run.fleet.call(host, 300, teardown.step_down)
            for member in removal.members:
                self._api.call(etcd.hand_over_leadership, member["id"])
                self._api.call(etcd.remove_member, member["id"])
                self._done(host, f"remove its etcd member {int(member['id']):x}")
            if removal.resets:
                self._run.progress.step(host.name, "reset")
                self._run.fleet.call(host, 1200, teardown.reset, data_folders(host))
                self._done(host, "reset it")

    def _update_balancers(self) -> bool:
        members = self._api.call(etcd.members)
        work = [
            (host, remove_plan.balancer_variables(self._survey, role_sources.catalog(), host, members))
            for host in remove_plan.stale_balancers(self._survey, members)
        ]
        self._run.check_running()
        for name, effects in self._run.ansible.play("converge.yml", work).items():
            self.outcome.hosts.setdefault(name, HostOutcome()).record(effects)
            self._run.progress.idle(name)
        address = self._survey.api_address
        if any(self.outcome.hosts[host.name].error for host, _ in work):
            self.outcome.error = "A load balancer keeps its old entries. Mend it, and run this again."
        elif not self._run.wait_until(
            lambda: self._api.call(kube.is_ready, address), 45, what=f"the API to answer at {address}"
        ):
            self.outcome.error = f"The API does not answer at {address}. Check the load balancer."
        return not self.outcome.error

    def _forget(self, removal: Removal) -> None:
        host = removal.host
        with self._on(host):
            if removal.has_record:
                self._api.call(rollout_records.remove, host.node_name)
                self._done(host, "delete its rollout record")
            if self._survey.former_node(host):
                self._api.call(node_records.remove, node_records.FORMER_NODE, host.node_name)
            if removal.node:
                self._api.call(node_edits.delete, host.node_name)
                self._done(host, "delete its Node")
