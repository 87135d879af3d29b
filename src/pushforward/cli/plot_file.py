"""A plot that goes to an image file, with no display needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pushforward.errors import ArgumentError
from pushforward.tables.atomic import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@contextmanager
def plot_file(path: Path) -> Iterator["Axes"]:
    """Axes to draw on, saved when the block ends. A bad path is refused before it starts."""
    from matplotlib.figure import Figure

    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ArgumentError(f"Cannot tell the format of {path}. End its name in .png, .svg or .pdf.")
    figure = Figure(figsize=(7, 4), layout="constrained")
    with replacing(path) as file:
        yield figure.subplots()
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
