"""A small dense network expanded about the middle of each of a block of laws.

Every pre-activation is its value at the middle, a tangent that is linear in the coordinates, and what earlier
units add to that. An output is its tangent plus a sum of kinks: what each activation does beyond its own slope.
A kink is exactly zero for a rectifier that stays on its side.

The same kinks, taken along the tangents alone, give a surrogate whose mean under standard normal coordinates is
known. A parabola stands for the kink of a smooth unit.

Any middles and slopes would do. For a surrogate, a rectifier that often changes side passes on its mean and its
mean slope under the Gaussian of its tangent, which is PTPE of order 1. Later kinks then lie nearer the network's own.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pushforward.arrays import Floats
from pushforward.evaluate.kink_variance import Kinks, nonlinear_variance
from pushforward.graph.rules import SMOOTH
from pushforward.graph.stages import (
    END,
    FIRST,
    FIRST_SMOOTH,
    KIND,
    RECTIFIER,
    SMOOTH_KINDS,
    SOURCE_END,
    Stages,
)
from pushforward.kernels.functions import exp, normal_beyond
from pushforward.kernels.jit import lean_kernel
from pushforward.kernels.lanes import LANES, Singles, Vector, lanewise, load, store, where

# Rows of `Expansion.units`. A rectifier's LOW and HIGH are relative to its middle, its VALUE is 0 clamped to those,
# and INSIDE is the slope of that clamp. It cannot change side while its SPREAD times the length of the coordinates,
# plus its REACH times that of its sources' excesses, is below its GAP.
LOW, HIGH, VALUE, INSIDE, SLOPE, SPREAD, REACH, GAP = range(8)
# A smooth unit keeps its middle and half its curvature in place of the ends.
MIDDLE, BEND = LOW, HIGH
# A gap is narrowed by this share for round-off, and by this much for lengths whose squares vanish.
_SAFETY, _TINY = 1e-4, 1e-12
# A kink so many standard deviations out adds nothing to a mean in single precision.
_FARTHEST = 6.5
# A rectifier that changes side less often keeps its own value and slope, so that the kernel can skip it.
_OFTEN = 0.03


class Depth(IntEnum):
    """How far to expand. `PLAIN` takes all slopes as 0, which leaves a constant piece exactly constant.

    `MOMENTS` is a surrogate whose whole variance is known too, at a cost quadratic in the units.
    """

    PLAIN = 0
    TANGENTS = 1
    SURROGATE = 2
    MOMENTS = 3


class Surrogate(NamedTuple):
    """For each law and output: `tangent + gains @ kinks`.

    Attributes:
        gains: [laws, outputs, units].
        slopes: [laws, outputs, coordinates]: its mean gradient. The rest of it is uncorrelated with that line.
        moments: [laws, outputs, 3]: its mean, and its variance, which is that of the line alone unless the last is 1.
    """

    gains: Singles
    slopes: Singles
    moments: Floats


class Expansion(NamedTuple):
    """What the kernel needs of each law.

    Attributes:
        tangents: [laws, coordinates, units], or only the first units if the others have none.
        units: [laws, 8, units], followed by spare memory for a vector.
        gains: [laws or 1, outputs, units]: what each kink adds to each output.
        outputs: [laws, outputs], where all tangents and kinks are zero.
    """

    tangents: Singles
    units: Singles
    gains: Singles
    outputs: Floats
    surrogate: Surrogate | None


def feeding_units(stages: Stages) -> int:
    """How many of the first units a hidden stage may read."""
    return int(stages.layout[:-1, SOURCE_END].max(initial=0))


@np.errstate(all="ignore")
def expand(stages: Stages, middles: Floats, direct: Singles, depth: Depth) -> Expansion:
    """`middles` [laws, units] and `direct` [laws, coordinates, the first units] stand for `stages.entry`.

    Products are taken law by law, so that none depends on its neighbours even in the last digit.
    """
    (laws, count), tangents = middles.shape, direct
    if depth:
        tangents = np.zeros((laws, direct.shape[1], count), np.float32)
        tangents[..., : direct.shape[2]] = direct
    units, active = _with_spare((laws, 8, count)), np.empty((laws, 1, count))
    # The mean of each unit's kink along its tangent, and of the slope of that kink.
    means, turns = np.zeros((2, laws, count * (depth >= Depth.SURROGATE)), np.float32)
    for stage, (first, end, source_first, source_end, _, kind) in enumerate(stages.layout.tolist()):
        own, sources, matrix = slice(first, end), slice(source_first, source_end), stages.matrix(stage)
        pre = middles[:, own] + (active[..., sources] @ matrix)[:, 0]
        if depth:
            if len(matrix):
                passed = tangents[..., sources] * units[:, SLOPE, None, sources]
                tangents[..., own] += passed @ matrix.astype(np.float32)
            units[:, SPREAD, own] = np.sqrt(np.einsum("lcu,lcu->lu", tangents[..., own], tangents[..., own]))
        if kind == RECTIFIER:
            active[:, 0, own] = _rectifiers(stages, own, pre, units[..., own])
            if depth:
                _add_sides(stages.leak[own], matrix, first < feeding_units(stages), units[..., own])
        elif kind >= FIRST_SMOOTH:
            active[:, 0, own] = _smooth_units(kind, stages.leak[own], pre, units[..., own], bool(depth))
        if depth >= Depth.SURROGATE and end < count:
            means[:, own], turns[:, own] = _kink_moments(stages, own, kind, units)
            if kind == RECTIFIER and first < feeding_units(stages):
                active[:, 0, own] += _recentre(
                    stages.leak[own], units[..., own], means[:, own], turns[:, own]
                )
    gains = _gains(stages, units[:, SLOPE] if depth else np.zeros((1, count), np.float32))
    surrogate = _surrogate(stages, tangents, units, means, turns) if depth >= Depth.SURROGATE else None
    if surrogate is not None and depth == Depth.MOMENTS:
        for law in range(laws):
            surrogate.moments[law, :, 1] += _rest_variance(
                stages, tangents[law], units[law], surrogate.gains[law]
            )
        surrogate.moments[..., 2] = 1
    return Expansion(tangents, units, gains, pre, surrogate)


def _with_spare(shape: tuple[int, ...]) -> Singles:
    return np.zeros(math.prod(shape) + LANES, np.float32)[:-LANES].reshape(shape)


def _rectifiers(stages: Stages, own: slice, pre: Floats, units: Singles) -> Floats:
    """Fill in `units`, and return the activations."""
    low, high, leak = stages.low[own], stages.high[own], stages.leak[own]
    inside = np.minimum(np.maximum(pre, low), high)
    units[:, LOW], units[:, HIGH], units[:, VALUE] = low - pre, high - pre, inside - pre
    return inside + leak * (pre - inside) if leak.any() else inside


def _add_sides(leak: Floats, matrix: Floats, feeds: bool, units: Singles) -> None:
    """Fill in the slopes of rectifiers, and what it takes to change them."""
    units[:, INSIDE] = inside = units[:, VALUE] == 0
    units[:, SLOPE] = np.where(inside, 1, leak) if leak.any() else inside
    units[:, GAP] = np.minimum(abs(units[:, LOW]), abs(units[:, HIGH])) * np.float32(
        1 - _SAFETY
    ) - np.float32(_TINY)
    units[:, REACH] = np.sqrt(np.square(matrix).sum(axis=0))
    if feeds and len(matrix):
        # A unit that passes its sources on is needed whenever they have any excess.
        units[:, REACH] += (units[:, SLOPE] != 0) * np.float32(1e38)


def _smooth_units(kind: int, parameter: Floats, pre: Floats, units: Singles, sloped: bool) -> Floats:
    """The parabola meets the activation at the nodes of Gauss's three-point rule."""
    function = SMOOTH[SMOOTH_KINDS[kind - FIRST_SMOOTH]]
    active = function(pre, parameter)
    units[:, MIDDLE], units[:, VALUE] = pre, active
    if sloped:
        reach = np.maximum(math.sqrt(3) * units[:, SPREAD].astype(np.float64), 1e-4)
        below, above = function(pre - reach, parameter), function(pre + reach, parameter)
        units[:, SLOPE] = (above - below) / (2 * reach)
        units[:, BEND] = ((above + below) / 2 - active) / reach**2
    return active


