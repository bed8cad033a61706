"""Writes values into an Ansible INI inventory so that Ansible reads them back as the same plain text."""

import json
import re
import shlex
from collections.abc import Mapping

# Ansible reads a value as a Python literal if it can, so anything that starts like one is quoted.
_BARE = re.compile(
    r"(?!(True|False|None)$)[A-Za-z/~][\w.:/@+~-]*|[0-9]+(\.[0-9]+){3}|0|[1-9][0-9]*", re.ASCII
)
_JINJA = re.compile(r"\{[{%#]|^#jinja2")


class Template(str):
    """A Jinja template that bootstrap itself wrote."""


Value = str | Mapping[str, str]


def _literal(value: Value) -> str:
    texts = [value] if isinstance(value, str) else [*value, *value.values()]
    for text in texts:
        if not text.isprintable() or (_JINJA.search(text) and not isinstance(text, Template)):
            raise ValueError("Text that Ansible would not read as plain text must be rejected before this.")
    if isinstance(value, str) and _BARE.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False)


def group_line(name: str, value: Value) -> str:
    return f"{name}={_literal(value)}"


def host_line(host: str, values: Mapping[str, Value]) -> str:
    return " ".join([host, *(f"{name}={shlex.quote(_literal(value))}" for name, value in values.items())])


def comment(text: str) -> str:
    """Returns one comment line. Braces are replaced, so that the text is no template even if it is uncommented."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return "# " + printable.replace("{", "(").replace("}", ")")
