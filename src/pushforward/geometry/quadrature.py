"""Gauss rules along a polygon's edges, and the radial functions that normal integrals need there."""

import math

import numpy as np
from numpy.polynomial.legendre import leggauss

from pushforward.arrays import Floats
from pushforward.jit import lean_kernel

_MOST_NODES = 14
_STEP, _DEGREE, _TABLE_END = 0.25, 8, 80.0


def _gauss_rules() -> tuple[Floats, Floats, Floats]:
    """Nodes and weights on [0, 1] for each count of nodes, and the longest edge that the count can take.

    Every integrand is a mixture of Gaussians no narrower than the standard one, so its derivative of order 2n
    is at most (2n - 1)!! times its peak. The Gauss remainder then keeps the error under 1e-16 of the peak.
    """
    nodes, weights = np.zeros((2, _MOST_NODES + 1, _MOST_NODES))
    reach = np.zeros(_MOST_NODES + 1)
    for n in range(1, _MOST_NODES + 1):
        x, w = leggauss(n)
        nodes[n, :n], weights[n, :n] = (x + 1) / 2, w / w.sum()
        remainder = math.factorial(n) ** 4 / ((2 * n + 1) * math.factorial(2 * n) ** 3)
        reach[n] = (1e-16 / (remainder * math.prod(range(1, 2 * n, 2)))) ** (1 / (2 * n))
    return nodes, weights, reach


def _taylor_table(power: int, scale: float) -> Floats:
    """Taylor coefficients in q, at each step's middle, of `scale` times the mean of exp(-q u^power / 2), 0 < u < 1."""
    # Many short panels, because long Gauss rules lose their last digits.
    x, w = leggauss(12)
    u = ((x + 1) / 2 + np.arange(32)[:, None]).ravel() / 32
    rate, orders = u**power / 2, np.arange(_DEGREE + 1)
    decay = np.exp(-np.arange(_STEP / 2, _TABLE_END, _STEP)[:, None] * rate) * np.tile(w / w.sum() / 32, 32)
    derivatives = (decay[:, None, :] * (-rate) ** orders[:, None]).sum(-1)
    return scale * derivatives / np.cumprod(orders.clip(1))


_NODES, _WEIGHTS, _REACH = _gauss_rules()
_PLANAR = _taylor_table(1, 1 / (4 * math.pi))
_POTENTIAL = _taylor_table(2, (2 * math.pi) ** -1.5)


@lean_kernel
def _look_up(table: Floats, q: float) -> float:
    row = np.uint32(q * (1 / _STEP))
    x, value = q - (row + 0.5) * _STEP, table[row, _DEGREE]
    for order in range(_DEGREE - 1, -1, -1):
        value = value * x + table[row, order]
    return value


@lean_kernel
def planar_field(q: float) -> float:
    """(1 - exp(-q/2)) / (2 pi q). At q = |z|^2, z times this has the plane's normal density as divergence."""
    return _look_up(_PLANAR, q) if q < _TABLE_END else 1 / (2 * math.pi * q)


@lean_kernel
def potential(q: float) -> float:
    """erf(r / sqrt 2) / (4 pi r) at q = r^2: the potential of a standard normal charge in space."""
    return _look_up(_POTENTIAL, q) if q < _TABLE_END else 1 / (4 * math.pi * math.sqrt(q))


@lean_kernel
def potential_slope(q: float) -> float:
    """The derivative of `potential` with respect to q."""
    if q >= _TABLE_END:
        return -1 / (8 * math.pi * q * math.sqrt(q))
    row = np.uint32(q * (1 / _STEP))
    x, value = q - (row + 0.5) * _STEP, 0.0
    for order in range(_DEGREE, 0, -1):
        value = value * x + order * _POTENTIAL[row, order]
    return value


@lean_kernel
def place_nodes(corners: int, table: Floats) -> int:
    """Put Gauss nodes on an anticlockwise polygon's edges, and return how many.

    Rows 4 and 5 of `table` hold the corners' x and y. Rows 0 and 1 receive the nodes, and rows 2 and 3 the
    outward normal times each node's share of the edge's length.
    """
    filled = 0
    for corner in range(corners):
        following = corner + 1 if corner + 1 < corners else 0
        x, y = table[4, corner], table[5, corner]
        dx, dy = table[4, following] - x, table[5, following] - y
        length = math.sqrt(dx * dx + dy * dy)
        panels, n = 1, 1
        if length > _REACH[_MOST_NODES]:
            panels = 1 + int(length / _REACH[_MOST_NODES])
            dx, dy, length = dx / panels, dy / panels, length / panels
        for candidate in range(1, _MOST_NODES):
            n += _REACH[candidate] < length
        if filled + panels * n > table.shape[1]:
            raise MemoryError("A polygon's nodes have outgrown their workspace.")
        for panel in range(panels):
            for node in range(n):
                along, weight, at = panel + _NODES[n, node], _WEIGHTS[n, node], np.uint32(filled + node)
                table[0, at], table[1, at] = x + along * dx, y + along * dy
                table[2, at], table[3, at] = weight * dy, -weight * dx
            filled += n
    return filled
