"""The files in /bootstrap on the image that the Debian and Ubuntu installers both use.

A host's own values, such as its disk id, go in data files that the scripts read. They are never pasted into the scripts
in this module, where the shell could run them as code.
"""

from bootstrap.host.os.install_facts import Login
from bootstrap.os_install.installer.erasure import folded, fstab
from bootstrap.os_install.installer.installation import Installation

# This script finds the disk to erase. The disk matching that is built into the installers is not used, because it could
# pick the wrong disk: it treats the id as a pattern, knows only one kind of id, and takes the first of several matches.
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
