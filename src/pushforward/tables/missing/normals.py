"""A mixture of normals, and what it says of rows that have blanks."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pushforward.arrays import Floats, Ints


class Rows:
    """Rows [n, d] with NaN for a blank, grouped so that those with equally many blanks are solved together.

    Attributes:
        groups: The positions [m] of each group's rows, and of their blanks [m, b].
    """

    def __init__(self, values: Floats) -> None:
        self.blank = np.isnan(values)
        self.values, counts = np.where(self.blank, 0.0, values), self.blank.sum(axis=1)
        self.groups: list[tuple[Ints, Ints]] = []
        for count in sorted(set(counts.tolist()) - {0}):
            which = np.flatnonzero(counts == count)
            self.groups.append((which, self.blank[which].nonzero()[1].reshape(-1, count)))


class Conditionals(NamedTuple):
    """Each of k normals, given the known cells of n rows.

    Attributes:
        log_densities: [k, n], of the known cells, but for a constant.
        filled: [k, n, d]: the rows with each blank at its conditional mean.
        covs: For each of the rows' groups, the covariances [k, m, b, b] of the blanks.
    """

    log_densities: Floats
    filled: Floats
    covs: list[Floats]


@dataclass(frozen=True, eq=False)
class Normals:
    """A mixture with `weights` [k], `means` [k, d] and `covs` [k, d, d]."""

    weights: Floats
    means: Floats
    covs: Floats

    def given(self, rows: Rows) -> Conditionals:
        """Only the blanks' block of a precision matrix is inverted, so few blanks cost little."""
        precisions, log_volumes = self._inverses
        apart = rows.values - self.means[:, None]
        if rows.groups:
            apart *= ~rows.blank
        pull, covs = apart @ precisions, []
        twice_surprise = np.repeat(log_volumes[:, None], len(rows.values), axis=1)
        for which, at in rows.groups:
            block = precisions[:, at[:, :, None], at[:, None, :]]
            covs.append(np.linalg.inv(block))
            apart[:, which[:, None], at] = -(covs[-1] @ pull[:, which[:, None], at, None])[..., 0]
            twice_surprise[:, which] += np.linalg.slogdet(block)[1]
        twice_surprise += np.einsum("kni,kni->kn", apart, pull)
        return Conditionals(-twice_surprise / 2, apart + self.means[:, None], covs)

    def memberships(self, log_densities: Floats) -> tuple[Floats, Floats]:
        """From those of the components [k, n]: each row's log density [n], and its shares [k, n] in them."""
        joint = np.log(self.weights)[:, None] + log_densities
        top = joint.max(axis=0)
        shares = np.exp(joint - top)
        total = shares.sum(axis=0)
        return top + np.log(total), shares / total

    @cached_property
    def _inverses(self) -> tuple[Floats, Floats]:
        return np.linalg.inv(self.covs), np.linalg.slogdet(self.covs)[1]
