"""A small dense network evaluated at many points in single precision, a point to a vector lane.

Only deviations from an `Expansion` are carried, so round-off is relative to the spread of the values and not to
their size. In each block of points, a unit that provably stays on its side is not computed, and one whose kink
turns out to be zero is not passed on.
"""

import math
from typing import Any

import numpy as np

from pushforward.arrays import Floats, Ints
from pushforward.errors import UnsupportedError
from pushforward.evaluate import tiles
from pushforward.evaluate.expansion import (
    GAP,
    REACH,
    SPREAD,
    Depth,
    Surrogate,
    expand,
    feeding_units,
)
from pushforward.evaluate.tiles import TILE
from pushforward.evaluate.work import network_operations
from pushforward.graph import ops
from pushforward.graph.indicators import Indicators, with_indicators
from pushforward.graph.lowering import can_lower, lower
from pushforward.graph.network import Network
from pushforward.graph.stages import (
    END,
    FIRST,
    KIND,
    RECTIFIER,
    SOURCE_END,
    SOURCE_FIRST,
    WEIGHTS_FIRST,
    Stages,
)
from pushforward.kernels.jit import inner_kernel, lean_kernel
from pushforward.kernels.lanes import (
    DOUBLE,
    LANES,
    LINE,
    Singles,
    Vector,
    across,
    lanewise,
    load,
    load_line,
    lowest_bit,
    maximum,
    multiply_add,
    repeat,
    set_lanes,
    store,
    zeros,
)
from pushforward.laws.parts import Embedding
from pushforward.laws.rows import Frames

# Larger networks do not stay in cache, and a library's matrix products are then the faster.
MOST_COMPILED_OPERATIONS = 2**19
_MOST_INPUTS = 1024
# Excesses below this have squares that vanish.
_TINY = 1e-18


