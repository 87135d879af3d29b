"""Mass and moments of unit normals over intervals, polygons and polyhedra, to round-off.

The divergence theorem takes the mass to the faces and then to the edges, where the integrand is entire and a
short Gauss rule suffices. Stein's identity does the same for the moments. Each function adds, for the mixture
with `centres` [components, d] and `weights`, the integrals of p p^T with p = (1, z) to `out`; only the mass if
`out` is 1 x 1.
"""

import math

from pushforward.arrays import Floats, Ints
from pushforward.geometry.cells import NEIGHBOUR, Workspace
from pushforward.geometry.quadrature import place_nodes, planar_field, potential, potential_slope
from pushforward.jit import lean_kernel

Vector = tuple[float, float, float]


@lean_kernel
def normal_pdf(x: float) -> float:
    return math.exp(-x * x / 2) / math.sqrt(2 * math.pi)


@lean_kernel
def add_normal_integrals(
    points: Floats, links: Ints, centres: Floats, weights: Floats, work: Workspace, out: Floats
) -> None:
    """Integrate over a cell of up to three dimensions."""
    if points.shape[1] == 0:
        for weight in weights:
            out[0, 0] += weight
    elif points.shape[1] == 1:
        _add_interval(min(points[0, 0], points[1, 0]), max(points[0, 0], points[1, 0]), centres, weights, out)
    elif points.shape[1] == 2:
        _add_polygon(points, links, centres, weights, work.reals, out)
    else:
        _add_polyhedron(points, links, centres, weights, work, out)


@lean_kernel
def _add_interval(low: float, high: float, centres: Floats, weights: Floats, out: Floats) -> None:
    for k in range(len(weights)):
        c = centres[k, 0]
        a, b = low - c, high - c
        # Subtract the two smaller tails, which keeps the relative accuracy far out.
        near, far = (a, b) if a + b > 0 else (-b, -a)
        mass = (math.erfc(near / math.sqrt(2.0)) - math.erfc(far / math.sqrt(2.0))) / 2
        out[0, 0] += weights[k] * mass
        if len(out) > 1:
            first = weights[k] * (c * mass + normal_pdf(a) - normal_pdf(b))
            out[0, 1] += first
            out[1, 0] += first
            out[1, 1] += c * first + weights[k] * (mass + low * normal_pdf(a) - high * normal_pdf(b))


@lean_kernel
def _polygon_mass(table: Floats, nodes: int, cx: float, cy: float) -> float:
    mass = 0.0
    for node in range(nodes):
        x, y = table[0, node] - cx, table[1, node] - cy
        mass += (x * table[2, node] + y * table[3, node]) * planar_field(x * x + y * y)
    return mass


@lean_kernel
def _polygon_moments(table: Floats, nodes: int, cx: float, cy: float) -> tuple[float, ...]:
    """The integrals of 1, x, y, xx, xy and yy for the unit normal at (cx, cy)."""
    mass = sx = sy = sxx = sxy = syy = 0.0
    for node in range(nodes):
        x, y = table[0, node] - cx, table[1, node] - cy
        field = planar_field(x * x + y * y)
        density = 1 / (2 * math.pi) - (x * x + y * y) * field
        mass += (x * table[2, node] + y * table[3, node]) * field
        flow_x, flow_y = density * table[2, node], density * table[3, node]
        sx, sy = sx - flow_x, sy - flow_y
        sxx, sxy, syy = (
            sxx - flow_x * table[0, node],
            sxy - flow_x * table[1, node],
            syy - flow_y * table[1, node],
        )
    sx, sy = sx + cx * mass, sy + cy * mass
    return mass, sx, sy, sxx + mass + cx * sx, sxy + cx * sy, syy + mass + cy * sy


@lean_kernel
def _add_polygon(
    points: Floats, links: Ints, centres: Floats, weights: Floats, table: Floats, out: Floats
) -> None:
    previous, vertex, area = int(links[0, NEIGHBOUR, 1]), 0, 0.0
    for corner in range(len(points)):
        table[4, corner], table[5, corner] = points[vertex, 0], points[vertex, 1]
        area += points[previous, 0] * points[vertex, 1] - points[previous, 1] * points[vertex, 0]
        onward = links[vertex, NEIGHBOUR, 0]
        previous, vertex = vertex, onward if onward != previous else links[vertex, NEIGHBOUR, 1]
    nodes = place_nodes(len(points), table)
    for k in range(len(weights)):
        weight = weights[k] if area > 0 else -weights[k]
        if len(out) == 1:
            out[0, 0] += weight * _polygon_mass(table, nodes, centres[k, 0], centres[k, 1])
            continue
        mass, x, y, xx, xy, yy = _polygon_moments(table, nodes, centres[k, 0], centres[k, 1])
        for i, row in enumerate(((mass, x, y), (x, xx, xy), (y, xy, yy))):
            for j in range(3):
                out[i, j] += weight * row[j]


