"""One row of the report."""

from dataclasses import dataclass


@dataclass
class Figures:
    gpu_hours: float = 0
    # Held by a pod.
    allocated_gpu_hours: float = 0
    # Weighted by utilisation.
    used_gpu_hours: float = 0
    unpriced_gpu_hours: float = 0
    # Of the hours that have a price; None if none has.
    spend: float | None = None
    idle_spend: float | None = None

    @property
    def use(self) -> float | None:
        return self.used_gpu_hours / self.gpu_hours if self.gpu_hours else None

    def add(self, hours: float, used: float, allocated: bool, price: float | None) -> None:
        self.gpu_hours += hours
        self.allocated_gpu_hours += hours * allocated
        self.used_gpu_hours += used
        if price is None:
            self.unpriced_gpu_hours += hours
        else:
            self.spend = (self.spend or 0) + hours * price
            self.idle_spend = (self.idle_spend or 0) + max(0, hours - used) * price
