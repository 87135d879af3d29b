"""Sampling, for any network and any law: the engine, on a block of one row."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pushforward.arrays import Floats
from pushforward.errors import WorkLimitError
from pushforward.evaluate.evaluation import body_and_head
from pushforward.evaluate.evaluator import SINGLE_TOL
from pushforward.evaluate.expansion import Depth
from pushforward.evaluate.work import affordable_rows, check_limit
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.laws.picking import without_picks
from pushforward.laws.rows import as_row
from pushforward.methods.sampling.rare_components import StatisticalMethod
from pushforward.methods.sampling.run import LEVELS, Run
from pushforward.needs import Need
from pushforward.results.distribution import Distribution
from pushforward.results.info import Info
from pushforward.results.sampled import SampledDistribution
from pushforward.sampling.growth import FEWEST_POINTS, REPLICATES, first_size
from pushforward.sampling.points import seed_key
from pushforward.sampling.sample import Sample
from pushforward.sampling.sampler import Design, Sampler
from pushforward.sampling.store import Store

# Every output of every point is kept, in at most 512 MiB. A query sorts copies of one output.
_MOST_VALUES = 2**26
_MOST_POINTS = 2**24
_MOST_OUTPUTS = 2**16
# Hardly any problem needs fewer than so many points over tol. A round that costs less than
# `_BOOKKEEPING` operations may as well be up to twice as large.
_POINTS_PER_TOL, _BOOKKEEPING, _LARGEST_FIRST = 12, 1e7, 2**16
# A sample has some 0.2 / tol^2 points at most, and the secants that rotate it may cost a tenth of that.
_PILOT_POINTS, _FEWEST_BASES, _MOST_BASES, _MOST_SECANTS = 0.02, 2, 48, 2**21
_LINE_WORTH, _LINE_BASES = 16, 4
# A foreign model is costly if the work limit has fewer rows than this. Loading and checking one take at most so many.
_COSTLY, _CHECKS = 2**12, 96


@dataclass(frozen=True)
class _Sampling(StatisticalMethod):
    max_evaluations: int | None = None

    def __post_init__(self) -> None:
        check_limit(self.max_evaluations, "max_evaluations", REPLICATES)

    def start(self, net: Network, law: Law, tol: float, seed: int, need: Need) -> "SamplingRun":
        sampler = sampler_for(self.name, net, without_picks(law), tol, seed, need, self.max_evaluations)
        return SamplingRun(self.name, sampler, tol, need, self.max_evaluations)


@dataclass(frozen=True)
class Sobol(_Sampling):
    """Scrambled Sobol points, with errors from independent replicates. It takes any network and any law.

    A normal law is first rotated, so that the best coordinates of the sequence lie along the directions in
    which the outputs vary most. The error of a probability falls about as evaluations^-0.6.

    Args:
        max_evaluations: The largest sample; for a model in its own runtime, with the rows that check it and steer the
            sample. By default, what takes a few minutes; never more than 2^24 points
            or 2^26 output values.
    """

    name: ClassVar[str] = "sobol"


@dataclass(frozen=True)
class MonteCarlo(_Sampling):
    """Pseudo-random points: a baseline, whose error falls as evaluations^-0.5. Prefer `Sobol`.

    Args:
        max_evaluations: As for `Sobol`.
    """

    name: ClassVar[str] = "monte_carlo"


def sampler_for(
    name: str,
    net: Network,
    law: Law,
    tol: float,
    seed: int,
    need: Need,
    limit: int | None = None,
    gradients: Floats | None = None,
) -> Sampler:
    """That of the method `name`, for up to `limit` evaluations; rotated onto any `gradients` [k, variates]."""
    most = limit or affordable_rows(net, 1)
    if net.is_foreign and (limit or most < _COSTLY):
        # The pilots of a costly model are sized for the error that its evaluations can reach.
        tol = max(tol, 0.5 / most**0.5)
    if net.outputs.size > _MOST_OUTPUTS:
        raise WorkLimitError(
            f"Method {name!r} keeps every output of every point, and takes at most {_MOST_OUTPUTS:,} outputs; "
            f"the model has {net.outputs.size:,}. End the model with the outputs that you need."
        )
    sobol = name != MonteCarlo.name
    design = Design(
        first_size(min(max(FEWEST_POINTS, _points_per_tol(need) / tol), _LARGEST_FIRST)),
        bases=secant_bases(net, law, tol, need) if sobol and len(law.rotatable()) > 1 else 0,
        moments=need in ("moments", "distribution"),
        depth=Depth.MOMENTS if name == Sobol.name and need == "moments" else Depth.TANGENTS,
        sobol=sobol,
        point_masses=True,
    )
    laws = as_row(law, single=tol >= SINGLE_TOL)
    return Sampler(net, laws, seed_key(seed), tol, design, None if gradients is None else gradients[None])


def _points_per_tol(need: Need) -> float:
    """A probability's allowance for unseen regions takes so many points. Moments have none."""
    return _POINTS_PER_TOL / (4 if need == "moments" else 1)


