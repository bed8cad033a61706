"""Which known name a mistyped one stands for."""

import re
from collections.abc import Collection
from difflib import get_close_matches

# In a shorter name, one other letter often makes another word: rack and rank, cni and cri.
_SHORTEST_WITH_ONE_SLIP = 6
_SHORTEST_WITH_TWO_SLIPS = 14


def slip_of(name: str, known: Collection[str], most_slips: int = 2) -> str | None:
    """The name that was all but certainly meant: in other case or separators, reordered, or a letter or two off."""
    letters, words = _letters(name), sorted(re.split(r"[\W_]+", name.lower()))
    for candidate in known:
        if _letters(candidate) == letters or sorted(candidate.lower().split("_")) == words:
            return candidate
    for slips, shortest in enumerate((_SHORTEST_WITH_ONE_SLIP, _SHORTEST_WITH_TWO_SLIPS)[:most_slips], 1):
        for candidate in known:
            if len(candidate) >= shortest and _is_within(slips, letters, _letters(candidate)):
                return candidate
    return None


def resembling(name: str, known: Collection[str], likeness: float = 0.8) -> str | None:
    """A name that may have been meant."""
    return next(iter(get_close_matches(name, known, 1, likeness)), None)


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _is_within(slips: int, one: str, other: str) -> bool:
    """A slip is a letter that is missing, added, replaced, or swapped with the next."""
    if abs(len(one) - len(other)) > slips:
        return False
    first = next((n for n, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), None)
    if first is None:
        return True
    one, other = one[first:], other[first:]
    fixed = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[1::-1]:
        fixed.append((one[2:], other[2:]))
    return slips > 0 and any(_is_within(slips - 1, *pair) for pair in fixed)
