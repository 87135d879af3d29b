"""Table 1 of Krapf et al. (AAAI 2024) on our own networks, and their published Iris and Wine cases.

Each table gets a ReLU network. Its most important features are blanked with probability 25% or 50%, and
become a kernel estimate of multiple imputations. The joint histogram of the logits, 25 bins an axis, is
compared with a reference from SciPy's Sobol points and ONNX Runtime, which is doubled until it converges. We
lack the paper's networks and rows for this table, so its figures are only a guide. On the authors' cases the
comparison is like for like.

Each row is saved under plt_table/ in the output folder, and a later run only adds rows. Delete plt_table/timed
to measure our method and Sobol again against the same references.
"""

import itertools
import tempfile
import time
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import pandas as pd
from onnx import helper, numpy_helper
from sklearn.inspection import permutation_importance
from sklearn.pipeline import Pipeline

import pushforward as pf
from benchmarks.checkpoints import Record, command_line, resume, use_one_thread
from benchmarks.harness import data_folder, print_table, short, span
from benchmarks.joint_cases import Case, Histogram, Sampler, authors_cases
from benchmarks.tabular import read_task
from pushforward.errors import UnsupportedError
from pushforward.results.distances import HistogramDistances, histogram_distances
from pushforward.tables.missing import fit_blanks
from pushforward.tables.missing.mice import IMPUTATIONS

# PLT's L1 at 25% and at 50% in the paper. Our scan is garbled for Bands (0.430?) and Boston (031) at
# 25%, where we take the lowest plausible readings.
PUBLISHED = {
    "appendicitis": (0.029, 0.045),
    "banana": (0.114, 0.079),
    "balance": (0.038, 0.044),
    "bands": (0.130, 0.220),
    "boston": (0.031, 0.083),
    "breast": (0.151, 0.230),
    "california": (0.147, 0.304),
    "diabetes": (0.014, 0.012),
    "iris": (0.023, 0.029),
    "machine": (0.031, 0.034),
    "real_estate": (0.021, 0.015),
    "vehicle": (0.035, 0.045),
    "wine": (0.042, 0.043),
}
PERCENTS = (25, 50)
BASELINES = {"ADF": "adf", "AS": "active_subspace", "UT": "unscented"}

_METHODS = ("ours", "Sobol", *BASELINES)
_HIDDEN = (16, 8)
_IMPORTANT_FEATURES = 4
# A shorter run is repeated, since it would mostly time cold caches.
_BRIEF = 0.05


class Accuracy(NamedTuple):
    """The reference stops at an L1 noise of `noise`, or near `most_samples`.

    With under `fewest_samples`, its two halves may agree because both miss the same rare bins.
    """

    noise: float
    fewest_samples: int
    most_samples: int


FULL, QUICK = Accuracy(3e-4, 2**21, 2**24), Accuracy(5e-3, 2**15, 2**17)


def table_cases(path: Path, rows: int, published: tuple[float, float]) -> Iterator[Case]:
    """The first `rows` test rows of a table that have a blank, at each percentage."""
    task = read_task(path, 1000, seed=0)
    # Single precision would round a longitude of 121.53 to a hundredth of its spread among imputations.
    origin = task.train.mean(axis=0).round()
    task = replace(task, train=task.train - origin, test=task.test - origin)
    fitted = task.fit(_HIDDEN, seed=0)
    importance = permutation_importance(
        fitted, task.train, task.train_target, random_state=0
    ).importances_mean
    important = np.argsort(-importance)[:_IMPORTANT_FEATURES]
    model, blanks = exported(fitted), fit_blanks(task.train, task.names, kind="mice")
    for percent, l1 in zip(PERCENTS, published, strict=True):
        test, rng = task.test.copy(), np.random.default_rng(percent)
        test[:, important] += np.where(rng.random((len(test), len(important))) < percent / 100, np.nan, 0)
        for k in np.flatnonzero(np.isnan(test).any(axis=1))[:rows]:
            # As in the paper, the input is a plain kernel estimate, which keeps to no bounds.
            blank = np.isnan(test[k])
            law = pf.Partial(test[k], blank, pf.KDE(blanks.law(test[k]).sample(IMPUTATIONS)[:, blank]))
            yield Case(f"{path.stem} {percent}%", f"{path.stem}_{percent}_{k}", model, law, l1)


