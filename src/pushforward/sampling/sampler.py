"""From a network and the laws of a block of rows to the outputs at any points of their strata."""

import copy
from typing import NamedTuple

import numpy as np

from pushforward.arrays import Floats, Ints, running_bounds
from pushforward.evaluate.evaluation import checked_outputs
from pushforward.evaluate.evaluator import SINGLE_TOL, Evaluator
from pushforward.evaluate.expansion import Depth
from pushforward.graph.network import Network
from pushforward.kernels.lanes import LINE
from pushforward.laws.rows import RowLaws
from pushforward.sampling.outskirts import Outskirts, survey
from pushforward.sampling.own_variates import with_own_variates
from pushforward.sampling.points import Keys, Runs, mixed
from pushforward.sampling.rotation import (
    LONG_STEP,
    SHORT_STEP,
    Rotation,
    opposite_pairs,
    pilot_points,
    secants,
    unit_sized,
)
from pushforward.sampling.strata import Strata, own_shares

# A far region gets this share of its component's points, or as many again if it holds most of the variance.
_FAR_SHARE = 0.25
# Strata are numbered from 0 within their row. Components' probes are numbered from here.
_PROBING = 2**32
_CHECKED_POINTS = 2**13


class Design(NamedTuple):
    """How a sample is drawn.

    Attributes:
        size: The points of each replicate in its first round.
        bases: At how many points secants find the directions to rotate onto; 0 for none.
        widening: How much wider the leading direction is drawn, which suits intervals and moments. None leaves
            the points of a single component unweighted, unless it has far regions.
        moments: Whether moments are needed, so that the law's outskirts are searched.
        depth: How far to expand the network. A surrogate gives control variates; for a single component of a network
            that has none, the mean of its secants does.
        sobol: False for pseudo-random points.
        point_masses: Whether to change to double precision if the first points show one. Rounding would move it
            off the value at which the user will ask for it.
    """

    size: int
    bases: int = 1
    widening: float | None = None
    moments: bool = True
    depth: Depth = Depth.PLAIN
    sobol: bool = True
    point_masses: bool = False


