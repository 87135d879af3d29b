"""A plot that goes to an image file, with no display needed."""

from pathlib import Path
from typing import TYPE_CHECKING

from pushforward.errors import ArgumentError
from pushforward.tables.atomic import check_writable, replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PlotFile:
    """Axes to draw on, and the file that they go to. A bad path is refused at once."""

    def __init__(self, path: Path) -> None:
        from matplotlib.figure import Figure

        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ArgumentError(f"Cannot tell the format of {path}. End its name in .png, .svg or .pdf.")
        check_writable(path)
        self._path, self._figure = path, Figure(figsize=(7, 4), layout="constrained")
        self.ax: Axes = self._figure.subplots()

    def save(self) -> None:
        with replacing(self._path) as file:
            self._figure.savefig(file, format=self._path.suffix[1:].lower(), dpi=150)