def _gains(stages: Stages, slopes: Singles) -> Singles:
    """The derivatives [laws, outputs, units] of the outputs by the activations, if those have these `slopes`."""
    hidden, (laws, count) = stages.layout[-1, FIRST], slopes.shape
    gains = np.zeros((laws, count - hidden, hidden), np.float32)
    for stage, (first, end, source_first, source_end, _, _) in [*enumerate(stages.layout.tolist())][::-1]:
        # Weight decay leaves weights whose products are subnormal, which many processors are slow at.
        matrix = stages.matrix(stage).T
        matrix = np.where(abs(matrix) > 1e-18, matrix, 0).astype(np.float32, order="C")
        if first == hidden:
            gains[..., source_first:source_end] = matrix
        elif source_first < source_end:
            gains[..., source_first:source_end] += (
                gains[..., first:end] * slopes[:, None, first:end]
            ) @ matrix
    return gains


def _kink_moments(stages: Stages, own: slice, kind: int, units: Singles) -> tuple[Singles, Singles]:
    means, turns = (_with_spare((len(units), own.stop - own.start)) for _ in range(2))
    if kind >= FIRST_SMOOTH:
        return units[:, BEND, own] * units[:, SPREAD, own] ** 2, turns
    _mean_kinks(units, own.start, bool(np.isfinite(stages.high[own]).any()), means, turns)
    if stages.leak[own].any():
        kept = (1 - stages.leak[own]).astype(np.float32)
        return means * kept, turns * kept
    return means, turns