class Sampler:
    """Draws each row's points by its own key [rows], so that they depend on no other row.

    Args:
        gradients: [components, n, rank]: directions to rotate all variates onto, in place of secants.

    Attributes:
        first_components, first_strata: [rows + 1]: where each row's begin.
        weighted: Whether points have weights.
        control_units: What 1 stands for in each control: those of the outputs, and then of their squares. Empty
            without controls.
    """

    def __init__(
        self,
        net: Network,
        laws: RowLaws,
        keys: Keys,
        tol: float,
        design: Design,
        gradients: Floats | None = None,
    ) -> None:
        net, laws = with_own_variates(net, laws)
        self.laws, self.design, self._row_keys, self._tol = laws, design, keys, tol
        self.evaluator = Evaluator(
            net, laws, tol, pilot_points(laws.rank, LINE).astype(np.float32), design.depth
        )
        self.first_components = running_bounds(np.bincount(laws.rows))
        self._unchecked = design.point_masses
        self._line: np.ndarray | None = None
        self.control_units = np.ones(self.evaluator.channels - net.outputs.size)
        self._rotation = self._by_secants() if gradients is None else Rotation.onto(gradients)
        self.outskirts = Outskirts.none(self.evaluator)
        if design.moments:
            self.outskirts = survey(self.evaluator, self.probing_keys, tol)
        owners, centres, shares, _ = self.outskirts
        self.aim(owners, centres, own_shares(laws)[owners] * np.where(shares > 0.5, 1.0, _FAR_SHARE))

    @property
    def probing_keys(self) -> Keys:
        """One for each component, which no stratum has."""
        rows = self.laws.rows
        return mixed(self._row_keys[rows], _PROBING + np.arange(len(rows)) - self.first_components[rows])

    def aim(self, owners: Ints, centres: Floats, shares: Floats) -> None:
        """Give some components strata about these `centres` [n, rank], with their `shares` of a row's points."""
        size, widening = self.design.size, self.design.widening
        self.strata = Strata.of(
            self.laws, size, widening or 1.0, owners, self._rotation.undo(owners, centres), shares
        )
        self.first_strata = self.strata.firsts[self.first_components]
        self.weighted = widening is not None or len(self.strata.components) > 1
        rows = self.laws.rows[self.strata.components]
        self._keys = mixed(self._row_keys[rows], np.arange(len(rows)) - self.first_strata[rows])

    def replicated(self, number: int) -> "Sampler":
        """The sampler of further replicates, which are independent of these and of those with other numbers."""
        twin = copy.copy(self)
        twin._keys = mixed(self._keys, number)
        return twin

    def variates(self, strata: Ints, starts: Ints, bounds: Ints, count: int) -> np.ndarray:
        """The first `count` variates [count, lines, LINE] of runs of points, before they are moved or rotated."""
        runs, sobol = Runs(self._keys[strata], starts, bounds), self.design.sobol
        return runs.normal(count, sobol) if self._tol >= SINGLE_TOL else runs.precise_normal(count, sobol)

    @np.errstate(over="ignore", invalid="ignore")
    def draw(self, strata: Ints, starts: Ints, bounds: Ints) -> tuple[Floats, np.ndarray, Floats]:
        """The outputs, any controls and the weights of runs of points of some strata from `starts` on.

        An output that is not finite is refused, with the input that gave it.
        """
        evaluator, components = self.evaluator, self.strata.components[strata]
        z = self.variates(strata, starts, bounds, self.laws.rank)
        weights = self.strata.place(strata, bounds, z) if self.weighted else np.ones((1, LINE))
        self._rotation.turn(components, bounds, z)
        y = evaluator.body(components, bounds, z)
        if self._unchecked and evaluator.single.any() and self._shows_point_mass(y):
            evaluator.keep_to_double()
            y = evaluator.body(components, bounds, z)
        self._unchecked = False
        y = np.ascontiguousarray(evaluator.finished(y), np.float64)
        if not np.isfinite((outputs := y[: evaluator.net.outputs.size]).sum()):
            x = self.laws.frames.inputs(components, bounds, self.laws.coordinates(components, bounds, z))
            outputs[:] = checked_outputs(evaluator.net, x).reshape(outputs.shape)
        if self._line is None:
            return outputs, y[len(outputs) :], weights
        scores = np.empty((2, len(outputs), z[0].size), z.dtype)
        np.matmul(self._line.astype(z.dtype, copy=False), z.reshape(len(z), -1), out=scores[0])
        np.square(scores[0], out=scores[1])
        scores[1] -= 1
        return outputs, scores.reshape(-1, *z.shape[1:]), weights

    def _shows_point_mass(self, y: Floats) -> bool:
        """Whether an output has one value four times, which chance seldom causes. Tangents smear such a value."""
        outputs = self.evaluator.body_outputs
        ordered = np.sort(y[:outputs].reshape(outputs, -1)[:, :_CHECKED_POINTS])
        by_tangents = self.design.depth and self.evaluator.expands
        smear = self.evaluator.round_off.max() * ordered.std(axis=1)[:, None] if by_tangents else 0
        return bool((ordered[:, 3:] - ordered[:, :-3] <= smear).any())

    @np.errstate(over="ignore")
    def _by_secants(self) -> Rotation:
        evaluator, count, rank, bases = self.evaluator, len(self.laws.rows), self.laws.rank, self.design.bases
        if not bases or len(axes := self.laws.rotatable()) < 2:
            return Rotation(np.empty((count, 0, rank)))
        if bases == 1 and self.evaluator.slopes is not None:
            slopes = np.nan_to_num(self.evaluator.slopes.astype(np.float64), posinf=0, neginf=0)
            return Rotation.onto(unit_sized(slopes, (2,)))

        outputs, body_outputs = evaluator.net.outputs.size, evaluator.body_outputs
        lined = self.design.depth >= Depth.SURROGATE and evaluator.origins is None and count == 1

        def evaluate(z: Floats) -> Floats:
            y = evaluator.each(np.arange(count), z.reshape(rank, count, -1), head=False)[:body_outputs]
            y = np.concatenate([y, evaluator.finished(y)]) if lined else y
            return y.reshape(-1, *z.shape[1:])

        points = opposite_pairs(rank, bases) if bases > 1 else np.zeros((rank, 1))
        points = np.broadcast_to(points[:, None].astype(np.float32), (rank, count, bases))
        gradients = secants(evaluate, points, step := SHORT_STEP if bases > 1 else LONG_STEP)
        if lined:
            slopes = gradients[-outputs:, 0].mean(axis=1) / (2 * step)
            self._line = unit_sized(slopes, (1,)).astype(np.float32 if self._tol >= SINGLE_TOL else float)
            lengths = (slopes * self._line).sum(axis=1)
            self.control_units = np.append(lengths, lengths**2)
        directions = unit_sized(gradients[:body_outputs], (2, 3))
        return Rotation.onto(directions.swapaxes(0, 1).reshape(count, -1, rank), axes)
