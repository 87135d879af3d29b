"""Covariance matrices: checked, and factorised in their own rank whatever the units of their columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpstrf

from pushforward.arrays import Floats, Ints, as_floats
from pushforward.errors import LawError
from pushforward.laws.checks import listed

_EPSILON = 2.0**-52
# How far a correlation may be off through round-off. Matrices often come from float32 tensors.
_ROUND_OFF = 4 * 2.0**-23

Names = Sequence[str] | None


def square_matrix(values: Any, size: int, name: str, names: Names = None) -> Floats:
    """`values` as a finite matrix [size, size]. A number will do where size is 1."""
    matrix = np.atleast_2d(as_floats(values, name, LawError))
    if matrix.shape != (size, size):
        raise LawError(f"{name} must have shape {(size, size)} for {size} inputs; got {np.shape(values)}.")
    _require(np.isfinite(matrix), matrix, f"{name} must be finite", names)
    return matrix


def checked_correlation(values: Any, size: int, names: Names = None) -> Floats:
    """`values` as a finite matrix [size, size] with 1 on its diagonal. `factorise` checks the rest."""
    matrix = square_matrix(values, size, "correlation", names)
    wrong = np.flatnonzero(abs(matrix.diagonal() - 1) > _ROUND_OFF)
    if len(wrong):
        raise LawError(
            f"correlation must have 1 on its diagonal; got {matrix[wrong[0], wrong[0]]:g} in "
            f"{listed(wrong, names)}. Divide a covariance by the standard deviations of its rows and columns."
        )
    return matrix


def factorise(cov: Floats, name: str = "cov", names: Names = None) -> tuple[Ints, Floats]:
    """The positions that vary, and a factor F of full column rank with F F' = cov there.

    F is a vector, standing for a diagonal matrix, if the inputs are independent. Otherwise it is the pivoted
    Cholesky factor of the correlations, scaled back. That stops at the matrix's rank with no jitter, and
    gives perfectly correlated inputs exactly proportional rows.
    """
    variances = cov.diagonal()
    for column in np.flatnonzero(variances < 0)[:1]:
        raise LawError(
            f"{name} has the negative variance {variances[column]:g} in {listed([column], names)}; its "
            f"smallest eigenvalue is {np.linalg.eigvalsh(cov)[0]:.3g}."
        )
    varying = np.flatnonzero(variances)
    std = np.sqrt(variances[varying])
    if np.count_nonzero(cov) == len(varying):
        return varying, std
    scale = np.outer(np.sqrt(variances), np.sqrt(variances))
    _require((scale > 0) | (cov == 0), cov, f"{name} must be 0 beside a variance of 0", names)
    _require(abs(cov - cov.T) <= _ROUND_OFF * scale, cov, f"{name} must be symmetric", names)
    correlation = ((cov + cov.T) / 2)[np.ix_(varying, varying)] / np.outer(std, std)
    perfect = abs(abs(correlation) - 1) <= 4 * _EPSILON
    correlation[perfect] = np.sign(correlation[perfect])
    factor = _cholesky(correlation, 0.0)
    if factor.shape[1] < len(varying):
        noise = _negativity(correlation, varying, name, names)
        factor = _cholesky(correlation, 2 * noise)
    return varying, std[:, None] * factor


def _cholesky(correlation: Floats, noise: float) -> Floats:
    """The factor [n, rank], which ends where the variance left is within round-off or `noise`."""
    n = len(correlation)
    lower, pivots, rank, _ = dpstrf(correlation, tol=n * max(16 * _EPSILON, noise), lower=True)
    factor = np.empty((n, rank))
    factor[pivots - 1] = np.tril(lower)[:, :rank]
    return factor


def _negativity(correlation: Floats, columns: Ints, name: str, names: Names) -> float:
    """How far round-off has pushed the smallest eigenvalue below 0. More than round-off is refused."""
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -_ROUND_OFF * np.sqrt(len(values)):
        involved = columns[abs(vectors[:, 0]) >= 0.1 * abs(vectors[:, 0]).max()]
        raise LawError(
            f"{name} is impossible: no law has these correlations between {listed(involved, names)}. "
            f"The smallest eigenvalue of the correlation matrix is {values[0]:.3g}, and must be 0 or more. "
            "Weaken these correlations or check their signs."
        )
    return max(-values[0], 0.0)


def _require(holds: Any, matrix: Floats, demand: str, names: Names) -> None:
    if not holds.all():
        i, j = np.argwhere(~holds)[0]
        mirror = f", and {matrix[j, i]:g} the other way round" if abs(matrix[i, j] - matrix[j, i]) > 0 else ""
        raise LawError(f"{demand}; got {matrix[i, j]:g} for {listed(sorted({i, j}), names)}{mirror}.")
