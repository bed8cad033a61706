"""Usage: if_lab.py TITLE COMMAND... Runs the command where the lab can run, and says why not elsewhere."""

import os
import platform
import sys

from bootstrap.lab.requirements import missing

title, *command = sys.argv[1:]
reason = missing()
if not reason:
    os.execvp(command[0], command)
if os.environ.get("CI") == "true" and platform.machine() == "x86_64":
    sys.exit(f"{title} must run in CI. {reason}")
print(f"{title}: skipped. {reason}")
