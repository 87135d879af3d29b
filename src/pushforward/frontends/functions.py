"""A Python function, or anything with a `predict` method, as a network of one op."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pushforward.arrays import Floats, Shape, as_floats
from pushforward.errors import ModelError
from pushforward.frontends.options import Options
from pushforward.frontends.origin import Imported, Origin
from pushforward.frontends.predictive import states_std, with_its_std
from pushforward.frontends.randomness import by_seeds, global_seeds
from pushforward.frontends.runtime import (
    COMPLEX_OUTPUT,
    InBatches,
    Trial,
    foreign_network,
    named,
    trial_rows,
)
from pushforward.frontends.tracing.tracer import MAX_INPUTS, check_size
from pushforward.graph.network import Network
from pushforward.names import folded

_GENERATOR = "rng"


class UnclearArgumentError(ModelError):
    """A function's only argument may be the column of that name, or the whole row."""


def read_predictor(model: Any, options: Options) -> Network:
    classifies, name = hasattr(model, "predict_proba"), type(model).__name__
    features = getattr(model, "feature_names_in_", None)
    if count := getattr(model, "n_features_in_", None):
        options = replace(options, input_shape=(int(count),))
    if not classifies and states_std(model, options.random):
        both = partial(model.predict, return_std=True)
        return with_its_std(_read(both, (), f"{name}.predict", replace(options, random=None), features))
    method = "predict_proba" if classifies else "predict"
    classes = np.asarray(model.classes_).tolist() if classifies and hasattr(model, "classes_") else None
    return _read(getattr(model, method), (), f"{name}.{method}", options, features, classes)


def read_function(function: Callable[..., Any], options: Options) -> Network:
    """Its arguments without defaults are the features, unless it has one that takes a row of a known shape."""
    parameters: list[inspect.Parameter] = []
    with suppress(ValueError):
        parameters = list(inspect.signature(function).parameters.values())
    spread = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    given = {*options.fixed, _GENERATOR}
    needed = tuple(
        p for p in parameters if p.default is p.empty and p.kind not in spread and p.name not in given
    )
    shaped = options.input_shape or options.likely_shape or options.example is not None
    columns = needed if len(needed) > 1 or not shaped or isinstance(options.example, Mapping) else ()
    takes_generator = any(p.name == _GENERATOR for p in parameters) and _GENERATOR not in options.fixed
    if takes_generator and not options.random:
        raise ModelError(
            "The function takes a generator, rng. Load it with random=True, or fix rng with fixed=."
        )
    name = f"the function {getattr(function, '__name__', type(function).__name__)}"
    whole = partial(_with_generator, function) if takes_generator else function
    if needed and not columns and _takes_its_column(whole, needed, name, options):
        columns = needed
    return _read(whole, columns, name, options, [p.name for p in columns] or None)


def _takes_its_column(
    function: Callable[..., Any], only: tuple[inspect.Parameter, ...], name: str, options: Options
) -> bool:
    """Whether the only argument means the input that has its name. It need not: x may be a row of x, y and z."""
    labels, argument = options.labels or (), only[0].name
    if len(labels) < 2 or folded(argument) not in map(folded, filter(None, labels)):
        return False
    with global_seeds(0):
        try:
            of_column, _ = _tried(function, only, name, options)
        except ModelError:
            return False
        # Not all of a table's columns need be inputs.
        for shape in (options.likely_shape, *((size,) for size in range(len(labels), 1, -1))):
            with suppress(ModelError):
                of_row, rows = _tried(function, (), name, replace(options, likely_shape=shape))
                break
        else:
            return True
        # One that treats each entry of a row alone was written for a number.
        with suppress(ModelError):
            whole, each = of_row(rows), of_column(rows.reshape(-1, 1))
            if whole.size == each.size and _same_entries(whole, each.reshape(*rows.shape, -1)):
                return True
    raise UnclearArgumentError(
        f"The argument {argument!r} of {name} may be the input of that name or the whole row, and the results "
        f"differ. Pass pushforward.load(function) for the former, and pushforward.load(function, "
        f"input_shape={rows[0].size}) for the latter."
    )


