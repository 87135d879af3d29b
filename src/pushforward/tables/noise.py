"""The uncertainty of a table's readings: from the spec and the row's own cells to a law."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pushforward.arrays import Floats
from pushforward.errors import LawError, TableError
from pushforward.laws.base import Law
from pushforward.laws.covariance import checked_correlation, factorise
from pushforward.laws.joint import Joint
from pushforward.laws.marginals import Gaussian, LogNormal, Rectangular, Triangular
from pushforward.laws.normal import Normal
from pushforward.laws.uniform import Uniform
from pushforward.methods.sampling.component import BENDS, Component
from pushforward.tables.cells import Measured, Notation, Percentage, Row
from pushforward.tables.features import Features
from pushforward.tables.names import Names, listed, quoted
from pushforward.tables.reading import Table
from pushforward.tables.spec import HALF_WIDTHS, Spec, Spread, Uncertainty
from pushforward.tables.spread_columns import std_columns
from pushforward.tables.spread_names import STD_SUFFIX

# Rows differ in which inputs are uncertain. So many of those patterns keep their factorised correlation.
_MOST_LAYOUTS = 64


@dataclass(frozen=True)
class Source:
    """Where one feature's standard deviation comes from.

    The row's cell at `column`, read as `in_cell` says, comes first, or what follows a ± in the reading's own
    cell; `fallback` serves where there is neither.

    Attributes:
        may_be_inline: Whether any reading has a ±.
        in_per_cent: Whether the header says that the plain numbers in `column` are percentages.
    """

    law: str
    column: int | None
    in_cell: Spread
    fallback: Spread | None
    may_be_inline: bool = False
    in_per_cent: bool = False

    def std(self, row: Row, reading: float, notation: Notation) -> float:
        size, percentage = (math.nan, False) if self.column is None else notation.amount(row[self.column])
        spread = self.in_cell
        if self.in_per_cent and not percentage:
            size, percentage = size / 100, True
        if isinstance(reading, Measured):
            if not math.isnan(size):
                raise TableError("the reading has a ± of its own; keep one of the two uncertainties")
            spread, (size, percentage) = Spread(), notation.amount(reading.spread)
        if percentage and size > 0 and isinstance(reading, Percentage) and not spread.relative:
            raise TableError(
                "the reading is a percentage too, so this could be percentage points or a share of it; "
                "format the uncertainty as a plain number for points, or set relative = true in the spec"
            )
        if math.isnan(size):
            if self.fallback is None:
                exact = "± 0 after" if self.column is None else "0 for"
                raise TableError(f"the uncertainty is blank; write {exact} a reading that is exact")
            spread, size = self.fallback, self.fallback.value
        if spread.relative or percentage:
            size = size * abs(reading) if size >= 0 else size
        if not 0 <= size < math.inf:
            raise TableError(f"the uncertainty must be finite and 0 or more; got {size:g}")
        return size / HALF_WIDTHS[self.law] if spread.half_width else size


@dataclass(frozen=True)
class Noise:
    """The uncertainty of every row of one table.

    Attributes:
        sources: By input, for those that are not known exactly.
        correlation: [inputs, inputs], or None if they are independent.
    """

    names: tuple[str, ...]
    sources: Mapping[int, Source]
    correlation: Floats | None
    _layouts: dict[bytes, Component] = field(default_factory=dict, init=False, compare=False)

    @property
    def columns(self) -> list[int]:
        """The table's columns that hold uncertainties."""
        return [source.column for source in self.sources.values() if source.column is not None]

    @property
    def is_normal(self) -> bool:
        return all(source.law == "normal" for source in self.sources.values())

    def std(self, row: Row, readings: list[float], notation: Notation) -> list[float]:
        """One row's standard deviations. A blank reading has none."""
        std = [0.0] * len(readings)
        for k, source in self.sources.items():
            if math.isnan(readings[k]):
                continue
            try:
                std[k] = source.std(row, readings[k], notation)
            except TableError as cause:
                raise TableError(f"column {source.in_cell.column or self.names[k]!r}: {cause}") from None
            if source.law == "lognormal" and std[k] > 0 >= readings[k]:
                raise TableError(f"column {self.names[k]!r}: a lognormal reading must be above 0")
        return std

    def cov(self, std: Floats) -> Floats:
        """Covariances [..., inputs, inputs] of normal noise with standard deviations [..., inputs]."""
        correlation = np.eye(len(self.names)) if self.correlation is None else self.correlation
        return std[..., :, None] * correlation * std[..., None, :]

    def law(self, mean: Floats, std: Floats) -> Law:
        """The law of one row, in the simplest form that has it: the simpler, the faster the methods."""
        laws = {k: source.law for k, source in self.sources.items() if std[k] > 0}
        kinds = set(laws.values())
        if kinds <= {"normal"}:
            return Normal(mean, std) if self.correlation is None else Normal(mean, cov=self.cov(std))
        if kinds == {"uniform"} and self.correlation is None:
            half_width = HALF_WIDTHS["uniform"] * std
            return Uniform(mean - half_width, mean + half_width)
        marginals = [_marginal(laws[k], m, std[k]) if k in laws else m for k, m in enumerate(mean.tolist())]
        return Joint(marginals, self.correlation)

    def component(self, mean: Floats, std: Floats) -> Component:
        """The same law as bare arrays, for sampling."""
        uncertain = std > 0
        layout = self._layouts.get(key := uncertain.tobytes())
        if layout is None:
            layout = self._layout(uncertain)
            if len(self._layouts) < _MOST_LAYOUTS:
                self._layouts[key] = layout
        frame, scores = layout.frame * std, layout.scores
        frame[0] = mean
        for row in np.flatnonzero(layout.bends == BENDS.index("lognormal")) if len(scores) else ():
            k, scores = layout.frame[1 + row].argmax(), scores.copy()
            marginal = _lognormal(mean[k], std[k])
            frame[0, k] = frame[1 + row, k] = marginal.median
            scores[row] *= marginal.sigma
        return Component(1.0, frame, scores, layout.bends)

    def _layout(self, uncertain: np.ndarray) -> Component:
        """The component of a row in which these inputs have a standard deviation of 1, but for log-normals."""
        (varying,), size = uncertain.nonzero(), len(self.names)
        root = np.eye(len(varying))
        if self.correlation is not None:
            factor = factorise(self.correlation[np.ix_(varying, varying)])[1]
            root = factor if factor.ndim == 2 else root
        laws = np.array([self.sources[k].law for k in varying.tolist()], str)
        bent = laws != "normal"
        frame = np.zeros((1 + bent.sum() + root.shape[1], size))
        frame[1 + np.arange(bent.sum()), varying[bent]] = [HALF_WIDTHS.get(law, 1.0) for law in laws[bent]]
        frame[1 + bent.sum() :, varying[~bent]] = root[~bent].T
        return Component(1.0, frame, root[bent], np.array([BENDS.index(law) for law in laws[bent]], np.intp))


