"""Matching the names that users type to those of columns, keys and outputs."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

from pushforward.errors import TableError

_MOST_LISTED = 40
_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{SOFT HYPHEN}"))


def folded(name: object) -> str:
    """What is left of a name when case, invisible characters, and spaces against underscores do not count."""
    text = unicodedata.normalize("NFKC", str(name)).casefold().translate(_INVISIBLE)
    return "_".join(text.replace("_", " ").split())


def listed(names: Iterable[object]) -> str:
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - _MOST_LISTED} more" if len(quoted) > _MOST_LISTED else ""
    return ", ".join(quoted[:_MOST_LISTED]) + more if quoted else "none"


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence that names the nearest of `known`, or else all of them."""
    by_folded = {folded(other): other for other in known}
    nearest = difflib.get_close_matches(folded(name), by_folded, n=1, cutoff=0.5)
    return f"Did you mean {by_folded[nearest[0]]!r}?" if nearest else f"The choices are {listed(known)}."


class Names:
    """A sequence of names that is searched by exact spelling first, and then by `folded` spelling."""

    def __init__(self, names: Iterable[object], noun: str) -> None:
        self.names = [str(name) for name in names]
        self._noun = noun
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self._positions.setdefault(folded(name), []).append(position)

    def find(self, name: str) -> int | None:
        alike = self._positions.get(folded(name), [])
        found = [position for position in alike if self.names[position] == name] or alike
        if len(found) > 1:
            places = " and ".join(str(position + 1) for position in found)
            raise TableError(f"{name!r} could be {self._noun} {places}. Give each a name of its own.")
        return found[0] if found else None

    def require(self, name: str, purpose: str) -> int:
        position = self.find(name)
        if position is None:
            raise TableError(f"There is no {self._noun} {name!r} {purpose}. {suggestion(name, self.names)}")
        return position
