"""A step function that lies above a density on the unit cube, and draws that follow it."""

from collections.abc import Callable

import numpy as np

from pushforward.arrays import Floats

# The grid's nodes along each side, by dimension: between 16 thousand and a million in all.
NODES = {1: 16385, 2: 513, 3: 65, 4: 29, 5: 15, 6: 10}


class Envelope:
    """On each cell of a grid, the density's largest value at a corner plus a margin.

    The margin is the size of the second differences. That is eight times what a smooth density can rise
    between nodes, and beside a jump it is the whole jump.

    Attributes:
        mass: The envelope's integral, which is 0 if the density is 0 at every node.
    """

    def __init__(self, density: Callable[[Floats], Floats], dimensions: int) -> None:
        side = np.linspace(0, 1, NODES[dimensions])
        nodes = np.stack(np.meshgrid(*[side] * dimensions, indexing="ij", copy=False), axis=-1)
        values = density(nodes.reshape(-1, dimensions)).reshape(nodes.shape[:-1])
        heights = values * (1 + 1e-12)
        for axis in range(dimensions):
            ends = [(int(k == axis),) * 2 for k in range(dimensions)]
            heights += np.pad(abs(np.diff(values, 2, axis=axis)), ends, mode="edge")
        for _ in range(dimensions):
            heights = np.moveaxis(np.maximum(heights[1:], heights[:-1]), 0, -1)
        self._cells, self._heights, self.mass = len(side) - 1, heights.ravel(), float(heights.mean())
        # For each axis, the running mass along it within each cell of the axes before it.
        self._running = []
        for _ in range(dimensions):
            rows = heights.reshape(-1, self._cells)
            self._running.append(np.pad(rows.cumsum(axis=1), [(0, 0), (1, 0)]))
            heights = self._running[-1][:, -1]
        self._running.reverse()

    def draw(self, u: Floats) -> tuple[Floats, Floats]:
        """Points [n, d] that follow the envelope, for uniform u [n, d] inside (0, 1); and its heights there.

        Each coordinate is a quantile given the cells of those before it, which keeps Sobol points even.
        """
        points, cell = np.empty_like(u), np.zeros(len(u), np.intp)
        for axis, running in enumerate(self._running):
            target = u[:, axis] * running[cell, -1]
            low, high = np.zeros_like(cell), np.full_like(cell, self._cells)
            for _ in range((self._cells - 1).bit_length()):
                middle = (low + high) // 2
                past = running[cell, middle] <= target
                low, high = np.where(past, middle, low), np.where(past, high, middle)
            start, end = running[cell, low], running[cell, low + 1]
            within = np.divide(target - start, end - start, out=np.zeros(len(u)), where=end > start)
            points[:, axis], cell = (low + within) / self._cells, cell * self._cells + low
        return points, self._heights[cell]

    def heights(self, points: Floats) -> Floats:
        cells = np.minimum((points * self._cells).astype(np.intp), self._cells - 1)
        return self._heights[np.ravel_multi_index(tuple(cells.T), (self._cells,) * points.shape[1])]