def secant_bases(net: Network, law: Law, tol: float, need: Need) -> int:
    """At how many points the pilot takes secants; 0 if it cannot afford enough of them to rotate."""
    stored = _MOST_SECANTS / law.variates / body_and_head(net)[0].outputs.size
    affordable = _PILOT_POINTS / max(tol, 1e-9) ** 2 / (2 * law.variates + 2)
    if need == "moments":
        # Secants then also give a control variate, which saves most of the points.
        affordable = max(affordable, min(_LINE_WORTH * affordable, _LINE_BASES))
    bases = int(min(affordable, _MOST_BASES, stored))
    return bases if bases >= _FEWEST_BASES else 0


class SamplingRun(Run):
    """The sample of the method with this `name`."""

    def __init__(
        self, name: str, sampler: Sampler, tol: float, need: Need, max_evaluations: int | None
    ) -> None:
        super().__init__(tol, need)
        self._name, self.sampler, self._max_evaluations = name, sampler, max_evaluations
        self._store, pilots = Store(sampler), sampler.evaluator.foreign_rows
        self._spent = pilots and pilots + _CHECKS
        self._outputs, self._thresholds = sampler.evaluator.net.outputs, np.empty(0)
        wanted = min(2 * _POINTS_PER_TOL / tol, _BOOKKEEPING / self.operations_per_point(), _LARGEST_FIRST)
        room = self.limit / sampler.strata.shares.sum()
        self.extend(first_size(min(max(wanted, REPLICATES * sampler.design.size), room)))

    @property
    def total(self) -> int:
        return int(self._sample.points[0])

    @property
    def limit(self) -> int:
        wanted = max(FEWEST_POINTS, affordable_rows(self.sampler.evaluator.net, self.operations_per_point()))
        if self._max_evaluations:
            wanted = max(REPLICATES, self._max_evaluations - self._spent)
        return int(min(wanted, _MOST_POINTS, _MOST_VALUES // self._outputs.size))

    def expected_points(self) -> float:
        variates = self.sampler.laws.rank
        rate = 1 if variates == 1 else 0.5 + 0.4 / min(variates, 5)
        return self.total * min(max(1, self.error / self.tol), 1e30) ** (1 / rate)

    def operations_per_point(self) -> float:
        return self.sampler.evaluator.operations

    def extend(self, size: int) -> None:
        self._sample, self.size = self._drawn(size), size
        if not len(self._thresholds) and len(self.sampler.laws.rows) > 1:
            self._thresholds = self._sample.quantiles(LEVELS)
        elif not len(self._thresholds):
            first = np.sort(self._sample.values[:, :REPLICATES].reshape(self._outputs.size, -1))
            self._thresholds = first[None, :, (LEVELS * first.shape[1]).astype(np.intp)]
        y = self._distribution(Info(self._name, "statistical"))
        self._of_probabilities = self.probability_error(y, self._cdf_errors)
        self.unsettled = bool(self._sample.unsettled(self.tol, patient=self.needs_moments)[0])
        of_moments = self._moment_error() if self.needs_moments and not self.unsettled else 0.0
        self.error = max(of_moments, self._of_probabilities)

    def result(self, reason: str) -> Distribution:
        return self._distribution(self.info(self._name, reason, "evaluations"))

    def _drawn(self, size: int) -> Sample:
        return self._store.single(size)

    def _distribution(self, info: Info) -> Distribution:
        return SampledDistribution(self._sample, self.sampler.laws.rank, self._outputs, info)

    def _moment_error(self) -> float:
        return float(self._sample.moments.largest_errors(relative=not self._outputs.probabilities).max())

    def _cdf_errors(self) -> Floats:
        return self._sample.at_most(self._thresholds).error[self._sample.moments.varies]
