import json

from bootstrap.host.kubernetes.backup_source import KEY_FILES
from tests.unit.builders import CA, VERSION, Site


def a_backup(**changed):
    """A backup of the cluster that `Site().built()` makes."""
    view = Site().built().view
    return {
        "id": "one",
        "taken": "2026-01-02 03:04:05 UTC",
        "ca": CA,
        "kubernetes_version": VERSION,
        "configuration": json.loads(view["configuration"]),
        "address": "192.0.2.11",
        "nodes": sorted(view["nodes"]),
        "revision": 1000,
        "keys": {name: f"the text of {name}" for name in (*KEY_FILES, "encryption.yaml")},
        **changed,
    }
