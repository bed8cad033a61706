"""Where the helm role installs Helm. The path is bootstrap's own, so a Helm that the site installed is left alone."""

from pathlib import Path

PROGRAM = Path("/usr/local/lib/bootstrap/helm")