class Compiled:
    """A network that `compiles`, in the coordinates of each of some frames, expanded about their `middles`.

    From `Depth.SURROGATE` on, the coordinates must be standard normal.
    """

    def __init__(self, net: Network, frames: Frames, middles: Floats | None, depth: Depth) -> None:
        lowered = _lowered(net)
        assert lowered is not None
        indicators, stages, weights = lowered
        x = frames.offsets if middles is None else frames.at_points(middles[:, None])[:, 0]
        at_middles = stages.entry[0] + (np.hstack([x, indicators.of(x)])[:, None] @ stages.entry[1:])[:, 0]
        by_input = stages.entry[1 : 1 + net.input_size]
        # In a plain chain, only the first stage reads the coordinates.
        last = np.flatnonzero(by_input.any(axis=0)).max(initial=0)
        reading = stages.layout[stages.layout[:, END].searchsorted(last, "right"), END]
        with np.errstate(over="ignore", invalid="ignore"):
            self.expansion = expand(stages, at_middles, frames.pull_back(by_input[:, :reading]), depth)
            leaks = stages.leak.astype(np.float32)
        self._middles = (
            np.zeros(frames.factors.shape[:2]) if middles is None else middles.astype(np.float64, order="C")
        )
        parameters = None if stages.piecewise_linear else leaks
        leaks = leaks if leaks.any() else leaks[:0]
        self._feeding = feeding_units(stages)
        self._network = stages.layout, weights, leaks, parameters, depth == Depth.PLAIN, self._feeding

    def __call__(
        self, frames: Ints, bounds: Ints, coordinates: np.ndarray, y: Floats | None = None
    ) -> Floats:
        """The outputs y [outputs, lines, LINE] at coordinates [coordinates, lines, LINE] in either precision.

        Lines `bounds[k]:bounds[k + 1]` are in frame `frames[k]`, or are left as they are if that is -1. With a
        surrogate, controls follow the outputs: those of the first moments about its mean, and then those of the second.
        """
        units, outputs = self.expansion.units.shape[2], self.expansion.outputs.shape[1]
        if y is None:
            y = np.empty((outputs * (1 if self.expansion.surrogate is None else 3), *coordinates.shape[1:]))
        rows = self._feeding + 2 * outputs + len(coordinates) + 2 * TILE
        spare = np.zeros((rows + 1) * LANES, np.float32)
        memory = spare[(-spare.ctypes.data & 63) // 4 :][: rows * LANES].reshape(rows, LANES)
        lists = np.empty((3, units + TILE), np.intp)
        _evaluate(
            *self._network, *self.expansion, self._middles, frames, bounds, coordinates, memory, lists, y
        )
        return y


def compiles(net: Network, frames: Frames | None = None) -> bool:
    """Whether `Compiled` takes the network and is the faster. Categories must be fixed within each frame."""
    if (lowered := _lowered(net)) is None:
        return False
    return frames is None or not len(lowered[0].columns) or not np.isin(frames.at, lowered[0].columns).any()


def _lowered(net: Network) -> tuple[Indicators, Stages, Singles] | None:
    def attempt() -> tuple[Indicators, Stages, Singles] | None:
        small = network_operations(net) <= MOST_COMPILED_OPERATIONS and net.input_size <= _MOST_INPUTS
        dense = not any(isinstance(node.op, ops.Conv | ops.MaxPool | ops.Softmax) for node in net.nodes)
        if not (small and dense and can_lower(net)):
            return None
        indicators = with_indicators(net)
        size = indicators.net.input_size
        try:
            stages = lower(indicators.net, Embedding(np.zeros(size), np.arange(size), np.ones(size)))
        except UnsupportedError:
            return None
        # Weight decay leaves weights whose products are subnormal, which many processors are slow at.
        weights = np.where(abs(stages.weights) > 1e-18, stages.weights, 0)
        with np.errstate(over="ignore"):
            return indicators, stages, weights.astype(np.float32)

    return net.memo("compiled stages", attempt)


@lean_kernel
def _evaluate(
    layout: Ints,
    weights: Singles,
    leaks: Singles,
    parameters: Singles | None,
    plain: bool,
    feeding: int,
    tangents: Singles,
    units: Singles,
    gains: Singles,
    outputs: Floats,
    surrogate: Surrogate | None,
    middles: Floats,
    frames: Ints,
    bounds: Ints,
    coordinates: np.ndarray,
    memory: Singles,
    lists: Ints,
    y: Floats,
) -> None:
    """An argument that is None takes its branches out of the kernel, which then compiles sooner."""
    hidden, rank, count = gains.shape[2], len(coordinates), outputs.shape[1]
    # `totals` are those of the outputs and then of their surrogates. A unit's excess is what it passes on beyond
    # its tangent, and is kept only for the `live` units, for which it is not zero.
    inputs, spare, totals = memory[:rank], memory[rank:], memory[rank + TILE :]
    excess, chosen, live, rows = totals[2 * count :], lists[0], lists[1], lists[2]
    for run in range(len(frames)):
        frame = frames[run]
        if frame < 0:
            continue
        own_tangents, own_units, own_gains = tangents[frame], units[frame], gains[0 if plain else frame]
        reach, width = own_tangents.shape[1], own_units.shape[1]
        for block in range(bounds[run], bounds[run + 1], LANES // LINE):
            lines, alive = min(LANES // LINE, bounds[run + 1] - block), 0
            length = _load_inputs(coordinates, block, lines, middles[frame], inputs)
            for k in range(count):
                tangent = _line(inputs[: rank * (hidden < reach)], own_tangents, hidden + k, reach)
                store(totals, (count + k) * LANES, store(totals, k * LANES, tangent))
            for stage in layout[:-1]:
                since, until = _sources(stage, live[:alive], rows)
                own = chosen[
                    : _choose(stage, own_units, length, excess[since : 0 if plain else until], chosen)
                ]
                for k in range(0, len(own), TILE):
                    tile, real = tiles.tile_at(own, k), len(own) - k
                    along = tiles.tangents_at(tile, own_tangents, inputs)
                    x = tiles.with_sources(tile, along, weights, rows[since:until], excess[since:])
                    if parameters is not None and stage[KIND] != RECTIFIER:
                        kinks = tiles.smooth_kinks(tile, x, own_units, stage[KIND], parameters, spare)
                    else:
                        kinks = tiles.rectifier_kinks(tile, x, own_units, leaks, plain)
                    tiles.add_kinks(tile, kinks, real, own_gains, totals)
                    if stage[FIRST] < feeding:
                        joined = tile + x + along + kinks
                        alive = tiles.pass_on(own_units, width, real, excess, live, alive, *joined)
                    if surrogate is not None:
                        if parameters is not None and stage[KIND] != RECTIFIER:
                            kinks = tiles.parabolas(own_units, width, *(tile + along))
                        elif since < until:
                            kinks = tiles.rectifier_kinks(tile, along, own_units, leaks, plain)
                        tiles.add_kinks(tile, kinks, real, surrogate.gains[frame], totals[count:])
            for k in range(count):
                for line in range(lines):
                    deviation = load_line(totals, k * LANES + line * LINE)
                    store(y[k], (block + line) * LINE, _shifted(deviation, outputs[frame, k]))
                if surrogate is not None:
                    store(spare, 0, _line(inputs, surrogate.slopes[frame, k], 0, 1))
                    mean, variance = surrogate.moments[frame, k, 0], surrogate.moments[frame, k, 1]
                    whole = surrogate.moments[frame, k, 2]
                    for line in range(lines):
                        value = load_line(totals, (count + k) * LANES + line * LINE)
                        first, second = _controls(value, load_line(spare, line * LINE), mean, variance, whole)
                        store(y[count + k], (block + line) * LINE, first)
                        store(y[2 * count + k], (block + line) * LINE, second)


@inner_kernel
def _load_inputs(coordinates: np.ndarray, block: int, lines: int, middle: Floats, inputs: Singles) -> float:
    """Copy the deviations of some lines from the middle, and return the length of the longest."""
    squares = zeros(inputs)
    for axis in range(len(coordinates)):
        for line in range(lines):
            x = load_line(coordinates, (axis * coordinates.shape[1] + block + line) * LINE)
            store(inputs, axis * LANES + line * LINE, multiply_add(x, 1.0, -middle[axis]))
        squares = _add_square(load(inputs, axis * LANES), squares)
    return math.sqrt(_greatest(squares))


@inner_kernel
def _line(inputs: Singles, slopes: Singles, first: int, step: int) -> Vector:
    total = zeros(inputs)
    for axis in range(len(inputs)):
        total = multiply_add(load(inputs, axis * LANES), repeat(slopes, first + axis * step), total)
    return total


@inner_kernel
def _sources(stage: Ints, live: Ints, rows: Ints) -> tuple[int, int]:
    """The stretch of the live units that a stage reads. The weight of source k on unit j is at `rows[k] + j`."""
    since, until = 0, len(live)
    while since < until and live[since] < stage[SOURCE_FIRST]:
        since += 1
    while since < until and live[until - 1] >= stage[SOURCE_END]:
        until -= 1
    for k in range(since, until):
        rows[k] = (
            stage[WEIGHTS_FIRST]
            - stage[FIRST]
            + (live[k] - stage[SOURCE_FIRST]) * (stage[END] - stage[FIRST])
        )
    return since, until


@inner_kernel
def _choose(stage: Ints, units: Singles, length: float, excess: Singles, chosen: Ints) -> int:
    """List the units of a stage that may matter at coordinates of this `length`, and count them."""
    squares, count, found = zeros(excess), units.shape[1], 0
    for source in range(len(excess)):
        squares = _add_square(load(excess, source * LANES), squares)
    pushed = math.sqrt(_greatest(squares)) + _TINY if len(excess) else 0.0
    for j in range(stage[FIRST], stage[END], LANES):
        spread, reach = load(units, SPREAD * count + j), load(units, REACH * count + j)
        gap = load(units, GAP * count + j)
        lanes = ~_stable(spread, reach, gap, length, pushed) & (1 << min(LANES, stage[END] - j)) - 1
        while lanes:
            chosen[found], found, lanes = j + lowest_bit(lanes), found + 1, lanes & lanes - 1
    return found


@lanewise
def _add_square(x: Vector, total: Vector) -> Vector:
    return x * x + total


@lanewise
def _greatest(x: Vector) -> Any:
    return across(maximum, x).to(DOUBLE)


@lanewise
def _stable(spread: Vector, reach: Vector, gap: Vector, length: Any, pushed: Any) -> Any:
    return set_lanes(spread * length + reach * pushed < gap)


@lanewise
def _shifted(deviation: Vector, origin: Any) -> Vector:
    return deviation.to(DOUBLE) + origin


@lanewise
def _controls(surrogate: Vector, line: Vector, mean: Any, variance: Any, whole: Any) -> tuple[Vector, Vector]:
    """Unless the `whole` square of the surrogate has a known mean, all of it that holds the line does."""
    centred, line = surrogate.to(DOUBLE) - mean, line.to(DOUBLE)
    rest = centred - line
    return centred, line * (centred + rest) + rest * rest * whole - variance
