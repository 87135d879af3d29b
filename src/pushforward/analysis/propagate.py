"""The main entry point: a model and a law in, a distribution out."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from pushforward import methods
from pushforward.analysis.problem import check_seed, check_tolerance, checked_problem
from pushforward.errors import ArgumentError, ConvergenceWarning, ModelError
from pushforward.graph.composition import leaves
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.laws.picking import without_picks
from pushforward.methods.base import Method
from pushforward.needs import Need, check_need
from pushforward.results.distribution import Distribution
from pushforward.results.gaussian_checked import CheckedDistribution
from pushforward.results.info import Info
from pushforward.results.point import PointDistribution
from pushforward.results.sampled_strata import StratifiedDistribution


def propagate(
    net: Any,
    law: Law,
    method: str | Method = "auto",
    tol: float = 1e-3,
    seed: int = 0,
    *,
    need: Need = "distribution",
    max_evaluations: int | None = None,
) -> Distribution:
    """The distribution of a network's outputs when its input follows `law`.

    Args:
        net: A `Network`, or anything that `load` takes.
        law: The distribution of one input row, flat or in the network's shape.
        method: "auto", a method's name, or an instance from `pushforward.methods`. "auto" picks the method
            that should reach `tol` with the least work, among those that can state their error.
        tol: The absolute error wanted of probabilities, and of means and standard deviations in units of the
            output's standard deviation. Sampling takes it as absolute for outputs that are probabilities.
        seed: The same seed gives the same result.
        need: What `tol` applies to, if less than the whole "distribution" will do: "moments", the means and
            standard deviations; "classes", the class probabilities; or "decisions", the decision probabilities
            and a single output's CDF. Every other query is still answered, with the error that it has.
        max_evaluations: The most rows to put through the model. "auto" then samples.

    Warns:
        ConvergenceWarning: If a work limit was reached first. `.error` then gives what was attained.
    """
    network, law = checked_problem(net, law)
    check_tolerance(tol)
    check_seed(seed)
    check_need(need)
    chosen = None if method == "auto" else methods.resolve(method)
    if max_evaluations is not None:
        chosen = _limited(chosen or methods.Sobol(), max_evaluations)
    if without_picks(law).variates == 0:
        y = _evaluate_once(network, without_picks(law))
    elif chosen is None:
        from pushforward.analysis.auto import run_auto

        y = run_auto(network, law, tol, seed, need)
    else:
        y = chosen.run_for(need, network, law, tol, seed)
    y.problem = network, law
    if not y.info.converged:
        # An approximate method has goals of its own, also when a sample checks it.
        ignores_tol = y.info.kind == "approximate" or isinstance(y, CheckedDistribution)
        missed = "did not converge" if ignores_tol else f"did not reach tol={tol:g}"
        message = f"{y.info.method} {missed}: {y.info.shortfall}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return y


def _limited(method: Method, max_evaluations: int) -> Method:
    if not hasattr(method, "max_evaluations"):
        raise ArgumentError(f"Method {method.name!r} takes no max_evaluations. Use 'auto' or 'sobol'.")
    return replace(method, max_evaluations=max_evaluations)  # type: ignore[call-arg]


def _evaluate_once(net: Network, law: Law) -> Distribution:
    """Or once for each member of an ensemble."""
    members, x = leaves(net)[1], law.mean()[None]
    values = np.vstack([member.net(x) for member in members])
    if not np.isfinite(values).all():
        bad = values[~np.isfinite(values).all(axis=1)][0]
        raise ModelError(f"The model gives {bad} for this input. Check its weights and the input's units.")
    info = Info("evaluation", "exact", reason="every input is known exactly", work={"evaluations": 1})
    first, *others = each = [PointDistribution(value, net.outputs, info) for value in values]
    return StratifiedDistribution(each, np.array([member.weight for member in members])) if others else first
