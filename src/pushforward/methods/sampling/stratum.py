"""Sobol points of one `Component` through a small network, with a set-up of microseconds."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pushforward.arrays import Floats
from pushforward.graph.indicators import with_indicators
from pushforward.graph.network import Network
from pushforward.graph.stages import Stages
from pushforward.laws.parts import Embedding
from pushforward.methods.sampling.compiled import Compiled, compilable_stages
from pushforward.methods.sampling.component import Component
from pushforward.methods.sampling.directions import Rotation, pilot_points, slopes
from pushforward.methods.sampling.evaluation import body_and_head, evaluate
from pushforward.methods.sampling.exact import exact_outputs
from pushforward.methods.sampling.points import Points
from pushforward.methods.sampling.schedule import REPLICATES
from pushforward.methods.sampling.simd import Singles

# The points at which single precision is compared with double, and how much worse it may be at others.
_TRIAL_POINTS, _ROUND_OFF_MARGIN = 4, 8
# The pilot that finds the active directions takes this share of a first sample, in at most so many gradients.
_PILOT_SHARE, _FEWEST_GRADIENTS, _MOST_GRADIENTS = 0.15, 2, 64
_CHUNK_ENTRIES = 2**16


class Evaluator:
    """What all the components that go through one network share."""

    def __init__(self, net: Network) -> None:
        self.body, self._head = body_and_head(net)
        self.outputs = net.outputs.size
        self._indicators = with_indicators(self.body)
        size = self._indicators.net.input_size
        identity = Embedding(np.zeros(size), np.arange(size), np.ones(size))
        self._stages = compilable_stages(self._indicators.net, identity)

    def stages(self, frame: Floats) -> Stages | None:
        """The body in the coordinates of a component's `frame`, unless it cannot be compiled."""
        if self._stages is None:
            return None
        general, inputs = self._stages.entry, frame.shape[1]
        entry = frame @ general[1 : 1 + inputs]
        entry[0] += general[0]
        if len(self._indicators.values):
            entry[0] += self._indicators.of(frame[0]) @ general[1 + inputs :]
        return Stages(self._stages.layout, entry, *self._stages[2:])

    def finish(self, y: Floats) -> Floats:
        """The network's outputs [outputs, n] from those of its body."""
        return y if self._head is None else evaluate(self._head, y.T)


class Stratum:
    """`REPLICATES` independent replicates of a component's outputs, rotated into its active directions.

    `number` sets it apart from the other strata of that `seed`. `points` is how many of each replicate will be
    asked for at first.

    Attributes:
        drawn: How many points of each replicate have been drawn.
        round_off: An allowance [outputs] for the error of any value drawn.
    """

    def __init__(
        self, evaluator: Evaluator, component: Component, seed: int, number: int, points: int
    ) -> None:
        self._evaluator, self._component = evaluator, component
        self._points = Points(component.rank, seed)
        self._replicates = range(number * REPLICATES, (number + 1) * REPLICATES)
        gradients = min(int(_PILOT_SHARE * REPLICATES * points / (component.rank + 1)), _MOST_GRADIENTS)
        self._fold(component)
        if component.rank > 1 and gradients >= _FEWEST_GRADIENTS:
            found = slopes(self._at_variates, pilot_points(component.rank, gradients))
            self._fold(component.rotated(Rotation.onto(found.reshape(-1, component.rank))))
        self.drawn, self.round_off = 0, np.zeros(evaluator.outputs)

    def draw(self, stop: int) -> Floats:
        """The outputs [outputs, replicates, stop - drawn] that bring each replicate to `stop` points."""
        start, self.drawn = self.drawn, stop
        step = 1 << (_CHUNK_ENTRIES // (REPLICATES * len(self._component.frame))).bit_length()
        blocks = [self._block(first, min(first + step, stop)) for first in range(start, stop, step)]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=2)

    def _block(self, start: int, stop: int) -> Floats:
        coordinates = self._component.coordinates(self._points.normal_singles(self._replicates, start, stop))
        y = self._evaluator.finish(self._body(coordinates))
        if start == 0 and self._stages is not None:
            exact = exact_outputs(*self._stages, coordinates[:, :_TRIAL_POINTS].copy())
            apart = y[:, :_TRIAL_POINTS] - self._evaluator.finish(exact)
            self.round_off = _ROUND_OFF_MARGIN * abs(apart).max(axis=1)
        return y.reshape(-1, REPLICATES, stop - start)

    def _fold(self, component: Component) -> None:
        self._component, self._stages = component, self._evaluator.stages(component.frame)
        self._body: Callable[[Singles], Floats] = (
            partial(_in_torch, self._evaluator.body, component.frame)
            if self._stages is None
            else Compiled.of(self._stages)
        )

    def _at_variates(self, z: Floats) -> Floats:
        return self._body(self._component.coordinates(z.astype(np.float32)))


def _in_torch(net: Network, frame: Floats, coordinates: Singles) -> Floats:
    return evaluate(net, frame[0] + coordinates.T @ frame[1:])
