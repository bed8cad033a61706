"""The Xids after which NVIDIA's device plugin must go on advertising a GPU."""

from bootstrap.host.os import fault_catalog

# Xid 154 says that a GPU's recovery action has changed. The plugin sees only an Xid's code and not its wording, and 154
# is harmless only when it withdraws an earlier request for a reset or a reboot.
_RECOVERY_ACTION_CHANGED = 154


def ignored() -> str:
    """Returns the value for the plugin's variable DP_DISABLE_HEALTHCHECKS."""
    codes = {code for group in fault_catalog.HARMLESS_XIDS.values() for code in group}
    return ",".join(map(str, sorted(codes - {_RECOVERY_ACTION_CHANGED})))
