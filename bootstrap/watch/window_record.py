"""What went wrong in a maintenance window. It is stored in the cluster, for a restarted watcher and for the standby."""

import json
from dataclasses import dataclass, field
from datetime import date

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.host.api import cluster_records
from bootstrap.watch.upkeep_jobs import JobResult


@dataclass
class WindowRecord:
    # The date on which the maintenance window opened.
    opened: date
    # Until the next window, a failure stops further rollouts, and the hosts in `set_aside` are skipped.
    has_failed: bool = False
    set_aside: set[str] = field(default_factory=set)
    # True while this record holds something that the cluster's copy lacks.
    is_unsaved: bool = False

    def note(self, result: JobResult) -> None:
        if (result.has_failed and not self.has_failed) or result.set_aside - self.set_aside:
            self.has_failed |= result.has_failed
            self.set_aside |= result.set_aside
            self.is_unsaved = True

    def load(self, api: ControlPlanes) -> None:
        """Adds what any watcher has stored about the same window."""
        stored = api.call(cluster_records.load, cluster_records.WINDOW)
        if stored.get("opened") == self.opened.isoformat():
            self.has_failed |= stored["failed"] == "true"
            self.set_aside.update(json.loads(stored["set_aside"]))

    def save(self, api: ControlPlanes) -> None:
        if not self.is_unsaved:
            return
        self.load(api)
        entries = {
            "opened": self.opened.isoformat(),
            "failed": json.dumps(self.has_failed),
            "set_aside": json.dumps(sorted(self.set_aside)),
        }
        api.call(cluster_records.update, cluster_records.WINDOW, entries)
        self.is_unsaved = False
