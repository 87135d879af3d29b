"""Methods side by side: what each costs, and how far it is from a converged reference."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pushforward.analysis.compare_reference import DISTANCES, Reference, Summary
from pushforward.analysis.problem import check_seed, check_tolerance, checked_problem
from pushforward.analysis.propagate import propagate
from pushforward.arrays import Floats
from pushforward.errors import ConvergenceWarning, ModelError, UnsupportedError, WorkLimitError
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.methods import NAMES, resolve
from pushforward.methods.base import Method
from pushforward.results.distribution import output_position
from pushforward.results.marginal import Marginal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_OUTPUTS = 2048

# A first run pays for imports and compilation, so it is repeated, unless it took longer than these could.
_LONGEST_REPEATED = 60.0


def compare(
    net: Any,
    law: Law,
    methods: Sequence[str | Method] | None = None,
    *,
    output: int | str = 0,
    tol: float = 1e-3,
    seed: int = 0,
    ax: "Axes | None" = None,
) -> pd.DataFrame:
    """Each method's time and its distances from a reference sample, which is doubled until it converges.

    Args:
        net: A `Network`, or anything that `load` takes.
        law: The distribution of one input row.
        methods: Names or instances, as `propagate` takes them; by default "auto" and every method.
        output: The output whose histogram is compared, and drawn.
        tol: Passed to each method; also the noise at which the reference stops.
        seed: The same seed gives the same distances.
        ax: Matplotlib axes on which to draw each method's density over the reference.

    Returns:
        A row for each method. `seconds` leaves out compilation. `l1`, `l2` and `hellinger` compare 25 bins of
        `output`. `mean`, `cov` and `wasserstein` compare the moments of all outputs, relative to their
        spread. `status` is "ok", or why the method refused or fell short. The last row, "reference", holds
        the reference's own noise: a distance near that cannot be told from zero.
    """
    network, law = checked_problem(net, law)
    check_tolerance(tol)
    check_seed(seed)
    position, labelled = output_position(network.outputs, output), _labelled(methods)
    if network.outputs.size > MAX_OUTPUTS:
        raise WorkLimitError(
            f"compare takes at most {MAX_OUTPUTS:,} outputs, as it compares their covariances; this model "
            f"has {network.outputs.size:,}. Give it a model that returns the outputs of interest."
        )
    start = time.perf_counter()
    reference = Reference(network, law, position, tol, seed)
    own = {"seconds": time.perf_counter() - start, **reference.noise, "status": _status(reference)}
    rows: dict[str, dict[str, Any]] = {}
    marginals: dict[str, Marginal] = {}
    for label, method in labelled.items():
        try:
            marginals[label], summary, seconds = _timed(
                network, law, method, position, reference.edges, tol, seed
            )
        except (UnsupportedError, ModelError) as refusal:
            rows[label] = {"status": f"refused: {refusal}"}
            continue
        info = marginals[label].info
        status = "ok" if info.converged else f"not converged: {info.shortfall}"
        rows[label] = {"seconds": seconds, **reference.distances(summary), "status": status}
    if ax is not None:
        from pushforward.results.plots import plot_overlay

        names = network.outputs.names or [f"y[{k}]" for k in range(network.outputs.size)]
        plot_overlay(reference.edges, reference.summary.masses, marginals, names[position], ax)
    index = pd.Index([*rows, "reference"], name="method")
    return pd.DataFrame([*rows.values(), own], index, ["seconds", *DISTANCES, "status"])


def _labelled(methods: Sequence[str | Method] | None) -> dict[str, str | Method]:
    """The methods by the labels of their rows, once it is known that they all exist."""
    if methods is None:
        methods = ["auto", *NAMES]
    listed = [methods] if isinstance(methods, str | Method) else list(methods)
    resolved = [method if method == "auto" else resolve(method) for method in listed]
    return dict(zip(map(_label, listed), resolved, strict=True))


def _label(method: str | Method) -> str:
    """A name as it is, and an instance with the options that differ from their defaults."""
    if isinstance(method, str):
        return method
    options = ((field, getattr(method, field.name)) for field in fields(method) if field.repr)
    changed = [f"{field.name}={value!r}" for field, value in options if repr(value) != repr(field.default)]
    return f"{type(method).__name__}({', '.join(changed)})"


def _timed(
    net: Network, law: Law, method: str | Method, output: int, edges: Floats, tol: float, seed: int
) -> tuple[Marginal, Summary, float]:
    """The time includes the queries, because some methods do much of their work there."""
    times: list[float] = []
    while len(times) < 2 and sum(times) < _LONGEST_REPEATED:
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            y = propagate(net, law, method, tol, seed)
            summary = Summary(np.diff(y[output].cdf(edges)), y.mean(), y.cov())
        times.append(time.perf_counter() - start)
    return y[output], summary, min(times)


def _status(reference: Reference) -> str:
    noise = f"its own noise after {reference.evaluations:,} evaluations"
    return noise if reference.converged else f"not converged: {noise}, the limit"
