"""A network's outputs at the points of a law, by the fastest evaluator that is shown to be accurate."""

import numpy as np
import torch
from scipy.special import ndtr

from pushforward.arrays import Floats, Ints
from pushforward.errors import UnsupportedError
from pushforward.graph import ops
from pushforward.graph.lowering import can_lower, lower
from pushforward.graph.network import Network
from pushforward.jit import kernel
from pushforward.laws.base import Law
from pushforward.laws.joint import Joint
from pushforward.laws.marginals import Continuous
from pushforward.laws.parts import Embedding, UniformCube, UnitNormals
from pushforward.methods.sampling.compiled import Compiled
from pushforward.methods.sampling.directions import Rotation, pilot_points, slopes
from pushforward.methods.sampling.evaluation import body_and_head, checked_outputs, evaluate
from pushforward.methods.sampling.exact import COMPILED_KINDS, exact_outputs
from pushforward.methods.sampling.points import Points
from pushforward.methods.sampling.simd import Singles
from pushforward.methods.sampling.work import network_operations

# Single precision is used if its round-off is below this share of tol times each output's spread.
_ROUND_OFF_SHARE = 0.05
_TRIAL_POINTS = 12
# Below this tolerance even the variates need double precision.
_SINGLE_TOL = 2e-5
# Larger networks do not stay in cache, and torch's matrix products are then the faster.
_MOST_COMPILED_OPERATIONS = 2**19


