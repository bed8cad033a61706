"""`upgrade`: roll out what `cluster` held back."""

import contextlib
import dataclasses
import signal
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from bootstrap.adapters import role_sources
from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed, Problem, Refused, name_hosts
from bootstrap.host import etcd, probe, rollout_records
from bootstrap.model import Host
from bootstrap.operations import packages, upgrade_preview
from bootstrap.operations.addon_upgrade import AddonUpgrade, AddonWorld
from bootstrap.operations.plan import plan_for, refuse_blockers
from bootstrap.operations.run import HostOutcome, Outcome, Run
from bootstrap.operations.upgrade_world import UpgradeWorld
from bootstrap.plan import version_skew
from bootstrap.plan.preflight import grouped
from bootstrap.plan.role_work import ROLES
from bootstrap.plan.survey import Survey
from bootstrap.plan.types import PlanOptions, Share
from bootstrap.plan.upgrade_plan import KUBERNETES_UPGRADE, UpgradeOptions, UpgradePlan, make_upgrade_plan
from bootstrap.rollout.drain import DrainPolicy, Occupants
from bootstrap.rollout.engine import STOPPED, Limits, Rollout
from bootstrap.rollout.order import Target
from bootstrap.rollout.steps import STUCK_ADVICE, NodeState, Step

# A lone control plane may be restarting.
_API_PATIENCE_SECONDS = 420


def upgrade(
    run: Run, options: UpgradeOptions, policy: DrainPolicy, confirm: Callable[[Outcome], None]
) -> Outcome:
    refuse_blockers(run)
    survey = _look(run, options)
    # `upgrade` has its own count of the absent, which includes cordoned nodes.
    cluster_plan = plan_for(run, survey, PlanOptions(Share(100, percent=True), for_upgrade=True, addons=True))
    plan = make_upgrade_plan(survey, cluster_plan, options)
    with contextlib.closing(ControlPlanes(run.fleet, survey.serving, _API_PATIENCE_SECONDS)) as api:
        occupants = upgrade_preview.occupants(run, api, survey, plan)
        outcome = _outcome(survey, plan)
        addons = AddonUpgrade(run, api, survey, cluster_plan, options)
        outcome.addons = addons.left()
        if not (plan.nodes or plan.forget or plan.lost or addons.due):
            return outcome
        shown = upgrade_preview.shown(outcome, survey, plan, occupants, policy)
        confirm(dataclasses.replace(shown, addons=addons.shown(policy)))
        with run.locked(survey) as lock:
            _stage(run, survey, plan, api, outcome)
            if not addons.apply(plan, policy, outcome):
                return outcome
            rollout = _rollout(survey, plan, options, occupants)
            world = AddonWorld(run, survey, plan, policy, api, lock)
            run.phase(f"Upgrading {name_hosts(list(plan.nodes))}")
            with _stopping_gently(run, world):
                rollout.run(world)
            if not world.is_interrupted():
                addons.follow_kubernetes(plan, outcome)
    _report(outcome, plan, rollout)
    outcome.interrupted = world.is_interrupted()
    return outcome


def _look(run: Run, options: UpgradeOptions) -> Survey:
    survey = run.look_when_free(False)
    if _wait_for_reboots(run, survey):
        survey = run.look_when_free(False)
    if not survey.view:
        silent = [absence.problem for absence in survey.observation.absent.values()]
        raise Refused(
            *silent, Problem("No control plane's API is ready.", "`bootstrap cluster` builds or mends it.")
        )
    # Hosts that have not joined are for `cluster`.
    selected = {name for name in run.inventory.selected if survey.node(run.inventory.hosts[name])}
    selected -= {host.name for host in survey.answered if not survey.is_member(host)}
    inventory = dataclasses.replace(run.inventory, selected=frozenset(selected))
    if KUBERNETES_UPGRADE not in options.scope:
        return Survey(inventory, survey.observation)
    wanted = survey.settings["kubernetes_version"]
    ahead = Survey(inventory, survey.observation, wanted)
    if problems := list(version_skew.problems(ahead, survey.running_version, wanted, role_sources.catalog())):
        raise Refused(*grouped(problems))
    return ahead


def _wait_for_reboots(run: Run, survey: Survey) -> bool:
    """A killed run may have left a node in the middle of one."""
    away = [
        host
        for host in run.inventory.hosts.values()
        if host.name not in survey.probes
        and survey.is_in_rollout(host)
        and survey.rollout_record(host)["touched"]
    ]

    def answers(host: Host) -> bool:
        try:
            return bool(run.fleet.call(host, 30, probe.clock))
        except Failed:
            return False

    if away:
        run.phase(
            f"Waiting for {name_hosts([host.name for host in away])}, which an earlier run was changing"
        )
        run.fleet.each(
            away, lambda host: run.wait_until(lambda: answers(host), host.settings["reboot_timeout"], 3)
        )
    return bool(away)


