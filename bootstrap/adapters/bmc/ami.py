"""AMI's firmware, as in a DGX, comes with remote media switched off, and lists no drive until it is on."""

from typing import Any

from bootstrap.adapters.bmc.redfish_connection import Connection


def remote_media_switch(manager: Any) -> str:
    """The action that turns remote media on. Empty if it is on already, or if this is no AMI manager."""
    media = ((manager.json.get("Oem") or {}).get("Ami") or {}).get("VirtualMedia") or {}
    actions = (manager.json.get("Actions") or {}).get("Oem") or {}
    action = actions.get("#AMIVirtualMedia.EnableRMedia") or {}
    return str(action.get("target") or "") if media.get("RMediaStatus") == "Disabled" else ""


def enable_remote_media(connection: Connection, switch: str) -> None:
    """The drives appear some seconds after the answer."""
    connection.do(
        "turn remote media on", lambda: connection.http.post(switch, data={"RMediaState": "Enable"})
    )
