"""Keeps a long rollout from holding the cluster's lock until the certificates expire. A renewal needs that lock."""

from bootstrap.errors import Problem, Refused
from bootstrap.maintenance.core.drain import DrainPolicy
from bootstrap.maintenance.core.idle_order import WhenIdle
from bootstrap.state.survey import Survey
from bootstrap.upgrade.plan.upgrade_plan import UpgradePlan

_DAY = 86400
# Time for the nodes that are left at the deadline, and then for the renewal.
_SPARE_DAYS = 7


def expiries(survey: Survey) -> dict[str, float]:
    """Maps each control plane that answered to the time at which its first certificate expires."""
    return {
        host.name: expiry
        for host in survey.control_planes
        if survey.is_member(host) and (expiry := survey.probe(host)["membership"]["certificates_expire"])
    }


def refuse_expiry_under_lock(
    survey: Survey, plan: UpgradePlan, when_idle: WhenIdle | None, policy: DrainPolicy
) -> None:
    # A rollout that ends at its deadline is one of the watcher's, which renews certificates between its rollouts.
    if not plan.nodes or not when_idle or when_idle.ends_rollout:
        return
    locked_days = (when_idle.deadline + policy.wait_for_jobs) / _DAY
    # A renewal in this plan does not count. A job may hold it up until the deadline, or its node may be set aside.
    days_left = {
        name: days
        for name, expiry in expiries(survey).items()
        if (days := (expiry - survey.observation.time) / _DAY) < locked_days + _SPARE_DAYS
    }
    if days_left:
        found = (
            f"Its certificates expire in {int(min(days_left.values()))} days. This rollout may block their renewal "
            f"for {locked_days:.3g} days, and has to leave {_SPARE_DAYS} more to spare."
        )
        step = (
            "Run `bootstrap upgrade --only certificates --renew-certificates` first, or shorten --deadline."
        )
        raise Refused(Problem(found, step, tuple(days_left)))
