"""The edgewise subdivision of a simplex (Edelsbrunner and Grayson, 2000), and quadratic interpolation on it."""

import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np

from pushforward.arrays import Floats


@cache
def edgewise_subdivision(dimension: int, parts: int) -> Floats:
    """The barycentric corners [parts^d, d + 1, d + 1] of the simplices that divide every edge into `parts`.

    They have equal volume, and repeating the subdivision makes no new shapes. In the coordinates of partial
    sums the simplex is parts >= x_1 >= ... >= x_d >= 0, and its pieces are monotone paths through unit cubes.
    """
    orders = np.array(list(itertools.permutations(range(dimension))))
    paths = np.pad(np.eye(dimension)[orders].cumsum(1), ((0, 0), (1, 0), (0, 0)))
    cubes = np.array(list(itertools.combinations_with_replacement(range(parts - 1, -1, -1), dimension)))
    sums = (cubes[:, None, None] + paths).reshape(-1, dimension + 1, dimension) / parts
    corners = -np.diff(sums, prepend=1, append=0)
    return corners[(corners > -1e-12).all(axis=(1, 2))]


class QuadraticElement(NamedTuple):
    """A quadratic on a simplex, known by its values at the vertices and then the midpoints of the edges.

    Attributes:
        nodes: Their barycentric coordinates [nodes, d + 1].
        gram: [nodes, nodes]: `v @ gram @ v` is the mean square of the quadratic with values v.
        projection: [nodes, d + 1]: `v @ projection` is the nearest affine function, at the vertices.
    """

    nodes: Floats
    gram: Floats
    projection: Floats


@cache
def quadratic_element(dimension: int) -> QuadraticElement:
    corners = range(dimension + 1)
    pairs = np.array([(i, i) for i in corners] + list(itertools.combinations(corners, 2)))
    powers = np.eye(dimension + 1, dtype=int)[pairs].sum(1)
    nodes = powers / 2
    # The mean of a monomial in barycentric coordinates is a moment of the flat Dirichlet law.
    factorials = np.array([1, 1, 2, 6, 24])[powers[:, None] + powers].prod(-1)
    monomial_gram = factorials * math.factorial(dimension) / math.factorial(dimension + 4)
    to_monomials = np.linalg.inv(nodes[:, pairs].prod(-1))
    gram = to_monomials.T @ monomial_gram @ to_monomials
    return QuadraticElement(nodes, gram, gram @ nodes @ np.linalg.inv(nodes.T @ gram @ nodes))
