"""What a variable's Jinja may read, and how much work that makes. Nothing is rendered here."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jinja2
from ansible.parsing.vault import EncryptedString

JINJA = re.compile(r"\{[{%#]")
# A template that names one of these may give each host a different value.
_PER_HOST = frozenset({"inventory_hostname", "inventory_hostname_short", "vars", "varnames"})
_LOOKUPS = frozenset({"lookup", "query", "q"})
_OVER_HOSTVARS = re.compile(
    r"extract|\bin hostvars(?![\[.])|hostvars *(\||\.values|\.items)|for .* in groups"
)
# Stands among a template's words if it goes through other hosts' variables.
_WALKS = "(walks)"
# Reading another host's variables takes Ansible about this many times as long as reading its name.
_HOSTVARS_COST = 50


@dataclass(frozen=True)
class Reads:
    # Every word of the templates, in which a name may also stand as text or as another host's variable.
    words: frozenset[str]
    # The variables of the host itself: more than it reads, never fewer.
    own: frozenset[str]

    def is_same_for(self, host_variables: Mapping[str, Any]) -> bool:
        """Whether a host with these variables of its own gets the value that the rest of its groups get."""
        return self.own.isdisjoint(_PER_HOST) and self.own.isdisjoint(host_variables)

    def steps(self, groups: Mapping[str, Sequence[str]]) -> int:
        """An estimate of the other hosts' names that one rendering goes through."""
        walks_hostvars = "hostvars" in self.own and _WALKS in self.words
        if not walks_hostvars and "groups" not in self.own:
            return 0
        named = [word for word in self.words if word in groups] or ["all"]
        return sum(len(groups[name]) for name in named) * (_HOSTVARS_COST if walks_hostvars else 1)


def texts(value: Any) -> Iterator[Any]:
    if isinstance(value, str | EncryptedString):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)


def reads(name: str, values: Mapping[str, Any]) -> Reads:
    """Follows the variable's templates into those of the variables that they name."""

    def follow(part: int) -> frozenset[str]:
        found, pending = {name}, [name]
        while pending:
            for leaf in texts(values.get(pending.pop())):
                if isinstance(leaf, str) and JINJA.search(leaf):
                    new = _words_and_variables(leaf)[part] - found
                    found |= new
                    pending += new
        return frozenset(found)

    return Reads(follow(0), follow(1))


@lru_cache(maxsize=1024)
def _words_and_variables(template: str) -> tuple[frozenset[str], frozenset[str]]:
    words = frozenset(re.findall(r"\w+", template))
    words |= {_WALKS} if _OVER_HOSTVARS.search(template) else set()
    # A lookup takes a variable's name as text.
    if not words.isdisjoint(_LOOKUPS):
        return words, words
    try:
        tree = jinja2.Environment().parse(template)
    except (jinja2.TemplateSyntaxError, RecursionError):
        return words, words
    return words, frozenset(node.name for node in tree.find_all(jinja2.nodes.Name))
