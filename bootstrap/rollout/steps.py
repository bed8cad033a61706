"""One node's way through a rollout."""

from dataclasses import dataclass, replace
from enum import StrEnum


class Step(StrEnum):
    CORDON = "cordon"
    WAIT = "wait for jobs"
    DRAIN = "drain"
    APPLY = "apply"
    GATE = "gate"
    ROLL_BACK = "roll back"
    REGATE = "gate after rollback"
    RETURN = "return"
    # The ends. Only a stuck node stays out of service.
    DONE = "done"
    ROLLED_BACK = "rolled back"
    SET_ASIDE = "set aside"
    STUCK = "stuck"


def stuck_advice(command: str) -> str:
    if command == "reimage":
        return (
            "It stays out of service. Mend it, and `bootstrap reimage` goes on from there; "
            "with --again it starts over. `bootstrap remove` gives the host up."
        )
    return f"It stays cordoned. Mend it and run `bootstrap {command}` again, or uncordon it to accept it as it is."


BEFORE_CHANGE = (Step.CORDON, Step.WAIT, Step.DRAIN)
ACTIVE = (*BEFORE_CHANGE, Step.APPLY, Step.GATE, Step.ROLL_BACK, Step.REGATE, Step.RETURN)
_NEXT = {
    Step.CORDON: Step.WAIT,
    Step.WAIT: Step.DRAIN,
    Step.APPLY: Step.GATE,
    Step.GATE: Step.RETURN,
    Step.ROLL_BACK: Step.REGATE,
    Step.REGATE: Step.RETURN,
}


@dataclass(frozen=True)
class NodeState:
    step: Step = Step.CORDON
    # Whether the host may have been changed. From then on only a gate lets it back.
    touched: bool = False
    # Why the change failed.
    failure: str = ""
    # Why it waits, was set aside or is stuck.
    reason: str = ""

    def succeeded(self) -> "NodeState":
        if self.step is Step.RETURN:
            end = Step.SET_ASIDE if not self.touched else Step.ROLLED_BACK if self.failure else Step.DONE
            return replace(self, step=end)
        if self.step is Step.DRAIN:
            return replace(self, step=Step.ROLL_BACK if self.failure else Step.APPLY, touched=True, reason="")
        return replace(self, step=_NEXT[self.step], reason="")

    def failed(self, why: str, reversible: bool) -> "NodeState":
        if self.step in BEFORE_CHANGE and not self.touched:
            return replace(self, step=Step.RETURN, reason=why)
        if self.step in (Step.APPLY, Step.GATE):
            return replace(self, step=Step.ROLL_BACK if reversible else Step.STUCK, failure=why, reason="")
        return replace(self, step=Step.STUCK, reason=why)

    def resumed(self) -> "NodeState":
        """Anything may have happened since, so it is cordoned and drained again. A stuck node tries anew."""
        if self.step is Step.RETURN and self.touched:
            return self
        return NodeState(Step.CORDON, self.touched, "" if self.step is Step.STUCK else self.failure)
