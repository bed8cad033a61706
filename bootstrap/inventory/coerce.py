"""Converts values as written in the inventory to plain Python values of the type that each setting declares."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, cast
from urllib.parse import unquote

from bootstrap.inventory.findings import Invalid, quote
from bootstrap.inventory.limits import MAX_NESTING
from bootstrap.inventory.settings import Setting

_TRUE = ("true", "yes", "on", "y", "t", "1")
_FALSE = ("false", "no", "off", "n", "f", "0")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# Settings that may hold PEM text. No other text setting may have more than one line.
_PEM_SETTING = re.compile(r"(.*_)?(ca|cert|certificate|key|pem)")
# In the list settings with these names, a space or a semicolon also separates two entries. `_words` makes exceptions
# for disks and NTP servers.
_LIST_OF_WORDS = re.compile(
    r".*_(ports|addresses|gateways|disks|modules|sans|servers|namespaces|errors|taints|variables)"
    r"|no_proxy|macs|nameservers|site_roles.*"
)
_MAPPINGS_OF_TEXT = ("os_packages", "addon_versions", "gpu_prices")
# Inside a mapping that has no declared types, such as Helm values, a number such as 1.30 or 007 is kept as text if its
# key matches this pattern. So `tag: 1.30` stays "1.30" and does not become 1.3. A plain integer stays a number.
_TEXT_KEY = re.compile(r"(?i).*(tag|version|release|name)")


class Numeral(str):
    """A number such as 1.30 or 007, whose spelling would be lost by parsing.

    It keeps both the text and the number. The setting's type decides which of the two is used.
    """

    number: int | float


def keep_spelling(text: str, number: int | float) -> int | float | Numeral:
    if isinstance(number, int) and str(number) == text:
        return number
    numeral = Numeral(text)
    numeral.number = number
    return numeral


def coerce(setting: Setting, value: Any) -> Any:
    """Returns the value converted to the setting's type. Raises `Invalid` if that is not possible."""
    if setting.type == "list":
        element = replace(setting, type=setting.elements or "raw")
        items = _as_list(value, setting.elements)
        if _LIST_OF_WORDS.fullmatch(setting.name):
            items = [word for item in items for word in _words(setting.name, text(item))]
        return [_entry(element, item, number, len(items)) for number, item in enumerate(items, 1)]
    if setting.type == "dict":
        mapping = _as_dict(value)
        if setting.name.endswith("_labels"):
            return {text(key): _label(item) for key, item in mapping.items()}
        if setting.name in _MAPPINGS_OF_TEXT:
            return {untagged(key): _plain(item, is_text=True) for key, item in mapping.items()}
        return _options(setting, mapping) if setting.options else _plain(mapping)
    if setting.type == "raw":
        return _plain(value)
    if _PEM_SETTING.fullmatch(setting.name) and isinstance(value, str) and "-----BEGIN " in value:
        return "".join(text(line) + "\n" for line in value.strip().splitlines())
    if value is False and (setting.name == "mig_layout" or "off" in setting.choices):
        # YAML reads an unquoted `off` as false. This setting takes the word "off", so convert it back.
        value = "off"
    result = _SCALARS.get(setting.type, text)(value)
    if setting.name.endswith("_version") and isinstance(result, str):
        result = re.sub(r"^[vV](?=\d)", "", result)
    if not setting.choices:
        return result
    for choice in setting.choices:
        if str(choice).lower() == str(result).lower():
            return choice
    found = "" if setting.secret else f", not {quote(result)}"
    raise Invalid(f"must be one of {', '.join(map(str, setting.choices))}{found}.")


def free_form(value: Any) -> Any:
    """Converts the value of a variable that has no declared type to plain Python data. Raises `Invalid`."""
    return _plain(value)


def _words(setting: str, entry: str) -> list[str]:
    words = re.findall(r"[^\s;]+", entry)
    if setting == "ntp_servers":
        # An entry copied from Kubespray or chrony.conf may have options after the server's name. These two options are
        # dropped, because bootstrap adds them to every server itself.
        words = [word for word in words if word not in ("iburst", "prefer")]
        is_list = all("." in word for word in words)
    else:
        is_list = not setting.endswith("_disks") or all(word.startswith("/") for word in words)
    return words if is_list or len(words) == 1 else [entry]


def _entry(element: Setting, item: Any, number: int, count: int) -> Any:
    try:
        return coerce(element, item)
    except Invalid as error:
        if count == 1 or element.type != "dict":
            raise
        # The entry is named by its position, because any part of a mistyped entry may be a secret.
        raise Invalid(f"{error} That is in entry {number} of {count}.") from None


def text(value: Any) -> str:
    if isinstance(value, float):
        raise Invalid("was read as a number, which drops trailing zeros (1.30 becomes 1.3). Quote it.")
    if isinstance(value, bool):
        raise Invalid("was read as true or false, but must be text. Quote it.")
    if not isinstance(value, str | int):
        raise Invalid("must be a single value.")
    result = untagged(value).strip()
    if _CONTROL.search(result):
        raise Invalid("holds a line break or a control character. Write it on one line.")
    return result


def password(value: Any) -> str:
    """Like `text`, but keeps the spaces at the start and the end, which are part of a password."""
    text(value)
    return untagged(value).rstrip("\r\n")


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in _TRUE + _FALSE:
        raise Invalid("must be true or false.")
    return word in _TRUE


