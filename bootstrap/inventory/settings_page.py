"""Writes docs/settings.md from the roles: `python -m bootstrap.inventory.settings_page`."""

import json
from collections.abc import Iterator
from itertools import groupby

from bootstrap.content_paths import PACKAGE
from bootstrap.inventory.cluster_checks import CLUSTER_WIDE
from bootstrap.inventory.settings import Setting, catalog

PAGE = PACKAGE.parent / "docs/settings.md"

_HEAD = """\
# Settings

Set these in the inventory, in `group_vars/` or `host_vars/`, or with `-e`. [Inventory](inventory.md) shows
how to write each type. A *cluster-wide* setting must be the same on every host; the others may differ by
pool or host.

`python -m bootstrap.inventory.settings_page` writes this page from each role's `meta/argument_specs.yml` and
`defaults/main.yml`, and from `bootstrap/inventory/specs`. Edit those, not this page.
"""


def render() -> str:
    lines = [_HEAD.rstrip()]
    settings = sorted(catalog().values(), key=lambda setting: (setting.role != "common", setting.role))
    for role, owned in groupby(settings, lambda setting: setting.role):
        lines += ["", f"## {role}", "", "| Setting | Type | Default | Meaning |", "|---|---|---|---|"]
        lines += [row for setting in owned for row in _rows(setting, setting.name)]
    return "\n".join(lines) + "\n"


def _rows(setting: Setting, name: str) -> Iterator[str]:
    kind = f"list of {setting.elements}" if setting.elements else setting.type
    if setting.choices:
        kind = ", ".join(f"`{choice}`" for choice in setting.choices)
    meaning = setting.description
    if name in CLUSTER_WIDE:
        meaning += " Cluster-wide."
    if setting.secret:
        meaning += " Never logged."
    cells = (f"`{name}`", kind, _default(setting), meaning)
    yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
    for option in setting.options.values():
        yield from _rows(option, f"{name}{'[]' if setting.type == 'list' else ''}.{option.name}")


def _default(setting: Setting) -> str:
    if setting.required:
        return "required"
    if setting.derived:
        return "by host"
    if setting.default in (None, "", [], {}):
        return ""
    if setting.name.endswith("_repository"):
        return f"[upstream's](../roles/{setting.role}/defaults/main.yml)"
    return f"`{setting.default if isinstance(setting.default, str) else json.dumps(setting.default)}`"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
