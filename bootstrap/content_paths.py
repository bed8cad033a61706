"""Where the roles and playbooks are: inside the wheel, or beside the package in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_ROOT = PACKAGE / "content" if (PACKAGE / "content").is_dir() else PACKAGE.parent
ROLES = _ROOT / "roles"
PLAYBOOKS = _ROOT / "playbooks"
HOST_CODE = PACKAGE / "host"
