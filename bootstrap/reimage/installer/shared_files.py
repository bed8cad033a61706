"""The files in /bootstrap on the image that the Debian and Ubuntu installers both use.

Each host's values are in data files of their own, and never in a script.
"""

from bootstrap.host.os.install_facts import Login
from bootstrap.reimage.installer.erasure import folded, fstab
from bootstrap.reimage.installer.installation import Installation

# The installers' own disk matching is unsafe: it accepts patterns, knows only one kind of id, and picks the first of
# several matches.
_FIND_DISK = r"""#!/bin/sh
# Prints the one disk that has the id in the file `disk`. Fails if none or several have it.
udevadm settle
udevadm info --export-db | WANTED="$(cat "$(dirname "$0")/disk")" awk '
  function compare(id) {
    gsub(/^ +| +$/, "", id); gsub(/ +/, "_", id)
    if (tolower(id) "" == ENVIRON["WANTED"] "") matches = 1
  }
  function finish() {
    if (whole && matches && name != "" && name !~ /^(dm-|md|sr|loop)/) { count++; found = name }
    whole = matches = 0; name = ""
  }
  /^P: / { finish() }
  /^N: / { name = $2 }
  /^E: DEVTYPE=disk$/ { whole = 1 }
  /^S: disk\/by-id\// { compare(substr($0, 15)) }
  /^E: ID_(SERIAL|SERIAL_SHORT|SCSI_SERIAL|WWN|WWN_WITH_EXTENSION)=/ { compare(substr($0, index($0, "=") + 1)) }
  END {
    finish()
    if (count == 1) { print "/dev/" found; exit 0 }
    print count + 0, "disks have the id", ENVIRON["WANTED"], "so none is erased" > "/dev/stderr"
    exit 1
  }'
"""


def sudo_rule(login: Login) -> str:
    return "ALL=(ALL:ALL) ALL" if login["sudo_asks_password"] else "ALL=(ALL:ALL) NOPASSWD:ALL"


def shared_files(installation: Installation) -> dict[str, str]:
    ports = "".join(f"Port {port}\n" for port in installation.login["ssh_ports"])
    return {
        "/bootstrap/find-disk": _FIND_DISK,
        "/bootstrap/disk": folded(installation.erasure.disk_id) + "\n",
        "/bootstrap/fstab": fstab(installation.erasure),
        "/bootstrap/sshd.conf": f"HostKey /etc/ssh/ssh_host_ed25519_key\nPasswordAuthentication no\n{ports}",
    }
