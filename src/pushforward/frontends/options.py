"""What a user says about how to read a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pushforward.arrays import Floats, Shape


@dataclass(frozen=True)
class Options:
    """The arguments of `load`, and what a question adds to them.

    Attributes:
        likely_shape: That of the question's rows. It serves only if the source needs one and none is given.
        rows: [n, inputs] that the question will put to the model. A function may refuse others.
        labels: The names of the question's inputs, or of all its table's columns.
    """

    input_shape: Shape | None = None
    allow_pickle: bool = False
    example: Any = None
    fixed: Mapping[str, Any] = field(default_factory=dict)
    random: bool | None = None
    likely_shape: Shape | None = None
    rows: Floats | None = None
    labels: tuple[str | None, ...] | None = None
