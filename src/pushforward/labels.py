"""Matching the labels of users' containers to each other, and to a model's features and outputs."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import TypeAlias

from pushforward.errors import ArgumentError

Labels: TypeAlias = tuple[str, ...]

_MOST_QUOTED = 8


def is_numbering(labels: Labels) -> bool:
    """Whether these are rising whole numbers, such as pandas gives to what has no labels."""
    return all(map(str.isdecimal, labels)) and all(a < b for a, b in pairwise(map(int, labels)))


def label_order(
    labels: Labels, wanted: Labels, name: str, whose: str, error: type[ArgumentError] = ArgumentError
) -> list[int] | None:
    """The position among `labels` of each of `wanted`; None if nothing is to move.

    A mere numbering names nothing, and so counts only against the same numbers in another order.
    """
    if labels == wanted:
        return None
    known, own = set(wanted), set(labels)
    if known != own and (is_numbering(labels) or is_numbering(wanted)):
        return None
    faults = []
    if unknown := [label for label in labels if label not in known]:
        faults.append(f"it has {quoted(unknown)}")
    if missing := [label for label in wanted if label not in own]:
        faults.append(f"it lacks {quoted(missing)}")
    if repeated := [label for each in (labels, wanted) for label, n in Counter(each).items() if n > 1]:
        faults.append(f"{quoted(dict.fromkeys(repeated))} stands more than once")
    if faults:
        raise error(
            f"The labels of {name} do not match those of {whose}: {', and '.join(faults)}. "
            f"Label it with {quoted(wanted)}, in any order."
        )
    position = {label: k for k, label in enumerate(labels)}
    return [position[label] for label in wanted]


def quoted(labels: Iterable[str]) -> str:
    shown = [f"{label!r:.60}" for label in labels]
    more = f" and {len(shown) - _MOST_QUOTED} more" if len(shown) > _MOST_QUOTED else ""
    return ", ".join(shown[:_MOST_QUOTED]) + more