def _outcome(survey: Survey, plan: UpgradePlan) -> Outcome:
    """Before anything is done."""
    hosts = {name: HostOutcome(pending=left) for name, left in plan.left.items()}
    for name, problem in plan.set_aside.items():
        hosts[name] = HostOutcome(pending=plan.left.get(name, []), error=problem.detail, set_aside=True)
    return Outcome({name: hosts[name] for name in survey.inventory.hosts if name in hosts}, plan.warnings)


def _stage(run: Run, survey: Survey, plan: UpgradePlan, api: ControlPlanes, outcome: Outcome) -> None:
    work = [
        (
            node.host,
            {
                **node.plan.variables,
                "bootstrap_package_roles": roles,
                "bootstrap_keep_old": node.is_reversible,
            },
        )
        for node in plan.nodes.values()
        # What a node in mid-change needs was staged before it was drained.
        if not (node.earlier and node.earlier["touched"] and node.earlier["step"] != Step.STUCK)
        and (roles := [role for role in node.roles if role in ROLES and ROLES[role].installs_packages])
    ]
    packages.require(run, "staged", work)
    if plan.needs_snapshot:
        run.phase("Taking a snapshot of etcd")
        host = survey.serving[0]
        outcome.warnings.append(
            f"A snapshot of etcd from before is on {host.name}: {run.fleet.call(host, 900, etcd.snapshot)}"
        )
    assert survey.view
    for node_name in plan.lost:
        stuck = {"step": Step.STUCK, "reason": "It stopped answering in the middle of an upgrade."}
        api.call(rollout_records.save, node_name, survey.view["rollout"][node_name] | stuck)
    for node_name in plan.forget:
        api.call(rollout_records.remove, node_name)


def _state(record: Mapping[str, Any]) -> NodeState:
    return NodeState(Step(record["step"]), record["touched"], record["failure"], record["reason"])


def _rollout(
    survey: Survey, plan: UpgradePlan, options: UpgradeOptions, occupants: Mapping[str, Occupants]
) -> Rollout:
    targets = [
        Target(
            name,
            # A canary speaks only for nodes that get the same change.
            pool=repr((node.host.pools[:1], list(node.parts), node.host.settings["nvidia_driver_version"])),
            rack=node.host.settings["rack"],
            control_plane=node.host.control_plane,
            jobs=frozenset(
                [*(pod["job"] for pod in occupants[name].jobs), *[name] * bool(occupants[name].outsiders)]
            ),
            reversible=node.is_reversible,
        )
        for name, node in plan.nodes.items()
    ]
    earlier = {name: _state(node.earlier) for name, node in plan.nodes.items() if node.earlier}
    budget = options.max_unavailable.of(len(survey.inventory.workers))
    return Rollout(targets, earlier, Limits(budget, options.max_failures, plan.upgrades_kubernetes))


@contextlib.contextmanager
def _stopping_gently(run: Run, world: UpgradeWorld) -> Iterator[None]:
    def on_ctrl_c(*_: object) -> None:
        if world.is_interrupted():
            run.stop.set()
            raise KeyboardInterrupt
        world.interrupted.set()
        run.progress.say("Stopping once no node is in mid-change. Ctrl-C again stops now.")

    usual = signal.signal(signal.SIGINT, on_ctrl_c)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _report(outcome: Outcome, plan: UpgradePlan, rollout: Rollout) -> None:
    for name, node in plan.nodes.items():
        host, state = outcome.hosts[name], rollout.states.get(name)
        if state and state.step is Step.DONE:
            host.changes = node.changes
            continue
        host.pending[:0] = node.changes
        if not state or state.reason == STOPPED:
            continue
        if state.step is Step.SET_ASIDE:
            host.error, host.set_aside = state.reason, True
        elif state.step is Step.ROLLED_BACK:
            host.error = f"{state.failure}\n  It was rolled back, passed the gate, and serves as before."
        else:
            host.error = "\n  ".join(filter(None, [state.failure, state.reason, STUCK_ADVICE]))
    if rollout.not_reached:
        why = "; --max-failures lets it go on past a failure" if rollout.has_failed_too_often else ""
        outcome.warnings.append(f"The rollout stopped before {name_hosts(rollout.not_reached)}{why}.")