class Sampler:
    """Maps points to outputs: by a compiled kernel, else by torch in single precision, else in double.

    A normal or uniform law is sampled in its own coordinates. Sobol points are rotated into the active
    directions of a normal or a copula; for other laws that costs the means what it gains the probabilities.

    Attributes:
        chunk: How many points to ask for at a time.
    """

    def __init__(self, net: Network, law: Law, tol: float, seed: int, sobol: bool) -> None:
        self._net, self._law, self._tol = net, law, tol
        self._body, self._head = body_and_head(net)
        self._embedding, self._normal = _own_coordinates(law)
        self._points = Points(law.variates, seed, sobol)
        self._rotation: Rotation | None = None
        self._origin = np.empty(0)
        self._compiled = self._compile() if tol >= _SINGLE_TOL else None
        self._single = self._compiled is not None or (tol >= _SINGLE_TOL and self._single_suffices())
        self._checked_for_point_masses = False
        self.chunk = max(8, min(2**17 // self._points.dimension, 2**21 // (law.size + net.outputs.size)))
        self._scores = self._normal or (self._embedding is None and _is_copula(law))
        if sobol and self._scores:
            self._rotate()

    @property
    def threadsafe(self) -> bool:
        """Whether threads may share `outputs`. Torch has its own, and other laws may run the user's code."""
        return self._embedding is not None and self._compiled is not None and self._checked_for_point_masses

    @property
    def operations(self) -> float:
        """The work for one point."""
        variates = 200 + self._points.dimension * (50 if self._embedding is not None else 600)
        if self._compiled is None:
            return variates + network_operations(self._net) * (2 if self._single else 4)
        return variates + 0.5 * network_operations(self._body) + 1000 * (self._head is not None)

    def outputs(self, replicates: range, start: int, stop: int) -> Floats:
        """The outputs [outputs, replicates * points] at points `start:stop` of some replicates."""
        if self._single:
            y = self._single_body(replicates, start, stop)
            if not self._checked_for_point_masses and _repeats(y.view(np.uint64)):
                # Rounding would move a point mass off the value at which the user will ask for it.
                self._single, self._compiled = False, None
            else:
                self._checked_for_point_masses = True
                if np.isfinite(y).all():
                    y = y if self._head is None else evaluate(self._head, y.T)
                    if self._head is None or np.isfinite(y).all():
                        return y
        return checked_outputs(self._net, self._inputs(replicates, start, stop))

    def _single_body(self, replicates: range, start: int, stop: int) -> Floats:
        if self._compiled is None:
            return evaluate(self._body, self._inputs(replicates, start, stop), torch.float32)
        if self._embedding is None:
            return self._compiled(self._deviations(self._inputs(replicates, start, stop)))
        return self._compiled(self._points.singles(replicates, start, stop, self._normal))

    def _inputs(self, replicates: range, start: int, stop: int) -> Floats:
        points = self._points
        if not self._scores:
            return self._law.from_uniform(
                points.uniform(replicates, start, stop).reshape(-1, points.dimension)
            )
        if self._tol >= _SINGLE_TOL:
            z = points.normal_singles(replicates, start, stop).astype(np.float64)
        else:
            z = points.normal(replicates, start, stop).reshape(-1, points.dimension).T
        return self._from_scores(z if self._rotation is None else self._rotation.apply(z))

    def _from_scores(self, z: Floats) -> Floats:
        """The inputs [n, size] at normal variates [variates, n]."""
        return self._law.from_normal(z.T) if self._embedding is None else self._embedding(z.T)

    def _deviations(self, x: Floats) -> Singles:
        """The coordinates [uncertain, n] that the compiled kernel takes for a law with none of its own."""
        return np.ascontiguousarray((x - self._origin).T[self._law.uncertain], np.float32)

    def _trial_inputs(self) -> Floats:
        return self._law.from_normal(pilot_points(self._law.variates, _TRIAL_POINTS).T)

    def _compile(self) -> Compiled | None:
        if not self._body.memo("compiles", lambda: _compiles(self._body)):
            return None
        if self._embedding is None:
            x, uncertain = self._trial_inputs(), self._law.uncertain
            self._origin = np.sort(x, axis=0)[len(x) // 2]
            embedding, z = Embedding(self._origin, uncertain, np.ones(len(uncertain))), self._deviations(x)
        else:
            embedding, trial = self._embedding, pilot_points(self._embedding.rank, _TRIAL_POINTS)
            z = (trial if self._normal else 2 * ndtr(trial) - 1).astype(np.float32)
        try:
            stages = lower(self._body, embedding)
        except UnsupportedError:
            return None
        compiled = Compiled.of(stages)
        return compiled if self._agree(compiled(z), exact_outputs(*stages, z)) else None

    def _single_suffices(self) -> bool:
        if any(isinstance(node.op, ops.Foreign) for node in self._net.nodes):
            return False
        x = self._trial_inputs()
        return self._agree(evaluate(self._body, x, torch.float32), evaluate(self._body, x))

    def _agree(self, single: Floats, double: Floats) -> bool:
        return _relative_round_off(single, double, np.sort(double)) <= _ROUND_OFF_SHARE * self._tol

    def _rotate(self) -> None:
        rank = self._points.dimension
        # The pilot may cost about a tenth of the sample, which has some 0.2 / tol^2 points at most.
        bases = int(min(0.02 / self._tol**2 / (rank + 1), 96, 2**22 / rank / self._body.outputs.size))
        if rank == 1 or bases < 4:
            return
        compiled = self._compiled

        def body(z: Floats) -> Floats:
            if compiled is not None:
                return compiled(
                    z.astype(np.float32) if self._normal else self._deviations(self._from_scores(z))
                )
            return evaluate(
                self._body, self._from_scores(z), torch.float32 if self._single else torch.float64
            )

        self._rotation = Rotation.onto(slopes(body, pilot_points(rank, bases)).reshape(-1, rank))
        if compiled is not None and self._normal:
            self._compiled = compiled._replace(
                entry=self._rotation.undo(compiled.entry.astype(float)).astype(np.float32)
            )


def _own_coordinates(law: Law) -> tuple[Embedding | None, bool]:
    """For one normal or one uniform box: the map from its standard coordinates, and whether it is normal."""
    try:
        part, *others = law.parts()
    except UnsupportedError:
        return None, False
    measure = part.measure
    normal = isinstance(measure, UnitNormals) and len(measure.centres) == 1 and not measure.centres.any()
    if others or part.embedding.rank != law.variates or not (normal or isinstance(measure, UniformCube)):
        return None, False
    return part.embedding, normal


def _is_copula(law: Law) -> bool:
    """Whether the law is a smooth function of its normal variates, which may then be rotated."""
    return isinstance(law, Joint) and all(isinstance(m, Continuous | float) for m in law.marginals)


def _compiles(net: Network) -> bool:
    def is_dense(op: ops.Op) -> bool:
        if isinstance(op, ops.Smooth):
            return op.kind in COMPILED_KINDS
        return not isinstance(op, ops.Conv | ops.MaxPool | ops.Softmax)

    small = network_operations(net) <= _MOST_COMPILED_OPERATIONS and net.input_size <= 1024
    return small and can_lower(net) and all(is_dense(node.op) for node in net.nodes)


@kernel
def _relative_round_off(single: Floats, double: Floats, ordered: Floats) -> float:
    """The largest root mean square difference of any output, over its spread.

    The spread comes from the smaller gaps between the `ordered` values. It is about the standard deviation
    of a normal, and that of one peak where there are several.
    """
    n, worst = single.shape[1], 0.0
    for k in range(len(single)):
        square, narrowest = 0.0, np.inf
        for i in range(n):
            square += (single[k, i] - double[k, i]) ** 2
        for i in range(n - n // 3):
            narrowest = min(narrowest, ordered[k, i + n // 3] - ordered[k, i])
        if not np.isfinite(square):
            return np.inf
        if square > 0:
            worst = max(worst, (square / n) ** 0.5 / (1.5 * narrowest))
    return worst


@kernel
def _repeats(bits: Ints) -> bool:
    """Whether some row holds one value four times, which chance seldom causes. Hashing beats sorting here."""
    digits = int(np.log2(bits.shape[1])) + 3
    holders, counts = np.empty(1 << digits, np.uint64), np.empty(1 << digits, np.int8)
    for row in bits:
        for slot in range(len(counts)):
            counts[slot] = 0
        for value in row:
            slot = int(np.int64(value * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - digits)))
            while counts[slot] and holders[slot] != value:
                slot = (slot + 1) & (len(counts) - 1)
            holders[slot] = value
            counts[slot] += 1
            if counts[slot] == 4:
                return True
    return False
