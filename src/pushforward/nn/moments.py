"""What the layers hand to each other: a mean with no, a diagonal or a full covariance."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from pushforward.errors import ArgumentError

Covariance: TypeAlias = Literal["full", "diagonal"]


@dataclass(frozen=True, eq=False)
class Moments:
    """The first two moments of each row. With neither `var` nor `cov`, the values are known exactly.

    Attributes:
        mean: [..., rows, d].
        var: [..., rows, d], for uncorrelated entries.
        cov: [..., rows, d, d], for correlated entries.
    """

    mean: Tensor
    var: Tensor | None = None
    cov: Tensor | None = None

    def __post_init__(self) -> None:
        shape = tuple(self.mean.shape)
        if self.var is not None and self.cov is not None:
            raise ArgumentError("Moments takes var or cov, not both.")
        if self.var is not None and self.var.shape != shape:
            raise ArgumentError(f"var must have the mean's shape {shape}; got {tuple(self.var.shape)}.")
        if self.cov is not None and self.cov.shape != (*shape, shape[-1]):
            raise ArgumentError(f"cov must have shape {(*shape, shape[-1])}; got {tuple(self.cov.shape)}.")

    def variance(self) -> Tensor:
        """The variances [..., rows, d], whichever form is held."""
        if self.cov is not None:
            return self.cov.diagonal(dim1=-2, dim2=-1)
        return torch.zeros_like(self.mean) if self.var is None else self.var

    def covariance(self) -> Tensor:
        """The covariances [..., rows, d, d], whichever form is held."""
        return torch.diag_embed(self.variance()) if self.cov is None else self.cov


def as_moments(x: Tensor | Moments) -> Moments:
    """A plain tensor stands for values that are known exactly."""
    return x if isinstance(x, Moments) else Moments(x)


def checked_covariance(covariance: Covariance) -> Covariance:
    if covariance not in ("full", "diagonal"):
        raise ArgumentError(f'covariance must be "full" or "diagonal"; got {covariance!r}.')
    return covariance
