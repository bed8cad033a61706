"""Decides whether a node performs as well under load as it did before its change."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from bootstrap.health.checks.verdict import Status, Verdict
from bootstrap.load import checks as load
from bootstrap.state.rollout_record import LoadBaseline


def _failure_messages(verdicts: Sequence[Verdict]) -> list[str]:
    return [f"{each.check} fails: {each.detail}" for each in verdicts if each.status is Status.FAIL]


@dataclass(frozen=True)
class Trial:
    """One run of the single-node load checks."""

    verdicts: Sequence[Verdict]
    figures: list[dict[str, Any]]

    @property
    def baseline(self) -> LoadBaseline:
        ran = {each.check for each in self.verdicts if each.status is not Status.SKIP}
        return {"checks": sorted(ran), "figures": self.figures}

    def faults(self, needed: Collection[str] = ()) -> list[str]:
        """Returns the reasons why this run of the load checks fails, if any.

        `needed` names the checks that ran before the change. It is a fault if one of them cannot run now, because the
        change may have broken its tool.
        """
        if failed := _failure_messages(self.verdicts):
            return failed
        skips = [f"{each.check}: {each.detail}" for each in self.verdicts if each.status is Status.SKIP]
        if not load.any_ran(self.verdicts):
            return ["No load check could run.", *skips]
        lost = [check for check in needed if check not in self.baseline["checks"]]
        return [f"{', '.join(lost)} ran before the change, and cannot now.", *skips] if lost else []

    def losses(self, before: LoadBaseline) -> list[str]:
        return _failure_messages(load.slower(before["figures"], self.figures))