def exported(fitted: Pipeline) -> bytes:
    """A scaler and a ReLU perceptron as ONNX, up to the logits."""
    scaler, perceptron = fitted
    weights = [perceptron.coefs_[0] / scaler.scale_[:, None], *perceptron.coefs_[1:]]
    arrays, nodes = {"mean": scaler.mean_}, [helper.make_node("Sub", ["input", "mean"], ["x0"])]
    for k, (weight, bias) in enumerate(zip(weights, perceptron.intercepts_, strict=True)):
        arrays |= {f"w{k}": weight, f"b{k}": bias}
        nodes += [
            helper.make_node("Gemm", [f"x{k}", f"w{k}", f"b{k}"], [f"y{k}"]),
            helper.make_node("Relu", [f"y{k}"], [f"x{k + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", width])
        for name, width in (("input", len(scaler.mean_)), (f"y{k}", len(bias)))
    )
    constants = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes[:-1], "perceptron", [first], [last], constants)
    return helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()


def _distances(masses: np.ndarray, reference: Record) -> HistogramDistances:
    volume = np.diff(reference["edges"])[:, 0].prod()
    truth = np.zeros(masses.size)
    truth[reference["bins"]] = reference["masses"]
    return histogram_distances(masses.ravel(), truth, volume)


def _reference(case: Case, accuracy: Accuracy) -> Record:
    """The edges, the bins that have mass, their masses, and the L1 noise judged from two halves."""
    sampler = Sampler(case)
    edges, samples, noise = sampler.edges(), accuracy.fewest_samples // 4, np.inf
    halves = [Histogram(sampler, edges, seed) for seed in (1, 2)]
    while noise > accuracy.noise and 4 * samples <= accuracy.most_samples:
        samples *= 2
        first, second = (half.extend(samples).masses().ravel() for half in halves)
        noise = abs(first - second).sum() / 2
    bins = np.flatnonzero(first + second)
    return {"edges": edges, "bins": bins, "masses": (first + second)[bins] / 2, "noise": noise}


def _baselines(net: pf.Network, law: pf.Law, reference: Record) -> Record:
    return {
        label: _distances(pf.propagate(net, law, name).histogram(reference["edges"]), reference)
        for label, name in BASELINES.items()
    }


class Race:
    """Our method, then Sobol for as many CPU seconds. Loading the model is timed for neither."""

    def __init__(self, tol: float) -> None:
        self._tol, self._compiled = tol, set[str]()

    def run(self, net: pf.Network, case: Case, reference: Record) -> Record:
        edges, sampler = reference["edges"], Sampler(case)
        try:
            method, (masses, seconds) = "plt", self._timed(net, case.law, "plt", edges)
        except UnsupportedError:
            method, (masses, seconds) = "lines", self._timed(net, case.law, "lines", edges)
        deadline = time.process_time() + seconds
        rival = Histogram(sampler, edges, seed=3).extend(1)
        while time.process_time() < deadline:
            rival.extend(rival.samples + 1)
        distances = {"ours": _distances(masses, reference), "Sobol": _distances(rival.masses(), reference)}
        return {"method": method, "seconds": seconds, **distances}

    def _timed(
        self, net: pf.Network, law: pf.Law, method: str, edges: np.ndarray
    ) -> tuple[np.ndarray, float]:
        for _ in range(2):
            start = time.process_time()
            with warnings.catch_warnings(action="ignore", category=pf.ConvergenceWarning):
                masses = pf.propagate(net, law, method, tol=self._tol).histogram([*edges])
            seconds = time.process_time() - start
            if method in self._compiled and seconds > _BRIEF:
                break
            self._compiled.add(method)
        return masses, seconds


