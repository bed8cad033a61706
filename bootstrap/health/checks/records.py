"""Parses the JSON evidence files. People edit and truncate these files, so their structure is checked."""

import json
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints, is_typeddict

from bootstrap.host.files import FORMAT

T = TypeVar("T")


def parse(text: str, shape: type[T]) -> T:
    """Returns the parsed JSON. Raises ValueError if it is invalid, has a newer format or does not match `shape`."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("it is cut short, or is not JSON") from None
    if isinstance(record, dict) and isinstance(record.get("format"), int) and record["format"] > FORMAT:
        raise ValueError(f"it has format {record['format']}, and this bootstrap reads up to {FORMAT}")
    if not _fits(record, shape):
        raise ValueError("it does not have the fields that `collect` writes")
    return cast(T, record)


@cache
def _hints(shape: type) -> dict[str, Any]:
    return get_type_hints(shape)


def _fits(value: object, shape: Any) -> bool:
    if shape in (str, int, bool, NoneType):
        return isinstance(value, shape)
    if shape is float:
        return isinstance(value, int | float) and abs(value) < 1e11
    if is_typeddict(shape):
        return isinstance(value, dict) and all(
            _fits(value[name], inner) if name in value else name in shape.__optional_keys__
            for name, inner in _hints(shape).items()
        )
    origin, inner = get_origin(shape), get_args(shape)
    if origin in (UnionType, Union):
        return any(_fits(value, each) for each in inner)
    if origin is list:
        return isinstance(value, list) and all(_fits(each, inner[0]) for each in value)
    if origin is dict:
        return isinstance(value, dict) and all(_fits(each, inner[1]) for each in value.values())
    return shape is Any
