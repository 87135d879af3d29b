"""The methods that assume every layer Gaussian and carry its moments to the next."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, TypeAlias, get_args

import torch
from torch import Tensor

from pushforward.errors import ArgumentError, ConvergenceWarning
from pushforward.graph.network import Network
from pushforward.laws.base import Law
from pushforward.methods.moments.activations import ActivationSeries, Unary, hermite_expansion, ptpe_expansion
from pushforward.methods.moments.base import DeterministicMethod
from pushforward.methods.moments.checks import check_count, check_positive
from pushforward.methods.moments.cutting import has_large_images
from pushforward.methods.moments.diagonal import propagate_diagonal
from pushforward.methods.moments.full import propagate_full
from pushforward.methods.moments.gaussians import Gaussians, OutputMoments
from pushforward.methods.moments.low_rank import LEAST_BATCH, Rank, propagate_low_rank
from pushforward.methods.moments.spelling import spelled
from pushforward.results.distribution import Distribution

Covariance: TypeAlias = Literal["full", "low_rank", "diagonal"]


@dataclass(frozen=True)
class _Layerwise(DeterministicMethod):
    @abstractmethod
    def expand(self, op: Unary, mean: Tensor, variance: Tensor) -> ActivationSeries:
        """The method's rule for activations."""

    def _with_rules(self, net: Network) -> Network:
        net.require(lambda op: True, self.name)
        return spelled(net)


@dataclass(frozen=True)
class _Correlating(_Layerwise):
    """A method whose covariance can take any of the forms."""

    order: int = 3
    covariance: Covariance = "full"
    rank_tol: float = field(default=0.01, kw_only=True)
    max_rank: int = field(default=2**14, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.covariance not in get_args(Covariance):
            raise ArgumentError(
                f"covariance must be 'full', 'low_rank' or 'diagonal'; got {self.covariance!r}."
            )
        check_positive(self.rank_tol, "rank_tol")
        check_count(self.max_rank, "max_rank", least=4 * LEAST_BATCH)

    def moments(self, net: Network, x: Gaussians) -> OutputMoments:
        if self.covariance != "low_rank":
            propagate = propagate_full if self.covariance == "full" else propagate_diagonal
            return propagate(self._with_rules(net), x, self.expand, self.max_gib)
        found, rank = self._by_low_rank(net, x)
        if shortfall := self._shortfall(rank):
            warnings.warn(f"{self.name}: {shortfall}", ConvergenceWarning, stacklevel=4)
        return found

    def component_moments(self, net: Network, x: Gaussians, seed: int) -> OutputMoments:
        return self.moments(net, self._rounded(net, x))

    def approximate(self, net: Network, law: Law, seed: int) -> Distribution:
        if self.covariance != "low_rank":
            return super().approximate(net, law, seed)
        ranks: list[Rank] = []

        def noting_rank(member: Network, x: Gaussians) -> OutputMoments:
            found, rank = self._by_low_rank(member, self._rounded(member, x))
            ranks.append(rank)
            return found

        y, rank = self._mixture(net, law, noting_rank), Rank.worst(ranks)
        shortfall, work = self._shortfall(rank), {**y.info.work, "rank": rank.rank}
        return y.with_info(replace(y.info, work=work, converged=not shortfall, shortfall=shortfall))

    def _rounded(self, net: Network, x: Gaussians) -> Gaussians:
        # Double precision would double the memory, and convolves several times more slowly.
        return x.to(torch.float32) if self.covariance != "diagonal" and has_large_images(net) else x

    def _by_low_rank(self, net: Network, x: Gaussians) -> tuple[OutputMoments, Rank]:
        return propagate_low_rank(
            self._with_rules(net), x, self.expand, self.max_gib, self.rank_tol, self.max_rank
        )

    def _shortfall(self, rank: Rank) -> str:
        if rank.error <= self.rank_tol:
            return ""
        return (
            f"at rank {rank.rank:,} the moments may be {rank.error:.2g} of the outputs' spread from those of the full "
            "covariance. "
            f"Raise max_rank, or rank_tol={self.rank_tol:g}."
        )


@dataclass(frozen=True)
class PTPE(_Correlating):
    """The pseudo-Taylor polynomial expansion of Zhang and Ching (TMLR 2025), as published.

    It is deterministic and differentiable, and cannot state its error without `check`. A layer of n units costs
    about 2n evaluations of that layer.

    Args:
        order: 1 (stochastic linearisation), 2 or 3.
        covariance: "full"; "low_rank", which comes close to that in the memory of a small batch; or "diagonal", which
            drops the correlations between hidden units, at linear cost.
        rank_tol: The rank doubles until the result should be within this share of the outputs' spread of the full one.
        max_rank: Where it stops in any case, with a warning. Each unit of rank costs 3 to 6 evaluations.
        max_gib: A network that needs more memory than this is refused before any work.
        check: Sample this many points as well. `.error` is then a 95% bound on the approximation's error.
    """

    name: ClassVar[str] = "ptpe"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.order, "The order of PTPE (Hermite goes higher)", 3)

    def expand(self, op: Unary, mean: Tensor, variance: Tensor) -> ActivationSeries:
        return ptpe_expansion(op, mean, variance, self.order)


@dataclass(frozen=True)
class Hermite(_Correlating):
    """The true Hermite series for covariances between units, with exact variances and cross-covariances.

    For one hidden layer under Gaussian inputs, its moments become exact as the order grows.

    Args:
        order: The number of terms. The first one left out goes as a correlation to the power `order` + 1.
        covariance: As for `PTPE`, and so are `rank_tol` and `max_rank`.
        max_gib: A network that needs more memory than this is refused before any work.
        check: Sample this many points as well. `.error` is then a 95% bound on the approximation's error.
    """

    name: ClassVar[str] = "hermite"
    order: int = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.order, "order")

    def expand(self, op: Unary, mean: Tensor, variance: Tensor) -> ActivationSeries:
        return hermite_expansion(op, mean, variance, self.order)


@dataclass(frozen=True)
class ADF(_Layerwise):
    """Assumed density filtering: each unit's exact mean and variance, with hidden units independent.

    This is the direct derivation of Frey and Hinton (1999). Its cost is linear in the size of the network.

    Args:
        max_gib: A network that needs more memory than this is refused before any work.
        check: Sample this many points as well. `.error` is then a 95% bound on the approximation's error.
    """

    name: ClassVar[str] = "adf"

    def moments(self, net: Network, x: Gaussians) -> OutputMoments:
        return propagate_diagonal(self._with_rules(net), x, self.expand, self.max_gib)

    def expand(self, op: Unary, mean: Tensor, variance: Tensor) -> ActivationSeries:
        return hermite_expansion(op, mean, variance, 1)
