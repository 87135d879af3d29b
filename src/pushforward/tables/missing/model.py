"""The law of a row that has blank cells, and noise on its other cells."""

import logging
from collections.abc import Collection, Sequence

import numpy as np

from pushforward.arrays import Floats, Ints, as_floats
from pushforward.errors import TableError
from pushforward.laws.base import Law
from pushforward.laws.checks import listed
from pushforward.laws.mixture import Mixture
from pushforward.laws.normal import Normal
from pushforward.laws.partial import Partial
from pushforward.laws.product import Product
from pushforward.methods.sampling.component import Component
from pushforward.tables.missing.coding import Coding, Outcome
from pushforward.tables.missing.mice import ChainedEquations
from pushforward.tables.missing.mixture import ConditionalMixture

_IMPUTERS: dict[str, type[ConditionalMixture | ChainedEquations]] = {
    "mixture": ConditionalMixture,
    "mice": ChainedEquations,
}
BLANK_MODELS = tuple(_IMPUTERS)

# A number counts as one column, and a discrete feature as one for each of its values.
MOST_COLUMNS = 500
# Longer training tables are sampled down to about this many rows.
MOST_ROWS = 5000
# A known cell further than this many standard deviations from the training mean cannot be conditioned on.
_FARTHEST = 1e6
_ROWS_FOR_EACH_COLUMN = 50
# Variances are held in the table's units, so a column's spread must be between this and its inverse.
_WIDEST = 1e150
# One training value this many standard deviations from the others is pointed out.
_STRAY = 50


class BlankModel:
    """What the training rows say of blank cells. `fit_blanks` makes one."""

    def __init__(
        self, imputer: ConditionalMixture | ChainedEquations, coding: Coding, names: Sequence[str]
    ) -> None:
        self._imputer, self._coding, self._names = imputer, coding, tuple(names)
        self._is_discrete = np.isin(np.arange(len(names)), list(coding.levels))
        self._is_untrained = ~np.isin(np.arange(len(names)), coding.feature_of)

    def law(self, row: Floats, noise: Law | None = None) -> Law:
        """The law of a whole row [features], in which NaN marks a blank.

        `noise` is the law of the row with each blank set to any known number. Blanks are conditioned on the
        readings in `row`, and are independent of the noise on them.
        """
        row = as_floats(row, "row")
        blanks = np.flatnonzero(np.isnan(row))
        if not len(blanks):
            return noise or Normal(row, std=0)
        self._check(row)
        discrete = self._is_discrete[blanks]
        outcomes = self._imputer.outcomes(row, blanks[discrete], blanks[~discrete])
        laws = [_outcome_law(outcome, discrete) for outcome in outcomes]
        law = Mixture(laws, [outcome.weight for outcome in outcomes]) if len(laws) > 1 else laws[0]
        return Partial(row, blanks, law) if noise is None else Product(noise, blanks, law)

    def components(self, row: Floats, noise: Component) -> list[Component]:
        """`law` as bare arrays, for a row with blanks whose `noise` has them at 0."""
        self._check(row)
        (blanks,) = np.isnan(row).nonzero()
        discrete = self._is_discrete[blanks]
        return self._imputer.components(row, blanks[discrete], blanks[~discrete], noise)

    def _check(self, row: Floats) -> None:
        (untrained,) = (np.isnan(row) & self._is_untrained).nonzero()
        if len(untrained):
            raise TableError(
                f"The training rows have no value in {listed(untrained, self._names)}, so a blank there "
                "cannot be modelled. Fill it in, or give training rows that have it."
            )
        far = self._coding.feature_of[abs(self._coding.encode(row[None])[0]) > _FARTHEST]
        if len(far):
            raise TableError(
                f"The value {row[far[0]]:g} in {listed(far, self._names)} is too far from the training rows "
                "to say anything of this row's blanks. Check its units."
            )


def fit_blanks(
    train: Floats,
    names: Sequence[str],
    *,
    categorical: Collection[int] = (),
    kind: str = BLANK_MODELS[0],
    seed: int = 0,
) -> BlankModel:
    """Learn how the features go together, assuming that why a cell is blank does not depend on its value.

    Args:
        train: [rows, features], with NaN for a blank.
        names: One for each feature.
        categorical: The positions of the discrete features. One with at most two values is discrete anyway.
        kind: "mixture" conditions a Gaussian mixture; "mice" smooths multiple imputations.
    """
    check_blank_model(kind)
    train = _checked_rows(as_floats(train, "train"), names)
    train = train[_sample(train, seed)]
    _check_spreads(train, names, categorical)
    coding = Coding(train, categorical)
    if len(coding.feature_of) > MOST_COLUMNS:
        widths = np.bincount(coding.feature_of)
        raise TableError(
            f"Modelling blanks would take {len(coding.feature_of)} columns, counting each category as one "
            f"({names[int(widths.argmax())]} takes {widths.max()}); the limit is {MOST_COLUMNS}. "
            "Fill the blanks in."
        )
    return BlankModel(_IMPUTERS[kind](train, coding, seed), coding, names)


def check_blank_model(kind: str) -> None:
    if kind not in BLANK_MODELS:
        raise TableError(
            f"There is no model of blanks called {kind!r}. Use one of {', '.join(BLANK_MODELS)}."
        )


def _checked_rows(train: Floats, names: Sequence[str]) -> Floats:
    if train.ndim != 2 or train.shape[1] != len(names):
        raise TableError(f"The training rows must have shape [rows, {len(names)}]; got {train.shape}.")
    for row, column in np.argwhere(np.isinf(train))[:1]:
        raise TableError(
            f"Training row {row + 1} is infinite in column {names[column]}. Correct or blank it."
        )
    used = train[~np.isnan(train).all(axis=1)]
    if len(used) < 2:
        raise TableError(f"Modelling blanks needs at least 2 training rows with values; got {len(used)}.")
    return used


def _check_spreads(train: Floats, names: Sequence[str], categorical: Collection[int]) -> None:
    for j, column in enumerate(train.T):
        values = column[~np.isnan(column)]
        if j in categorical or len(np.unique(values)) <= 2:
            continue
        apart = abs(values - np.median(values))
        if not 1 / _WIDEST < apart.max() < _WIDEST:
            raise TableError(
                f"The training values in column {names[j]} vary by {apart.max():.0e}, and a float cannot hold "
                "their variance. Change the column's units."
            )
        if apart.max() > _STRAY * np.sqrt(np.mean(np.sort(apart)[:-1] ** 2)):
            logging.getLogger("pushforward").warning(
                "The training value %g in column %s is far from all the others, and may make blanks there much "
                "too uncertain. If it is a mistake or a code for a missing value, blank it.",
                values[apart.argmax()],
                names[j],
            )


def _sample(train: Floats, seed: int) -> Ints:
    """The positions of the rows to learn from. A column that is seldom filled keeps some of its values."""
    order = np.random.default_rng(seed).permutation(len(train))
    sparse = [order[filled[order]][:_ROWS_FOR_EACH_COLUMN] for filled in ~np.isnan(train.T)]
    return np.unique(np.concatenate([order[:MOST_ROWS], *sparse]))


def _outcome_law(outcome: Outcome, discrete: np.ndarray) -> Law:
    """The law of the blanks, of which the mask `discrete` marks those that the outcome fixes."""
    x = np.zeros(len(discrete))
    x[discrete] = outcome.values
    return Normal(x, std=0) if outcome.law is None else Partial(x, ~discrete, outcome.law)
