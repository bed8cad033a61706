"""Has the nodes of an upgrade download their packages while they are still in service."""

from bootstrap.adapters.ansible import Work
from bootstrap.cluster import packages
from bootstrap.cluster.plan.role_work import ROLES
from bootstrap.errors import Problem
from bootstrap.run import Run
from bootstrap.upgrade.plan.upgrade_plan import UpgradePlan


def download_packages(run: Run, plan: UpgradePlan) -> None:
    """Waits for every node, and compiles nothing."""
    packages.require(run, "staged", _work(plan, build_modules=False))


def download_and_compile(run: Run, plan: UpgradePlan) -> dict[str, Problem]:
    """The nodes also compile their NVIDIA modules, at low priority while their jobs run.

    Returns the problem of each node that the rollout has to leave out, such as one that hung.
    """
    return packages.stage_unless_hung(run, _work(plan, build_modules=True))


def _work(plan: UpgradePlan, build_modules: bool) -> Work:
    return [
        (
            node.host,
            {
                **node.plan.variables,
                "bootstrap_package_roles": roles,
                "bootstrap_keep_old": node.is_reversible,
                "bootstrap_build_modules": build_modules,
            },
        )
        for node in plan.nodes.values()
        # Skip a node that an earlier run left half changed, unless it is stuck. That run downloaded its packages.
        if not (node.earlier and node.earlier.state.touched and not node.earlier.is_stuck)
        and (roles := [role for role in node.roles if role in ROLES and ROLES[role].installs_packages])
    ]
