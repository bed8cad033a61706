"""What a check says."""

from dataclasses import dataclass
from enum import StrEnum

# Stands for the host where a check is about the cluster as a whole. No node can have this name.
CLUSTER = "(cluster)"


class Status(StrEnum):
    """From the worst to the best."""

    FAIL = "fail"
    # What had to be judged could not be.
    ERROR = "error"
    WARN = "warn"
    SKIP = "skip"
    PASS = "pass"


FLAWED = (Status.FAIL, Status.ERROR, Status.WARN)


@dataclass(frozen=True)
class Verdict:
    host: str
    # Such as gpu.ecc or load.rdma_bandwidth.
    check: str
    status: Status
    # For a skip, why the check could not run.
    found: str
    # The GPU, port or path.
    part: str = ""
    expected: str = ""
    next_step: str = ""

    @property
    def detail(self) -> str:
        part = f"{self.part}: " if self.part else ""
        expected = f"; expected {self.expected}" if self.expected else ""
        return f"{part}{self.found.rstrip('.')}{expected}. {self.next_step}".rstrip()


@dataclass(frozen=True)
class Measurement:
    """A figure from a load check, for the heat map and for comparing a node with its earlier self."""

    host: str
    check: str
    part: str
    value: float
    unit: str
    # The other end of a two-ended test.
    partner: str = ""
    higher_is_better: bool = True