def _same_entries(whole: np.ndarray, each: np.ndarray) -> bool:
    """Whether the rows' results are those of their entries [rows, ..., outputs] in order, however joined."""
    layouts = (np.moveaxis(each, -1, axis) for axis in range(each.ndim))
    return any(np.allclose(whole.ravel(), other.ravel(), atol=0, equal_nan=True) for other in layouts)


def _tried(
    function: Callable[..., Any], columns: tuple[inspect.Parameter, ...], name: str, options: Options
) -> tuple["_Call", Floats]:
    """The function in the form that it takes, and rows on which that works."""
    rows, call = _rows(columns, name, options), _Call(partial(function, **options.fixed), columns, name)
    try:
        return _in_its_form(call, rows), rows
    except ModelError:
        if options.example is not None or options.rows is not None:
            raise
        # A root or a logarithm may refuse numbers that are negative.
        return _in_its_form(call, rows % 1), rows % 1


def _with_generator(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    return function(*arguments, **named, rng=np.random.default_rng(np.random.randint(2**31, size=2)))  # noqa: NPY002


def _read(
    function: Callable[..., Any],
    columns: tuple[inspect.Parameter, ...],
    name: str,
    options: Options,
    features: Any,
    classes: Any = None,
) -> Network:
    with global_seeds(0):
        run, rows = _tried(function, columns, name, options)
        trial = Trial.of(run, rows, 0.0)
        is_random = options.random and not trial.is_repeated_by(InBatches(run, 1)(rows))
        outputs = run.output_names(rows[:1])
    if is_random:
        return by_seeds(run, rows, 0.0, global_seeds, partial(named, features=features, outputs=outputs))
    if trial.y.dtype.itemsize < 8:
        trial = replace(trial, epsilon=float(np.finfo(trial.y.dtype).eps))
    net = foreign_network(trial, (name,), None)
    if run.vectorised and not columns and isinstance(getattr(net.nodes[1].op, "run", None), InBatches):
        _refuse_if_ambiguous(trial, replace(run, vectorised=False))
    if classes is not None or name.endswith("predict_proba"):
        net = replace(net, outputs=replace(net.outputs, probabilities=True))
    return Origin(Imported(named(net, features, outputs, classes), trial)).network()


def _rows(columns: tuple[inspect.Parameter, ...], name: str, options: Options) -> Floats:
    """Rows [n, *shape] to try the function on. No axis of a row is n long, so that its result shows their own."""
    example = options.example
    if isinstance(example, Mapping):
        if set(example) != {p.name for p in columns}:
            raise ModelError(
                f"example must give {', '.join(p.name for p in columns)}; it has {', '.join(example)}."
            )
        example = [np.ravel(example[p.name])[0] for p in columns]
    row = None if example is None else as_floats(example, "example")
    shape: Shape | None = (len(columns),) if columns else options.input_shape or options.likely_shape
    if row is not None:
        shape = shape or (row.shape[1:] if row.ndim > 1 and len(row) == 1 else row.shape) or (1,)
    if shape is None:
        raise ModelError(
            f"The shape of the input of {name} is not known. Pass input_shape=..., such as (10,)."
        )
    check_size(shape, "The input", MAX_INPUTS)
    count, size = next(n for n in range(4, 99) if n not in shape), math.prod(shape)
    rows, names = trial_rows(size), [p.name for p in columns]
    labels = options.labels or ()
    if options.rows is not None and names and set(names) <= set(labels):
        rows = options.rows[:, [labels.index(own) for own in names]]
    elif options.rows is not None and options.rows.shape[1] == size:
        rows = options.rows
    if row is not None:
        if row.size != size:
            raise ModelError(f"example has {row.size} numbers, but {name} takes {size}.")
        rows = row.ravel() * (1 + 1e-3 * trial_rows(size)) + 1e-9 * abs(trial_rows(size))
    return rows[np.arange(count) % len(rows)].reshape(count, *shape)


@dataclass(frozen=True)
class _Call:
    """The function on rows: on all at once, or else on each alone and without an axis of rows."""

    function: Callable[..., Any]
    columns: tuple[inspect.Parameter, ...]
    name: str
    vectorised: bool = True

    def __call__(self, x: Floats) -> np.ndarray:
        if not self.vectorised:
            return np.array([np.concatenate([y.ravel() for y in self._results(row)]) for row in x])
        results = self._results(x)
        if any(y.shape[:1] != (len(x),) for y in results):
            shapes = " and ".join(str(y.shape) for y in results[:4])
            raise ModelError(
                f"For {len(x)} rows, {self.name} gives shape {shapes}, whose first axis is not the rows."
            )
        return np.hstack([y.reshape(len(x), -1) for y in results])

    def output_names(self, x: Floats) -> list[str] | None:
        """The keys or fields of its result, if each holds one number."""
        result = self._called(x if self.vectorised else x[0])
        names = (
            list(result)
            if isinstance(result, Mapping)
            else getattr(result, "_fields", None) or getattr(result, "columns", None)
        )
        return None if names is None or len(names) != self(x).size else list(map(str, names))

    def _results(self, x: Floats) -> list[np.ndarray]:
        result = self._called(x)
        several = isinstance(result, tuple) or (
            isinstance(result, list)
            and all(isinstance(y, np.ndarray) for y in result)
            and len(result) != len(x)
        )
        parts = list(result.values()) if isinstance(result, Mapping) else result if several else [result]
        return [self._numbers(part) for part in parts]

    def _called(self, x: Floats) -> Any:
        # A copy, since the function may work in place.
        x = np.array(x, np.float64)
        values = list(x.T.copy()) if self.vectorised else x.tolist()
        by_name = {
            p.name: v for p, v in zip(self.columns, values, strict=False) if p.kind != p.POSITIONAL_ONLY
        }
        try:
            with np.errstate(all="ignore"):
                return self.function(
                    *(values[: len(self.columns) - len(by_name)] if self.columns else [x]), **by_name
                )
        except Exception as cause:
            at = np.array2string(x, precision=4, threshold=8).replace("\n", "")
            raise ModelError(f"At {at:.120}, {self.name} fails: {cause!r:.200}.") from cause

    def _numbers(self, result: Any) -> np.ndarray:
        if hasattr(result, "detach"):
            result = result.detach().cpu()
        with suppress(ValueError):
            if (
                y := np.asarray(np.ma.filled(result, np.nan) if np.ma.isMaskedArray(result) else result)
            ).dtype.kind == "c":
                raise ModelError(COMPLEX_OUTPUT)
            if y.dtype.kind in "fiub":
                return y if y.dtype.kind == "f" else y.astype(np.float64)
        raise ModelError(f"The result of {self.name} must be numbers; got {result!r:.80}.")


def _refuse_if_ambiguous(trial: Trial, alone: _Call) -> None:
    """A function whose rows affect each other may have been written for a single one."""
    try:
        y = alone(trial.x)
    except (ModelError, ValueError):
        return
    if not trial.matches(y):
        raise ModelError(
            f"In {alone.name}, rows affect each other, and a row alone gives other results as [1, ...] than without "
            "that axis. Have it map [n, ...] to [n] or [n, k], row by row."
        )


def _in_its_form(call: _Call, rows: Floats) -> _Call:
    """The function is vectorised if it gives a result for each of several rows, and for one."""
    alone = replace(call, vectorised=False)
    try:
        if call(rows).shape[1] == call(rows[:1]).shape[1]:
            return call
        raise ModelError(f"The number of outputs of {call.name} depends on the number of rows.")
    except ModelError as together:
        try:
            alone(rows)
        except (ModelError, ValueError):
            raise ModelError(
                f"{together} Nor does it take one row at a time. It must map [n, ...] to [n] or [n, k], or have an "
                "argument for each feature. Pass input_shape=... for the former, and example=... if only some values "
                "are valid."
            ) from together
    return alone
