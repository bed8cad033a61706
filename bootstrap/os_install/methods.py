"""What each reimage_method needs from the inventory, and whether the method can give the new OS a host key."""

from bootstrap.model import Host


def missing_method(host: Host) -> list[tuple[str, str]]:
    """Returns what is wrong and the next step, if the host's settings name no usable method."""
    method = host.settings["reimage_method"]
    if not method:
        return [("It has no reimage_method.", "Set it to image, pxe or command.")]
    if method == "command" and not host.settings["reimage_command"]:
        return [("Its reimage_method is command, and reimage_command is empty.", "Name the program.")]
    return []


def issues_host_key(host: Host) -> bool:
    method = host.settings["reimage_method"]
    return bool(
        method == "image" or (method == "command" and host.settings["reimage_command_installs_host_key"])
    )
