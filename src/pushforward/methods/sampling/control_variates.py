"""Sampling for inputs as large as images, where only gradients can find the directions that matter."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from pushforward.arrays import Floats
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.methods.backpropagation import differentiable_part, mean_gradients
from pushforward.methods.base import Method
from pushforward.methods.sampling.control_variates_result import ControlledDistribution, Regression
from pushforward.methods.sampling.directions import pilot_points
from pushforward.methods.sampling.evaluation import body_and_head, checked_outputs
from pushforward.methods.sampling.method import SamplingRun
from pushforward.methods.sampling.points import Points
from pushforward.methods.sampling.rare_components import by_strata
from pushforward.methods.sampling.sampler import secant_bases
from pushforward.methods.sampling.tally import ROUND_OFF
from pushforward.methods.sampling.work import check_limit, network_operations
from pushforward.results.distribution import Distribution

_MOST_CONTROLS = 16
_JACOBIAN_POINTS = 16
# With fewer points, fitting the controls costs what they save.
_FEWEST_POINTS = 256
# Up to this many outputs, the covariance as a whole is held to the tolerance too.
_FEW_OUTPUTS = 32
# The work of torch's calls for one node of the Jacobian, whatever its size. The regressions cost 15 times that.
_CALL_OPERATIONS = 5e6
# The share of the points that is saved: a quarter where the network is far from linear, and up to five sixths.
_SAVING = 0.5


@dataclass(frozen=True)
class ControlVariates(Method):
    """Sobol points rotated onto the averaged Jacobian, with the noise along it as a control variate.

    The linear part of the network has known moments, so only the rest is sampled. That makes means, standard
    deviations and covariances cheaper. It takes any network and law; without gradients it rotates as `Sobol`
    does.

    Args:
        max_evaluations: As for `Sobol`, but at least 256.
    """

    name: ClassVar[str] = "control_variates"
    max_evaluations: int | None = None

    def __post_init__(self) -> None:
        check_limit(self.max_evaluations, "max_evaluations", _FEWEST_POINTS)

    def run(self, net: Network, law: Law, tol: float, seed: int) -> Distribution:
        start = partial(ControlledRun, net, seed=seed, max_evaluations=self.max_evaluations)
        return by_strata(start, net, law, tol)


def pays(net: Network, law: Law, tol: float) -> bool:
    """Whether this method should beat `Sobol`: if that cannot afford its secants, but this can its Jacobian."""
    if law.variates <= _MOST_CONTROLS or secant_bases(net, law, tol):
        return False
    # Unrotated points in many dimensions are little better than random ones, which need about this many.
    sample = 4 / tol**2 * (network_operations(net) + 200 * law.variates)
    passes = 3 * (_JACOBIAN_POINTS + 2 * min(net.outputs.size, _MOST_CONTROLS))
    extra = passes * network_operations(net) + _CALL_OPERATIONS * (len(net.nodes) + 15)
    return extra <= _SAVING * sample and differentiable_part(net, law) is not None


class ControlledRun(SamplingRun):
    """The sample of `ControlVariates`. Its controls are the first coordinates of its points."""

    def __init__(
        self, net: Network, law: Law, tol: float, seed: int, max_evaluations: int | None = None
    ) -> None:
        gradients = _mean_jacobian(net, law) if law.variates > _MOST_CONTROLS else None
        count = min(law.variates, _MOST_CONTROLS) if gradients is None else len(gradients)
        self._leading = Points(count, seed)
        super().__init__(ControlVariates.name, net, law, tol, seed, max_evaluations, gradients)

    def result(self, reason: str) -> Distribution:
        info = self.info(self._name, reason, "evaluations")
        return ControlledDistribution(self._values, self._controls(), self._variates, self._outputs, info)

    def _controls(self) -> Floats:
        normals = self._leading.normal(range(self.size.replicates), 0, self.size.points)
        return np.ascontiguousarray(normals.transpose(2, 0, 1))

    def _largest_error(self) -> float:
        regression = Regression(self._values, self._controls())
        mean, std = regression.mean(), regression.std()
        errors, varies = np.maximum(mean.error, std.error), std.value > ROUND_OFF * abs(mean.value)
        relative = errors if self._outputs.probabilities else errors[varies] / std.value[varies]
        worst = relative.max(initial=self._tally.largest_errors(self._values)[1])
        if 1 < len(errors) <= _FEW_OUTPUTS and varies.any() and not self._outputs.probabilities:
            worst = max(worst, regression.wasserstein_error())
        return float(worst)


def _mean_jacobian(net: Network, law: Law) -> Floats | None:
    """Gradients [k, variates] of the outputs, or of their leading combinations. Any would do without bias."""
    if (part := differentiable_part(net, law)) is None:
        return None
    body = body_and_head(net)[0]
    x = law.from_normal(pilot_points(law.variates, _JACOBIAN_POINTS).T)
    if body.outputs.size <= _MOST_CONTROLS:
        weights = np.eye(body.outputs.size)
    else:
        y = checked_outputs(body, x)
        weights = np.linalg.svd(y - y.mean(axis=1, keepdims=True), full_matrices=False)[0].T
    gradients = part.embedding.pull_back(mean_gradients(body, x[: 2 * net.chunk_rows], weights))
    return np.ascontiguousarray(gradients / (abs(gradients).max() or 1.0))
