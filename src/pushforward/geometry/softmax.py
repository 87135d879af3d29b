"""The integral of the softmax of piecewise affine scores over a mesh, with a bound on its error.

On each piece the softmax is expanded to second order and integrated against the piece's exact moments. Along
a step d whose entries span R, its third derivative is at most R^3 min(0.39, 2.75 e), where 1 - e is the leading
class's probability. Pieces are halved until that remainder is small enough. Classes that have no
chance on a piece are left out there, so that a sharp border between two classes is cut along one direction only.
"""

import math

import numpy as np

from pushforward.arrays import Floats, Ints
from pushforward.geometry.cells import Workspace, bisect, centroid, copy_cell, measure_heights
from pushforward.geometry.mesh import Mesh, integrate
from pushforward.jit import kernel, lean_kernel

_DEEPEST = 200


@kernel
def integrate_softmax(
    mesh: Mesh, scores: Floats, tol: float, allowance: float, most: int, work: Workspace
) -> tuple[Floats, float, int]:
    """The integral [classes] for `scores` [cells, classes, 1 + d], its error bound, and the cuts made.

    The bound is at most `tol` times the mesh's mass, plus `allowance`, which lets light pieces stay large.
    It is infinite if that takes more than `most` cuts.
    """
    classes, width = scores.shape[1], scores.shape[2]
    total, bound, cuts = np.zeros(classes), 0.0, 0
    middle, plane, moments = np.empty(width - 1), np.empty(width), np.empty((width, width))
    softmax, slopes, rivals = (
        np.empty(classes),
        np.empty((classes, width - 1)),
        np.empty(classes, dtype=np.int64),
    )
    stack, allowances = np.empty((_DEEPEST, 2), dtype=np.int64), np.empty(_DEEPEST)
    for cell in range(len(scores)):
        start, end = mesh.starts[cell], mesh.starts[cell + 1]
        stack[0] = (0, copy_cell(mesh.points[start:end], mesh.links[start:end], work.points, work.links))
        allowances[0], top = allowance / len(scores), 1
        while top:
            top -= 1
            first, count = stack[top]
            points = work.points[first : first + count]
            centroid(points, middle)
            n, doubt, ignored = _find_rivals(points, scores[cell], middle, tol / 2 / classes, rivals)
            _expand(scores[cell], rivals[:n], middle, softmax, slopes)
            span = _span(points, scores[cell], rivals[:n], middle, plane)
            mass = max(integrate(points, work.links[first : first + count], mesh, cell, work, moments), 0.0)
            _centre_moments(moments, middle)
            squared_span = min(span * span * mass, 2 * _scatter(slopes[:n], moments))
            remainder = min(0.39, 2.75 * doubt) / 6 * span * max(squared_span, 0.0)
            error = min(remainder, doubt * mass) + ignored * mass
            if error > tol * mass + allowances[top] and top + 1 < _DEEPEST:
                if cuts == most:
                    return total, np.inf, cuts
                lowest, highest = measure_heights(points, plane, 0.0, work.heights)
                measure_heights(points, plane, (lowest + highest) / 2, work.heights)
                lower, upper = bisect(work, first, count)
                if lower and upper:
                    stack[top], stack[top + 1] = (first, lower), (first + lower, upper)
                    allowances[top] = allowances[top + 1] = allowances[top] / 2
                    top, cuts = top + 2, cuts + 1
                    continue
            _add_expansion(rivals[:n], softmax, slopes, moments, remainder <= doubt * mass, total)
            bound += error
    return total, bound, cuts


@lean_kernel
def _score(plane: Floats, z: Floats) -> float:
    value = plane[0]
    for axis in range(len(z)):
        value += plane[1 + axis] * z[axis]
    return value


