"""Writes values into an Ansible INI inventory so that Ansible reads them back as the same plain text."""

import ast
import json
import re
import shlex
import warnings
from collections.abc import Mapping

_PLAIN = re.compile(r"[\w.:/@+~-]+", re.ASCII)
_JINJA = re.compile(r"\{[{%#]|^#jinja2")


class Template(str):
    """A Jinja template that bootstrap itself wrote."""


Value = str | Mapping[str, str]


def _needs_no_quotes(text: str) -> bool:
    """Ansible reads a value as a Python literal if it can. Unquoted, 0x1f and 1e5 would become other numbers."""
    if not _PLAIN.fullmatch(text):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return True
    return type(value) is int and str(value) == text


def _literal(value: Value) -> str:
    texts = [value] if isinstance(value, str) else [*value, *value.values()]
    for text in texts:
        if not text.isprintable() or (_JINJA.search(text) and not isinstance(text, Template)):
            raise ValueError("Text that Ansible would not read as plain text must be rejected before this.")
    if isinstance(value, str) and _needs_no_quotes(value):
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