def _recentre(leak: Floats, units: Singles, means: Singles, turns: Singles) -> Singles:
    """Move rectifiers' `means` and `turns` into their values and slopes. Returns the change of the activations."""
    kept = (1 - leak).astype(np.float32)
    often = abs(turns) > _OFTEN * abs(kept)
    shift, turn = means * often, turns * often
    kept[kept == 0] = 1
    units[:, VALUE] += shift / kept
    units[:, INSIDE] += turn / kept
    units[:, SLOPE] += turn
    units[:, GAP] *= ~often
    means -= shift
    turns -= turn
    return shift


def _surrogate(
    stages: Stages, tangents: Singles, units: Singles, means: Singles, turns: Singles
) -> Surrogate:
    hidden = stages.layout[-1, FIRST]
    # A kink reaches the outputs through the later units' mean slopes.
    gains = _gains(stages, units[:, SLOPE] + turns)
    slopes = tangents[..., hidden:].mT + (gains * turns[:, None, :hidden]) @ tangents[..., :hidden].mT
    mean = (gains * means[:, None, :hidden]).sum(axis=2, dtype=float)
    return Surrogate(
        gains,
        np.ascontiguousarray(slopes),
        np.stack([mean, np.square(slopes, dtype=float).sum(axis=2), 0 * mean], axis=2),
    )


def _rest_variance(stages: Stages, tangents: Singles, units: Singles, gains: Singles) -> Floats:
    """That of one law's surrogates [outputs] about their lines. A clamp is two ramps, less something linear."""
    hidden, layout = gains.shape[1], stages.layout[:-1]
    spreads = np.linalg.norm(tangents[:, :hidden].astype(np.float64), axis=0)
    with_floor = np.maximum(spreads, _TINY**2)
    directions, smooth = (
        (tangents[:, :hidden] / with_floor).T,
        np.repeat(layout[:, KIND] >= FIRST_SMOOTH, layout[:, END] - layout[:, FIRST]),
    )
    ends = units[[LOW, HIGH], :hidden] / with_floor
    side, unit = np.nonzero((abs(ends) < _FARTHEST) & ~smooth & gains.any(axis=0))
    weights = gains[:, unit] * ((1 - stages.leak[unit]) * spreads[unit] * (1 - 2 * side))
    bends = (gains * units[BEND, :hidden] * spreads**2)[:, smooth]
    return nonlinear_variance(
        Kinks(directions[unit], weights, ends[side, unit]), Kinks(directions[smooth], bends)
    )


@lean_kernel
def _mean_kinks(units: Singles, first: int, two_sided: bool, means: Singles, turns: Singles) -> None:
    """A clamp is the identity, plus a ramp that falls to its low end, less one that rises from its high end."""
    (laws, rows, count), width = units.shape, means.shape[1]
    for law in range(laws):
        for j in range(0, width, LANES):
            at = law * rows * count + first + j
            spread = load(units, at + SPREAD * count)
            mean, turn = _ramp(load(units, at + LOW * count), spread)
            if two_sided:
                mean, turn = _less_ramp(load(units, at + HIGH * count), spread, mean, turn)
            store(means, law * width + j, mean)
            store(turns, law * width + j, turn)


@lanewise
def _ramp(end: Vector, spread: Vector) -> tuple[Vector, Vector]:
    """The mean of the part of a normal that lies past `end`, and its chance, with the sign of `end`."""
    distance = abs(end) / spread
    chance, density = normal_beyond(distance) * 0.5, exp(distance * distance * -0.5) * (2 * math.pi) ** -0.5
    mean, turn = spread * (density - distance * chance), where(end > 0.0, chance, -chance)
    return where(distance < _FARTHEST, mean, 0.0), where(distance < _FARTHEST, turn, 0.0)


@lanewise
def _less_ramp(end: Vector, spread: Vector, mean: Vector, turn: Vector) -> tuple[Vector, Vector]:
    own_mean, own_turn = _ramp(-end, spread)
    return mean - own_mean, turn + own_turn