@lean_kernel
def _find_rivals(
    points: Floats, scores: Floats, middle: Floats, negligible: float, rivals: Ints
) -> tuple[int, float, float]:
    """List the classes that matter on a piece, the leader at its middle first.

    Returns their number, the most that the leader lacks of 1 among them, and the most that the others have.
    """
    leader = 0
    for k in range(len(scores)):
        leader = k if _score(scores[k], middle) > _score(scores[leader], middle) else leader
    rivals[0], count, odds, ignored = leader, 1, 0.0, 0.0
    for k in range(len(scores)):
        lead = -np.inf
        for vertex in range(len(points) if k != leader else 0):
            lead = max(lead, _score(scores[k], points[vertex]) - _score(scores[leader], points[vertex]))
        best_odds = math.exp(min(lead, 50.0))
        if best_odds > negligible:
            rivals[count], count, odds = k, count + 1, odds + best_odds
        else:
            ignored += best_odds
    return count, odds / (1 + odds), ignored


@lean_kernel
def _expand(scores: Floats, rivals: Ints, z: Floats, softmax: Floats, slopes: Floats) -> None:
    """Fill in the rivals' softmax at z, and the gradient of its logarithm."""
    highest, total = _score(scores[rivals[0]], z), 0.0
    for k in range(len(rivals)):
        softmax[k] = math.exp(_score(scores[rivals[k]], z) - highest)
        total += softmax[k]
    for k in range(len(rivals)):
        softmax[k] /= total
    for axis in range(len(z)):
        mean = 0.0
        for k in range(len(rivals)):
            mean += softmax[k] * scores[rivals[k], 1 + axis]
        for k in range(len(rivals)):
            slopes[k, axis] = scores[rivals[k], 1 + axis] - mean


@lean_kernel
def _span(points: Floats, scores: Floats, rivals: Ints, middle: Floats, plane: Floats) -> float:
    """The most that a difference of two rivals' scores changes from the middle.

    `plane` receives that difference, across which the piece is best cut.
    """
    span, rising, falling = 0.0, 0, 0
    for vertex in range(len(points)):
        lowest, highest, low, high = np.inf, -np.inf, 0, 0
        for k in rivals:
            change = _score(scores[k], points[vertex]) - _score(scores[k], middle)
            lowest, low = (change, k) if change < lowest else (lowest, low)
            highest, high = (change, k) if change > highest else (highest, high)
        if highest - lowest > span:
            span, rising, falling = highest - lowest, high, low
    for term in range(len(plane)):
        plane[term] = scores[rising, term] - scores[falling, term]
    return span


@lean_kernel
def _centre_moments(moments: Floats, middle: Floats) -> None:
    """Turn the integrals of (1, z)(1, z)^T into those of (1, z - middle)(1, z - middle)^T."""
    for i in range(len(middle)):
        for j in range(len(moments)):
            moments[1 + i, j] -= middle[i] * moments[0, j]
    for j in range(len(middle)):
        for i in range(len(moments)):
            moments[i, 1 + j] -= middle[j] * moments[i, 0]


@lean_kernel
def _mean_square(slope: Floats, moments: Floats) -> float:
    total = 0.0
    for i in range(len(slope)):
        for j in range(len(slope)):
            total += slope[i] * slope[j] * moments[1 + i, 1 + j]
    return total


@lean_kernel
def _scatter(slopes: Floats, moments: Floats) -> float:
    """The integral of the sum of squared changes of log-probability: at least half the squared span's."""
    total = 0.0
    for k in range(len(slopes)):
        total += _mean_square(slopes[k], moments)
    return total


@lean_kernel
def _add_expansion(
    rivals: Ints, softmax: Floats, slopes: Floats, moments: Floats, second_order: bool, total: Floats
) -> None:
    variance = 0.0
    for k in range(len(rivals)):
        variance += softmax[k] * _mean_square(slopes[k], moments)
    for k in range(len(rivals)):
        weight = moments[0, 0]
        if second_order:
            weight += (_mean_square(slopes[k], moments) - variance) / 2
            for axis in range(slopes.shape[1]):
                weight += slopes[k, axis] * moments[0, 1 + axis]
        total[rivals[k]] += softmax[k] * weight
