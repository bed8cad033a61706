"""Carries out a plan, as one ordered list of phases. A host that fails drops out, and the others go on."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from bootstrap.cluster import addon_steps, admission, members, set_up
from bootstrap.cluster.apply import ClusterApply
from bootstrap.cluster.plan.types import Plan
from bootstrap.cluster.stragglers import Stragglers
from bootstrap.outcome import Outcome
from bootstrap.run import Run
from bootstrap.state.survey import Survey


class Phase(NamedTuple):
    work: Callable[[ClusterApply], None]
    # A phase that needs the API is skipped if the API is down, or if the first control plane did not start.
    needs_api: bool = True


PHASES = (
    Phase(members.keep_adopted_settings, needs_api=False),
    Phase(members.adopt_and_start_services, needs_api=False),
    Phase(set_up.run_roles_and_join, needs_api=False),
    Phase(admission.create_runtime_class),
    Phase(addon_steps.start_pod_network),
    Phase(admission.wait_for_ready_nodes),
    Phase(admission.check_hardware),
    # Taint before the pod check, so that CoreDNS is not scheduled on a node whose taints should keep it away.
    Phase(admission.label_and_taint),
    Phase(admission.check_pods_and_admit),
    Phase(addon_steps.install_addons),
    Phase(admission.check_api_endpoint),
    Phase(admission.report_remaining_faults, needs_api=False),
)


def apply_plan(run: Run, survey: Survey, plan: Plan, stragglers: Stragglers | None = None) -> Outcome:
    state = ClusterApply(run, survey, plan, stragglers)
    with contextlib.closing(state.api):
        for phase in PHASES:
            if not phase.needs_api or (state.has_cluster and not plan.api_down):
                phase.work(state)
    return state.outcome
