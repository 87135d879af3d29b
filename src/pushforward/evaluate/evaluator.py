"""One network under a block of laws, by the fastest evaluator that is shown to be accurate for each."""

import numpy as np

from pushforward.arrays import Floats, Ints, joined_ranges, running_bounds
from pushforward.evaluate.evaluation import body_and_head, evaluate, evaluate_quickly
from pushforward.evaluate.expansion import Depth
from pushforward.evaluate.kink_variance import variance_operations
from pushforward.evaluate.layered import suits
from pushforward.evaluate.members import CompiledMembers, all_compile
from pushforward.evaluate.work import network_operations
from pushforward.graph import ops
from pushforward.graph.network import Network
from pushforward.kernels.lanes import LINE
from pushforward.laws.rows import RowLaws

# Below this tolerance even the variates need double precision.
SINGLE_TOL = 2e-5
# Single precision is used if its round-off is below this share of tol times each output's spread.
_ROUND_OFF_SHARE = 0.05
# Double precision is slow, and a few points show the size of the round-off.
_DOUBLE_POINTS = 3
# Each output's surrogate costs a pass over the units.
_MOST_CONTROLLED = 4
# Knowing a surrogate's whole variance saves about so many points over tol.
_SAVED_POINTS = 8
# With more coordinates or outputs, tangents cost more than the units that they let the kernel skip.
_MOST_TANGENTS = 24

# Work for a point, in the operations of `evaluate.work`: to draw it, and each of its variates or inputs.
_POINT, _VARIATE, _FRAMED_INPUT, _DRAWN_INPUT, _HEAD = 200, 50, 250, 550, 1000
# What a multiply-add of the network costs in each evaluator.
_COMPILED, _LAYERED, _SINGLE, _DOUBLE = 0.5, 1, 2, 4