def integer(value: Any) -> int:
    written = re.sub(r"(?<=[0-9])_(?=[0-9]{3})", "", str(value).strip())
    digits = re.fullmatch(r"([+-]?[0-9]{1,18})(\.0+)?", written)
    if not digits:
        raise Invalid("must be a whole number.")
    if isinstance(value, Numeral) and value.number != int(digits[1]):
        raise Invalid("starts with 0, which YAML reads as an octal number. Leave the 0 out.")
    return int(digits[1])


def _float(value: Any) -> float:
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", str(value).strip()):
        raise Invalid("must be a number, such as 2.5.")
    return float(value)


_SCALARS: Mapping[str, Any] = {"bool": boolean, "int": integer, "float": _float}


def untagged(value: object) -> str:
    """Returns a plain `str`. Ansible's tagged subclass survives `str()`, and YAML writers cannot serialize it."""
    return str.__str__(str(value))


def _label(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else text(value)


class _KeepSpellings(ast.NodeTransformer):
    """Applies `keep_spelling` to each number among the values of a Python literal's lists and mappings."""

    def __init__(self, written: str) -> None:
        # A node's columns count bytes.
        self._lines = written.encode().splitlines()

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Dict):
            node.values = [cast(ast.expr, self.visit(value)) for value in node.values]
        elif isinstance(node, ast.Expression | ast.List | ast.Tuple):
            self.generic_visit(node)
        elif isinstance(node, ast.Constant | ast.UnaryOp):
            number = ast.literal_eval(node)
            if type(number) in (int, float):
                digits = self._lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
                return ast.Constant(keep_spelling(digits, number))
        return node


def literal(written: str) -> Any:
    """Parses the text as JSON or as a Python literal, and keeps each number's spelling. None if it is neither."""
    try:
        return json.loads(written, parse_float=lambda digits: keep_spelling(digits, float(digits)))
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _KeepSpellings(written).visit(ast.parse(written, mode="eval"))
            return ast.literal_eval(tree)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def _as_list(value: Any, elements: str | None) -> list[Any]:
    if isinstance(value, str) and not isinstance(value, Numeral):
        written = value.strip()
        if written.startswith(("[", "{")) and (parsed := literal(written)) is not None:
            value = parsed
        elif elements == "dict" and written:
            raise Invalid("must be a list of mappings. Write it as JSON, or as YAML in group_vars.")
        else:
            # On a host's line in an INI file, Ansible strips the quotes from ["a","b"], which leaves [a,b].
            if written.startswith("[") and written.endswith("]"):
                written = written[1:-1]
            return [item for part in written.split(",") if (item := part.strip().strip("'\""))]
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_dict(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, str):
        written = value.strip()
        if written.startswith("{"):
            value = literal(written)
        else:
            pairs = [part.partition("=") for part in written.split(",") if part.strip()]
            if all(equals for _, equals, _ in pairs):
                value = {key.strip(): item.strip() for key, _, item in pairs}
    if value == []:
        return {}
    if not isinstance(value, Mapping):
        raise Invalid(
            "must be a mapping. Write key=value,key=value or JSON (in single quotes on a host's line), "
            "or YAML in group_vars."
        )
    return value


def _options(setting: Setting, given: Mapping[Any, Any]) -> dict[str, Any]:
    for key in given:
        if key not in setting.options:
            near = get_close_matches(str(key), setting.options, 1)
            advice = f"Did you mean {near[0]}?" if near else f"It takes {', '.join(setting.options)}."
            raise Invalid(f"has an unknown key. {advice}")
    result = {}
    for key, option in setting.options.items():
        try:
            if given.get(key) is not None:
                secret_text = option.secret and option.type == "str"
                result[key] = password(given[key]) if secret_text else coerce(option, given[key])
            elif option.required:
                raise Invalid("is missing.")
            elif option.default:
                result[key] = option.default
        except Invalid as error:
            raise Invalid(f"has a key {key} that {error}") from None
    return result


def _plain(value: Any, depth: int = 1, is_text: bool = False) -> Any:
    if isinstance(value, Mapping | list | tuple) and depth > MAX_NESTING:
        raise Invalid(f"is nested more than {MAX_NESTING} deep.")
    if isinstance(value, Numeral):
        return _text_or_number(value, is_text)
    if isinstance(value, Mapping):
        return {
            untagged(key): _plain(item, depth + 1, bool(_TEXT_KEY.fullmatch(str(key))))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1, is_text) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    return float(value) if isinstance(value, float) else untagged(value)


def _text_or_number(numeral: Numeral, is_text: bool) -> Any:
    """Decides whether a numeral with no declared type is text or a number, and returns it in that form."""
    # A value with a colon, such as 2:50, stays text. YAML would read it as the base-60 number 170.
    if is_text or ":" in numeral:
        return untagged(numeral)
    if re.fullmatch(r"[1-9][0-9]*\.[0-9]*[1-9]0+", numeral):
        raise Invalid(
            "has a number that ends in 0 after its point, as 1.30 does. "
            "Quote it if it is a version, or else leave that 0 out."
        )
    return _plain(numeral.number)


def secrets_in(setting: Setting | None, value: Any, secret: bool = False) -> Iterator[str]:
    """Yields the secrets in a value: the values of `no_log` options, and the password in any URL."""
    secret = secret or bool(setting and setting.secret)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(setting.options.get(key) if setting else None, item, secret)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(setting, item, secret)
    elif isinstance(value, str) and value:
        if secret:
            yield value
        if login := re.match(r"\w+://[^/:@]*:(.+)@", value):
            yield from (login[1], unquote(login[1]))