def measure(cases: Iterable[Case], accuracy: Accuracy, tol: float, folder: Path) -> pd.DataFrame:
    """A row of figures for each case; from `folder` if it was finished under the same settings."""
    race, load = Race(tol), cache(lambda model: pf.load(onnx.load_from_string(model)))

    def figures(case: Case) -> dict[str, Any]:
        # The digest keeps a row from being compared with the reference of another network or law.
        net, inputs = load(case.model), np.array([case.law.mean(), case.law.std()], np.float32)
        key = (*accuracy, zlib.crc32(case.model + inputs.tobytes()))
        reference = resume(folder / "references", case.name, key, lambda: _reference(case, accuracy))
        found = resume(folder / "baselines", case.name, key, lambda: _baselines(net, case.law, reference))
        found |= resume(folder / "timed", case.name, (*key, tol), lambda: race.run(net, case, reference))
        row = {"group": case.group, "published": case.published, "noise": float(reference["noise"])}
        row |= {"by plt": bool(found["method"] == "plt"), "ms": 1e3 * float(found["seconds"])}
        for label in _METHODS:
            row |= {f"{label} {name}": x for name, x in HistogramDistances(*found[label])._asdict().items()}
        return row

    return pd.DataFrame(map(figures, cases))


def print_details(rows: pd.DataFrame) -> None:
    print_table(
        ["L2 / Hellinger", "Ours", *_METHODS[1:]],
        (
            [group, *(f"{short(row[f'{m} l2'])} / {short(row[f'{m} hellinger'])}" for m in _METHODS)]
            for group, row in rows.groupby("group", sort=False).mean().iterrows()
        ),
    )


def report(rows: pd.DataFrame) -> None:
    """A row of mean L1 distances for each table, with a figure for each percentage in a cell."""
    # Published cases come in no order, and 25% is to stand before 50%.
    means = (
        rows.groupby("group", sort=False).mean().sort_index(key=lambda groups: groups.str[-3:], kind="stable")
    )
    columns = [*(f"{label} l1" for label in _METHODS), "published", "noise", "ms"]
    tables = means.groupby(lambda group: group.rpartition(" ")[0], sort=False)
    print_table(
        ["Table", "Ours", *_METHODS[1:], "Published PLT", "Noise", "CPU ms"],
        ([name, *("; ".join(map(short, table[column])) for column in columns)] for name, table in tables),
    )
    gain, lead = means["published"] / means["ours l1"], means["Sobol l1"] / means["ours l1"]
    best = {
        name: sum(means[[f"{label} {name}" for label in _METHODS]].idxmin(axis=1) == f"ours {name}")
        for name in ("l2", "hellinger")
    }
    print(
        f"Of {len(means)} settings, our L1 is a tenth of the published or less in {sum(gain >= 10)}, our L2 the least "
        f"in {best['l2']}, and our Hellinger distance in {best['hellinger']}. Sobol's L1 is {span(lead)} times ours. "
        f"`plt` took {sum(rows['by plt'])} of {len(rows)} rows, and `lines` the others."
    )


def _generated_cases(rows: int) -> list[Case]:
    """Two classes, decided by the first of two correlated features. Nothing is published, so 2 stands in."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1)) + 0.4 * rng.normal(size=(300, 2))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "generated.csv"
        pd.DataFrame(x).assign(target=(x[:, 0] > 0).astype(int)).to_csv(path, index=False)
        return list(table_cases(path, rows, (2.0, 2.0)))


def _published_cases(rows: int, cases: int) -> Iterator[Case]:
    folder = data_folder()
    for name in ("iris", "wine") if cases else ():
        for case in itertools.islice(authors_cases(folder / "plt" / name), cases):
            yield case._replace(group=f"Authors' {case.group}")
    for name, l1 in PUBLISHED.items() if rows else ():
        yield from table_cases(folder / "tabular" / f"{name}.csv", rows, l1)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = command_line(__doc__)
    parser.add_argument("--rows", type=int, default=20, help="rows of each table at each percentage, at most")
    parser.add_argument("--cases", type=int, default=189, help="authors' cases of each data set, at most")
    parser.add_argument("--tol", type=float, default=1e-4)
    parser.add_argument("--details", action="store_true", help="also the L2 and Hellinger distances")
    options = parser.parse_args(arguments)
    use_one_thread()
    accuracy = QUICK if options.quick else FULL
    cases = _generated_cases(options.rows) if options.quick else _published_cases(options.rows, options.cases)
    rows = measure(cases, accuracy, options.tol, options.output / "plt_table")
    report(rows)
    if options.details:
        print()
        print_details(rows)


if __name__ == "__main__":
    main()
