"""Sampling for inputs as large as images, where Sobol points are no better than random ones."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from pushforward.arrays import Floats
from pushforward.errors import WorkLimitError
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.methods.backpropagation import differentiable_part, input_gradients
from pushforward.methods.base import Method
from pushforward.methods.sampling.control_variates_result import ControlledDistribution, Regression
from pushforward.methods.sampling.evaluation import body_and_head, checked_outputs, evaluate
from pushforward.methods.sampling.work import MOST_OPERATIONS, check_limit, network_operations
from pushforward.progress import Progress
from pushforward.results.distribution import Distribution
from pushforward.results.info import Info
from pushforward.results.sampled_errors import proportion

# Random points lose nothing by being split into many replicates, and the errors are then nearly exact.
_REPLICATES = 256
_FIRST_POINTS = 2 * _REPLICATES
_MOST_CONTROLS = 16
_PROBES = 32
_JACOBIAN_POINTS = 16
# Up to this many outputs, the covariance as a whole is held to the tolerance too.
_FEW_OUTPUTS = 32
_STORED_VALUES = 2**24
_MANY_VARIATES = 256


@dataclass(frozen=True)
class ControlVariates(Method):
    """Random sampling, with the averaged Jacobian as a control variate and antithetic pairs where they pay.

    The linear part of the network has known moments, so only the rest is sampled. That makes means, standard
    deviations and covariances cheaper; probabilities cost what they do with `monte_carlo`. It takes any
    network and law, but without gradients it has only the pairs to offer.

    Args:
        max_evaluations: The limit on passes through the network. By default it is a few minutes' work.
    """

    name: ClassVar[str] = "control_variates"
    max_evaluations: int | None = None

    def __post_init__(self) -> None:
        check_limit(self.max_evaluations, "max_evaluations", _FIRST_POINTS)

    def run(self, net: Network, law: Law, tol: float, seed: int) -> Distribution:
        most_points = self._limit(net) // _FIRST_POINTS * 2
        with Progress("Sampling", _FIRST_POINTS) as progress:
            sampler = _Sampler(net, law, tol, seed, progress)
            sample = sampler.draw(2, paired=True)
            paired = _pairs_pay(net, *sample)
            while (error := _largest_error(net, *sample)) > tol and (
                points := sample[0].shape[2]
            ) < most_points:
                needed = min(points * (error / tol) ** 2, most_points)
                progress.total = _REPLICATES * math.ceil(needed)
                # A small sample's forecast is rough, so approach it in steps.
                more = sampler.draw(2 * max(1, int(min(needed, 4 * points) - points) // 2), paired)
                sample = (
                    np.concatenate([sample[0], more[0]], axis=2),
                    np.concatenate([sample[1], more[1]], axis=2),
                )
        count = sample[0][0].size
        shortfall = (
            f"{count:,} evaluations left an error of {error:.2g}. Loosen tol, or raise max_evaluations."
        )
        work = {
            "evaluations": count,
            "gradients": sampler.gradients,
            "pairs": count // 2 if paired else _REPLICATES,
        }
        info = Info(self.name, "statistical", error <= tol, "", work, shortfall * (error > tol))
        return ControlledDistribution(*sample, law.variates, net.outputs, info)

    def _limit(self, net: Network) -> int:
        if net.outputs.size * _FIRST_POINTS > _STORED_VALUES:
            raise WorkLimitError(
                f"Method {self.name!r} takes at most {_STORED_VALUES // _FIRST_POINTS:,} outputs; the network "
                f"has {net.outputs.size:,}. Keep only the outputs that matter."
            )
        wanted = self.max_evaluations or int(
            2 * MOST_OPERATIONS / (network_operations(net) + 1000 * net.input_size)
        )
        return max(_FIRST_POINTS, min(wanted, _STORED_VALUES // (net.outputs.size + _MOST_CONTROLS)))


def pays(net: Network, law: Law, tol: float) -> bool:
    """Whether this method should beat Sobol points: with many variates, gradients, and room to reach `tol`."""
    within_reach = (2 / tol) ** 2 * (net.outputs.size + _MOST_CONTROLS) <= _STORED_VALUES
    costly = network_operations(net) * (2 / tol) ** 2 > MOST_OPERATIONS
    return law.variates > _MANY_VARIATES and (within_reach or costly) and bool(differentiable_part(net, law))


class _Sampler:
    """Draws outputs with their controls, which are the variates along the averaged Jacobian's rows."""

    def __init__(self, net: Network, law: Law, tol: float, seed: int, progress: Progress) -> None:
        self._net, self._law, self._progress = net, law, progress
        self._rng = np.random.default_rng(seed)
        self.gradients = 0
        x = law.from_normal(self._variates(_PROBES, paired=True))
        self._single = True
        y = self._outputs(x)
        rounding = abs(y[:, :4] - checked_outputs(net, x[:4])).max(axis=1)
        self._single = bool((rounding <= 0.02 * tol * _scales(net, y.std(axis=1))).all())
        self._directions = self._find_directions(x[:_JACOBIAN_POINTS], y)

    def draw(self, points: int, paired: bool) -> tuple[Floats, Floats]:
        """Outputs [outputs, replicates, points] and controls [k, replicates, points]; `points` is even."""
        count, rows = (
            _REPLICATES * points,
            2 * max(2, min(self._net.chunk_rows, 2**20 // self._law.size) // 2),
        )
        values, controls = np.empty((self._net.outputs.size, count)), np.empty((len(self._directions), count))
        for start in range(0, count, rows):
            z = self._variates(min(rows, count - start), paired)
            values[:, start : start + rows] = self._outputs(self._law.from_normal(z))
            controls[:, start : start + rows] = self._directions @ z.T
            self._progress.advance(len(z))
        return values.reshape(-1, _REPLICATES, points), controls.reshape(-1, _REPLICATES, points)

    def _variates(self, count: int, paired: bool) -> Floats:
        if not paired:
            return self._rng.standard_normal((count, self._law.variates))
        half = self._rng.standard_normal((count // 2, 1, self._law.variates))
        return np.concatenate([half, -half], axis=1).reshape(count, -1)

    def _outputs(self, x: Floats) -> Floats:
        if self._single:
            body, head = body_and_head(self._net)
            y = evaluate(body, x, torch.float32)
            y = y if head is None else evaluate(head, y.T)
            if np.isfinite(y).all():
                return y
        return checked_outputs(self._net, x)

    def _find_directions(self, x: Floats, y: Floats) -> Floats:
        """Orthonormal rows [k, variates]. Any would do without bias; these explain the most."""
        if self._law.variates <= _MOST_CONTROLS:
            return np.eye(self._law.variates)
        if (part := differentiable_part(self._net, self._law)) is None:
            return np.empty((0, self._law.variates))
        leading = np.linalg.svd(y - y.mean(axis=1, keepdims=True), full_matrices=False)[0].T[:_MOST_CONTROLS]
        chunks = np.array_split(x, math.ceil(len(x) / self._net.chunk_rows))
        jacobian = sum(input_gradients(self._net, chunk, leading).sum(axis=1) for chunk in chunks)
        self.gradients = len(x) * len(leading)
        return np.linalg.qr(part.embedding.pull_back(np.asarray(jacobian)).T)[0].T


def _pairs_pay(net: Network, values: Floats, controls: Floats) -> bool:
    """Whether a pilot of one pair a replicate has smaller errors than it has with the pairs broken up."""
    broken = [np.stack([a[..., 0], np.roll(a[..., 1], 1, axis=1)], axis=-1) for a in (values, controls)]
    return _largest_error(net, values, controls) < _largest_error(net, *broken)


def _largest_error(net: Network, values: Floats, controls: Floats) -> float:
    """The worst error, in the units of `tol`, of the moments and of each output's distribution function."""
    regression = Regression(values, controls)
    std, std_error = regression.std()
    scales = _scales(net, std)
    errors = [(regression.mean().error / scales).max(), (std_error / scales).max()]
    for levels in np.quantile(values[:, :, :16], [0.15, 0.35, 0.5, 0.65, 0.85], axis=(1, 2)):
        errors.append(
            proportion((values <= levels[:, None, None]).sum(axis=2).T, values.shape[2]).error.max()
        )
    if 1 < len(values) <= _FEW_OUTPUTS and not net.outputs.probabilities:
        errors.append(_wasserstein_error(values, controls, regression))
    return float(max(errors))


def _wasserstein_error(values: Floats, controls: Floats, regression: Regression) -> float:
    """The expected Wasserstein distance between normals with the found and the true moments, over their spread."""
    variances, axes = np.linalg.eigh(regression.cov().value)
    if variances[-1] <= 0:
        return 0.0
    variances = np.maximum(variances, 1e-12 * variances[-1])
    errors = Regression(np.tensordot(axes.T, values, 1), controls).cov().error
    square = (regression.mean().error ** 2).sum() + (
        errors**2 / (2 * np.add.outer(variances, variances))
    ).sum()
    return math.sqrt(square / variances.sum()) / 1.96


def _scales(net: Network, std: Floats) -> Floats:
    """The unit in which each output's errors are held to the tolerance."""
    return np.ones_like(std) if net.outputs.probabilities else np.maximum(std, 1e-300)