@lean_kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@lean_kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@lean_kernel
def _unit(a: Vector) -> Vector:
    scale = 1 / math.sqrt(_dot(a, a))
    return a[0] * scale, a[1] * scale, a[2] * scale


@lean_kernel
def _row(points: Floats, row: int) -> Vector:
    return points[row, 0], points[row, 1], points[row, 2]


@lean_kernel
def _minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@lean_kernel
def _add_polyhedron(
    points: Floats, links: Ints, centres: Floats, weights: Floats, work: Workspace, out: Floats
) -> None:
    walked, ring = work.integers[: 3 * len(points)], work.integers[3 * len(points) :]
    for edge in range(len(walked)):
        walked[edge] = 0
    for edge in range(len(walked)):
        # Turning the same way at every vertex walks round a face, anticlockwise as seen from inside.
        vertex, slot, corners = edge // 3, edge % 3, 0
        while not walked[3 * vertex + slot]:
            walked[3 * vertex + slot], ring[corners] = 1, vertex
            corners += 1
            previous, vertex = vertex, links[vertex, NEIGHBOUR, slot]
            arrived_by_first = links[vertex, NEIGHBOUR, 0] == previous
            slot = 2 if arrived_by_first else 0 if links[vertex, NEIGHBOUR, 1] == previous else 1
        if corners > 0:
            _add_face(points, ring[:corners], centres, weights, work.reals, out)


@lean_kernel
def _add_face(
    points: Floats, ring: Ints, centres: Floats, weights: Floats, table: Floats, out: Floats
) -> None:
    origin = _row(points, int(ring[0]))
    area, longest, last = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
    for vertex in ring[1:]:
        spoke = _minus(_row(points, int(vertex)), origin)
        area, last = _minus(area, _cross(spoke, last)), spoke
        longest = spoke if _dot(spoke, spoke) > _dot(longest, longest) else longest
    across = _cross(area, longest)
    if _dot(across, across) <= 1e-34 * _dot(longest, longest):
        return
    # The frame follows the longest spoke, since round-off can turn a sliver's normal any way.
    u, v = _unit(longest), _unit(across)
    inward = _cross(u, v)
    for corner in range(len(ring)):
        point = _row(points, int(ring[corner]))
        table[4, corner], table[5, corner] = _dot(point, u), _dot(point, v)
    nodes, level = place_nodes(len(ring), table), _dot(origin, inward)

    for k in range(len(weights)):
        centre = _row(centres, k)
        cx, cy, depth = _dot(centre, u), _dot(centre, v), _dot(centre, inward) - level
        mass = weights[k] * depth * _face_flux(table, nodes, cx, cy, depth * depth)
        out[0, 0] += mass
        if len(out) == 1:
            continue
        on_face, x, y, _, _, _ = _polygon_moments(table, nodes, cx, cy)
        density = weights[k] * normal_pdf(depth)
        for i in range(3):
            first = centre[i] * mass + density * inward[i] * on_face
            out[0, 1 + i] += first
            out[1 + i, 0] += first
            out[1 + i, 1 + i] += mass
            over_face = level * inward[i] * on_face + u[i] * x + v[i] * y
            for j in range(3):
                out[1 + i, 1 + j] += first * centre[j] + density * over_face * inward[j]


@lean_kernel
def _face_flux(table: Floats, nodes: int, cx: float, cy: float, depth_squared: float) -> float:
    """A face's share of the mass, for each unit of the centre's depth below it."""
    at_foot, flux = potential(depth_squared), 0.0
    for node in range(nodes):
        x, y = table[0, node] - cx, table[1, node] - cy
        q = x * x + y * y
        # Close to the foot of the perpendicular, the divided difference would cancel.
        slope = (
            (potential(depth_squared + q) - at_foot) / q
            if q > 1e-5
            else potential_slope(depth_squared + q / 2)
        )
        flux -= (x * table[2, node] + y * table[3, node]) * slope
    return flux