def match_noise(spec: Spec, features: Features, table: Table) -> Noise:
    inputs, header = Names(features.names, "feature"), Names(table.header, "column")
    given: dict[int, Uncertainty] = {}
    for name, entry in spec.columns.items():
        if (k := inputs.require(name, "to give an uncertainty")) in given:
            raise TableError(f"The uncertainty of {features.names[k]!r} is given twice. Keep one.")
        given[k] = entry
    named = {
        features.columns[k]: header.require(spread.column, f"for the uncertainty of {features.names[k]!r}")
        for k, entry in given.items()
        if k in features.columns and (spread := entry.spread) and spread.column is not None
    }
    readings, numeric = set(features.columns.values()), features.numeric_columns
    beside = named | std_columns(table.header, readings, named, spec, readings.difference(numeric))
    inline, sources = table.with_spreads(numeric), {}
    for k, reading in features.columns.items():
        if k in features.ignored:
            continue
        name = features.names[k]
        source = _source(name, given.get(k), beside.get(reading), reading in inline, table.header)
        if source is None:
            continue
        if k in features.labels:
            raise TableError(
                f"{name!r} is a category, so it can have no uncertainty. A blank cell is allowed."
            )
        sources[k] = _in_units(source, reading, table)
    noise = Noise(features.names, sources, _correlation(spec, inputs))
    _mention_exact(noise)
    return noise


def _mention_exact(noise: Noise) -> None:
    if noise.correlation is None:
        return
    correlated = np.flatnonzero((noise.correlation != 0).sum(1) > 1).tolist()
    if exact := [noise.names[k] for k in correlated if k not in noise.sources]:
        logging.getLogger("pushforward").warning(
            "Correlated, but given no uncertainty and so taken as exact: %s.", listed(exact)
        )


def _in_units(source: Source, reading: int, table: Table) -> Source:
    """The source under the units that the header gives it and its reading."""
    unit, own = table.units.get(reading), None if source.column is None else table.units.get(source.column)
    if own in ("%", "percent") and own != unit:
        return replace(source, in_per_cent=True)
    if unit and own and own != unit and not source.in_cell.relative:
        raise TableError(
            f"{quoted(table.header[reading])} is in {quoted(unit)}, but its uncertainty "
            f"{quoted(source.in_cell.column)} is in {quoted(own)}. Convert it, and write both units alike."
        )
    return source


def _source(
    name: str, entry: Uncertainty | None, column: int | None, inline: bool, header: Sequence[str]
) -> Source | None:
    law, spread = (entry.law, entry.spread) if entry else ("normal", None)
    if spread is not None and spread.column is not None:
        return Source(law, column, spread, None, inline)
    if column is not None or inline:
        return Source(law, column, Spread(column=None if column is None else header[column]), spread, inline)
    if entry is not None and spread is None:
        raise TableError(
            f"The spec gives {name!r} a {law} law but no size. Add std or half_width, or a column "
            f"{name + STD_SUFFIX!r}."
        )
    return None if spread is None else Source(law, None, Spread(), spread)


def _correlation(spec: Spec, inputs: Names) -> Floats | None:
    if not spec.correlations:
        return None
    size = len(inputs.names)
    matrix = np.where(np.eye(size), 1.0, np.nan)
    for group in spec.correlations:
        positions = [inputs.require(name, "to correlate") for name in group.columns]
        block, place = (
            checked_correlation(group.matrix, len(positions), group.columns),
            np.ix_(positions, positions),
        )
        for i, j in np.argwhere(abs(matrix[place] - block) > 1e-6)[:1]:
            raise LawError(
                f"The spec gives two correlations for {group.columns[i]!r} and {group.columns[j]!r}."
            )
        matrix[place] = block
    matrix = np.nan_to_num(matrix)
    factorise(matrix, "The correlation", inputs.names)
    return matrix


def _marginal(law: str, mean: float, std: float) -> Gaussian | LogNormal | Rectangular | Triangular:
    """The law of that kind with this mean and standard deviation."""
    if law == "normal":
        return Gaussian(mean, std)
    if law == "lognormal":
        return _lognormal(mean, std)
    low, high = mean - HALF_WIDTHS[law] * std, mean + HALF_WIDTHS[law] * std
    return Rectangular(low, high) if law == "uniform" else Triangular(low, mean, high)


def _lognormal(mean: float, std: float) -> LogNormal:
    log_variance = math.log1p((std / mean) * (std / mean))
    return LogNormal(mean * math.exp(-log_variance / 2), math.sqrt(log_variance))