class Evaluator:
    """Maps runs of variates to outputs: by the compiled kernel, else in single precision, else in double.

    What follows the last layer, such as a softmax or a clip, is always in double precision.

    Args:
        trial: Typical variates [rank, LINE], at which the precisions are compared.
        depth: How far to expand a compiled network, where that is possible and pays.

    Attributes:
        single: [components]: whether each is evaluated in single precision.
        round_off: [components]: how far that may move the outputs, over their spread.
        origins, slopes: The points [components, outputs] about which controls are taken, and the surrogates' mean
            gradients [components, outputs, rank]; None if there are no controls.
        foreign_rows: How many rows a foreign model has been given so far.
        typical: The outputs and any controls [channels, components, LINE] at the trial.
    """

    def __init__(
        self, net: Network, laws: RowLaws, tol: float, trial: np.ndarray, depth: Depth = Depth.PLAIN
    ) -> None:
        self.net, self.laws, (self._body, self._head), count = net, laws, body_and_head(net), len(laws.rows)
        each, bounds = np.arange(count), np.arange(count + 1)
        coordinates = laws.coordinates(each, bounds, trial[:, None].repeat(count, axis=1))
        self.single = np.full(count, tol >= SINGLE_TOL and not net.is_foreign)
        self.round_off, self.foreign_rows = np.zeros(count), 0
        self._compiled, self.origins, self.slopes = None, None, None
        if self.single.any() and all_compile(self._body, laws.frames):
            middles = None if laws.is_normal else np.sort(coordinates)[..., LINE // 2].T
            self._compiled = CompiledMembers(self._body, laws, middles, self._attainable(depth, tol))
            self.origins, self.slopes = self._compiled.origins, self._compiled.slopes
        self.body_outputs = self._body.outputs.size
        self.channels = net.outputs.size * (1 if self.origins is None else 3)
        y = None
        if self.single.any():
            y = self._in_single(each, bounds, coordinates)
            x = laws.frames.at_points(coordinates[..., :_DOUBLE_POINTS].transpose(1, 2, 0).astype(np.float64))
            double = evaluate(self._body, x.reshape(-1, net.input_size)).reshape(-1, count, _DOUBLE_POINTS)
            round_off = _relative_round_off(y[: len(double)], double)
            self.single = round_off <= _ROUND_OFF_SHARE * tol
            self.round_off = np.where(self.single, 2 * round_off + 2.0**-21, 0.0)
        self.typical = self.finished(
            self._body_at(each, bounds, coordinates) if y is None or not self.single.all() else y
        )

    def __call__(self, components: Ints, bounds: Ints, z: np.ndarray) -> Floats:
        """The outputs, and then any controls, [channels, lines, LINE] at runs of variates [rank, lines, LINE]."""
        return self.finished(self.body(components, bounds, z))

    def body(self, components: Ints, bounds: Ints, z: np.ndarray) -> Floats:
        """The same before the head, which may be flat where this still shows a direction."""
        return self._body_at(components, bounds, self.laws.coordinates(components, bounds, z))

    def each(self, components: Ints, z: np.ndarray, head: bool = True) -> Floats:
        """[channels, components, n] at as many variates [rank, components, n] for each."""
        rank, count, n = z.shape
        lines = -(-n // LINE)
        padded = np.zeros((rank, count, lines * LINE), np.float32)
        padded[..., :n] = z
        y = (self if head else self.body)(
            components, np.arange(count + 1) * lines, padded.reshape(rank, -1, LINE)
        )
        return y.reshape(len(y), count, -1)[..., :n]

    @property
    def expands(self) -> bool:
        """Whether single precision goes through an expansion, and not through the network as it is."""
        return self._compiled is not None

    @property
    def compiled(self) -> bool:
        return self.expands and bool(self.single.all())

    @property
    def operations(self) -> float:
        """The work for one point."""
        rank = self.laws.rank
        drawing = _POINT + rank * (_VARIATE + _DRAWN_INPUT * (type(self.laws) is not RowLaws))
        if self.compiled:
            return drawing + _COMPILED * network_operations(self._body) + _HEAD * (self._head is not None)
        weight = _DOUBLE if not self.single.all() else _LAYERED if suits(self._body) else _SINGLE
        return drawing + _FRAMED_INPUT * rank + weight * network_operations(self.net)

    @property
    def threadsafe(self) -> bool:
        """Whether threads may share this. Other evaluators have their own, and other laws may run users' code."""
        return self.compiled and type(self.laws) is RowLaws

    def _attainable(self, depth: Depth, tol: float) -> Depth:
        outputs, laws = self._body.outputs.size, self.laws
        plain_normal = laws.is_normal and self._head is None
        if depth >= Depth.SURROGATE and plain_normal and outputs <= _MOST_CONTROLLED:
            ramps = sum(node.size for node in self._body.nodes if isinstance(node.op, ops.Rectifier))
            saved = (
                _SAVED_POINTS
                / tol
                * (_POINT + _VARIATE * laws.rank + _COMPILED * network_operations(self._body))
            )
            return depth if len(laws.rows) * variance_operations(ramps) <= saved else Depth.SURROGATE
        smooth = any(isinstance(node.op, ops.Smooth) for node in self._body.nodes)
        return (
            Depth.PLAIN
            if smooth or max(outputs, laws.frames.factors.shape[1]) > _MOST_TANGENTS
            else min(depth, Depth.TANGENTS)
        )

    @np.errstate(over="ignore", invalid="ignore")
    def _body_at(self, components: Ints, bounds: Ints, coordinates: np.ndarray) -> Floats:
        single, lengths, outputs = self.single[components], np.diff(bounds), self.body_outputs
        if not single.any():
            y = np.empty((outputs if self.origins is None else self.channels, *coordinates.shape[1:]))
        elif not np.isfinite((y := self._in_single(components, bounds, coordinates))[:outputs].sum()):
            single &= np.logical_and.reduceat(np.isfinite(y[:outputs]).all(axis=(0, 2)), bounds[:-1])
        if not single.all():
            lines = joined_ranges(bounds[:-1][~single], lengths[~single]) if single.any() else slice(None)
            x = self.laws.frames.inputs(
                components[~single], running_bounds(lengths[~single]), coordinates[:, lines]
            )
            self.foreign_rows += len(x) * self.net.is_foreign
            y[:outputs, lines], y[outputs:, lines] = evaluate(self._body, x).reshape(outputs, -1, LINE), 0
        return y

    def _in_single(self, components: Ints, bounds: Ints, coordinates: np.ndarray) -> Floats:
        if self._compiled is not None:
            return self._compiled(components, bounds, np.ascontiguousarray(coordinates))
        x = self.laws.frames.inputs(components, bounds, coordinates)
        return evaluate_quickly(self._body, x).reshape(-1, *coordinates.shape[1:])

    def keep_to_double(self) -> None:
        self.single[:], self.round_off[:] = False, 0

    def finished(self, y: Floats) -> Floats:
        """The outputs, from those of the `body`."""
        return (
            y
            if self._head is None
            else evaluate(self._head, y.reshape(len(y), -1).T).reshape(-1, *y.shape[1:])
        )


@np.errstate(all="ignore")
def _relative_round_off(single: Floats, double: Floats) -> Floats:
    """For each component, the largest difference of any output [outputs, components, points], over its spread.

    The spread comes from the smaller gaps between the values. It is about the standard deviation of a normal,
    and that of one peak where there are several. The result is a power of two, which hides the last digits.
    """
    ordered, third = np.sort(single), LINE // 3
    spread = 1.5 * (ordered[..., third:] - ordered[..., :-third]).min(axis=2)
    apart = abs(single[..., : double.shape[2]] - double).max(axis=2)
    return np.exp2(np.rint(np.log2(np.where(apart == 0, 0, apart / spread).max(axis=0))))
