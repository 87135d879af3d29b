"""Table 1 of Krapf et al. (AAAI 2024) on our own networks, and their published Iris and Wine cases.

    python -m benchmarks.plt_table [--rows 20] [--cases 189] [--tol 1e-4]

Each table gets a ReLU network. Its most important features are blanked with probability 25% or 50%, and
become a kernel estimate of multiple imputations. The joint histogram of the logits, 25 bins an axis, is
compared with a Sobol reference that is doubled until it converges. We lack the paper's networks and rows for
this table, so its figures are only a guide. On the authors' cases the comparison is like for like.

Every finished case is appended to benchmarks/output/plt_table.jsonl, and a second run continues from there.
"""

import argparse
import json
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.inspection import permutation_importance

import pushforward as pf
from benchmarks.harness import OUTPUT, data_folder
from benchmarks.tabular import read_task
from pushforward.errors import UnsupportedError
from pushforward.methods.sampling.points import Points
from pushforward.results.distances import histogram_distances
from pushforward.tables.missing import fit_blanks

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

_BINS = 25
_CHUNK = 2**12
_FORMAT = 1
_HIDDEN = (16, 8)
_IMPORTANT_FEATURES = 4


class Case(NamedTuple):
    """One uncertain row. `published` is the authors' L1 for it, or for its table."""

    group: str
    name: str
    net: pf.Network
    law: pf.Law
    published: float


class Settings(NamedTuple):
    """`tol` goes to our method. The reference stops at an L1 noise of `noise`, or at `most_samples`."""

    tol: float
    noise: float
    most_samples: int


def table_cases(path: Path, rows: int, published: tuple[float, float]) -> Iterator[Case]:
    """The first `rows` test rows of a table that have a blank, at each percentage."""
    task = read_task(path, 1000, seed=0)
    model = task.fit(_HIDDEN, seed=0)
    importance = permutation_importance(model, task.train, task.train_target, random_state=0).importances_mean
    important = np.argsort(-importance)[:_IMPORTANT_FEATURES]
    net, blanks = pf.load(model, output="logits"), fit_blanks(task.train, task.names, kind="mice")
    for percent, l1 in zip(PERCENTS, published, strict=True):
        test, rng = task.test.copy(), np.random.default_rng(percent)
        test[:, important] += np.where(rng.random((len(test), len(important))) < percent / 100, np.nan, 0)
        for k in np.flatnonzero(np.isnan(test).any(axis=1))[:rows]:
            yield Case(f"{path.stem} {percent}%", str(k), net, blanks.law(test[k]), l1)


def authors_cases(folder: Path, most: int) -> Iterator[Case]:
    """At most `most` of a data set's cases, evenly spaced."""
    net, cases = pf.load(folder / "model.onnx"), json.loads((folder / "cases.json").read_text())["cases"]
    for case in cases[:: math.ceil(len(cases) / most)]:
        kde = pf.GaussianMixture(case["centres"], case["kernel_covariance"])
        law, group = pf.Partial(case["features"], case["uncertain"], kde), f"authors' {folder.name}"
        yield Case(
            f"{group} {case['percent_uncertain']}%", case["id"], net, law, case["reported"]["plt"]["l1"]
        )


class SobolHistogram:
    """The histogram of one Sobol replicate, which can be extended."""

    def __init__(self, case: Case, edges: np.ndarray, replicate: int) -> None:
        self._case, self._edges, self._replicate = case, edges, range(replicate, replicate + 1)
        self._counts, self.samples = np.zeros(_BINS ** len(edges)), 0

    def extend(self, stop: int) -> np.ndarray:
        """The masses of the first `stop` points, a multiple of the chunk."""
        (_, _, net, law, _), low, width = self._case, self._edges[:, 0], np.diff(self._edges)[:, 0]
        for start in range(self.samples, stop, _CHUNK):
            y = net(
                law.from_uniform(Points(law.variates, 1).uniform(self._replicate, start, start + _CHUNK)[0])
            )
            cells = np.floor((y - low) / width).astype(int)
            cells = cells[((cells >= 0) & (cells < _BINS)).all(axis=1)]
            np.add.at(self._counts, cells @ _BINS ** np.arange(len(low))[::-1], 1)
        self.samples = stop
        return self._counts / stop


def measure(case: Case, settings: Settings) -> dict[str, Any]:
    """Every method's distances on one case, and the reference's own."""
    pilot = case.net(case.law.sample(2**15))
    margin = 1e-3 * np.ptp(pilot, axis=0) + 1e-6
    edges = np.linspace(pilot.min(axis=0) - margin, pilot.max(axis=0) + margin, _BINS + 1).T
    distances = partial(histogram_distances, bin_volume=np.diff(edges)[:, 0].prod())
    halves, samples, noise = [SobolHistogram(case, edges, k) for k in range(2)], _CHUNK, np.inf
    while noise > settings.noise and 4 * samples <= settings.most_samples:
        samples *= 2
        first, second = (half.extend(samples) for half in halves)
        noise = distances(first, second).l1 / 2
    truth = (first + second) / 2

    def histogram(method: str) -> np.ndarray:
        return pf.propagate(case.net, case.law, method, tol=settings.tol).histogram(list(edges)).ravel()

    method, masses, seconds = _ours(histogram)
    rival, deadline = SobolHistogram(case, edges, 2), time.perf_counter() + seconds
    sampled = rival.extend(_CHUNK)
    while time.perf_counter() < deadline:
        sampled = rival.extend(rival.samples + _CHUNK)
    found = {"ours": masses, "Sobol": sampled} | {label: histogram(name) for label, name in BASELINES.items()}
    figures = {
        f"{label} {k}": v for label, m in found.items() for k, v in distances(m, truth)._asdict().items()
    }
    return {"method": method, "seconds": seconds, "noise": noise, "published": case.published, **figures}


def _ours(histogram: Callable[[str], np.ndarray]) -> tuple[str, np.ndarray, float]:
    """PLT, or lines where it refuses. The first run is not timed, since it may compile."""
    try:
        method, masses = "plt", histogram("plt")
    except UnsupportedError:
        method, masses = "lines", histogram("lines")
    start = time.perf_counter()
    histogram(method)
    return method, masses, time.perf_counter() - start


def run(cases: Iterable[Case], settings: Settings, log: Path) -> pd.DataFrame:
    """A record for each case, from `log` if it was finished under the same settings."""
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    # A run that was killed may have left half a line.
    log.write_text("".join(f"{line}\n" for line in lines))
    done = {record["key"]: record for record in map(json.loads, lines)}
    records = []
    for case in cases:
        key = str([_FORMAT, *settings, case.group, case.name])
        if key not in done:
            with warnings.catch_warnings(action="ignore", category=pf.ConvergenceWarning):
                done[key] = {"key": key, "group": case.group, **measure(case, settings)}
            with log.open("a") as file:
                print(json.dumps(done[key]), file=file)
        records.append(done[key])
    return pd.DataFrame(records)


def report(records: pd.DataFrame) -> str:
    """Markdown tables of the mean distances in each group."""
    groups, lines = records.groupby("group", sort=False), []
    means, by_plt = (
        groups.mean(numeric_only=True),
        groups["method"].agg(lambda m: f"{sum(m == 'plt')}/{len(m)}"),
    )
    for distance in ("l1", "l2", "hellinger"):
        columns = [f"{label} {distance}" for label in ("ours", "Sobol", *BASELINES)]
        columns += ["published", "noise", "seconds"] * (distance == "l1")
        lines += ["", "| cases | by plt | " + " | ".join(columns) + " |", "|" + " --- |" * (2 + len(columns))]
        for group, row in means[columns].iterrows():
            lines.append(f"| {group} | {by_plt[group]} | " + " | ".join(f"{v:.2g}" for v in row) + " |")
    gain = means["published"] / means["ours l1"]
    verdict = f"Our L1 is below the published in {sum(gain > 1)} of {len(gain)}, tenfold in {sum(gain > 10)}."
    return "\n".join([f"{verdict} Sobol has our time; noise is the reference's own L1.", *lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=20, help="rows of each table at each percentage, at most")
    parser.add_argument("--cases", type=int, default=189, help="authors' cases of each data set, at most")
    parser.add_argument("--tol", type=float, default=1e-4)
    options, folder, log = parser.parse_args(), data_folder(), OUTPUT / "plt_table.jsonl"
    settings = Settings(options.tol, noise=5e-4, most_samples=2**23)
    OUTPUT.mkdir(exist_ok=True)
    if options.rows:
        paths = {folder / "tabular" / f"{name}.csv": l1 for name, l1 in PUBLISHED.items()}
        cases = (case for path, l1 in paths.items() for case in table_cases(path, options.rows, l1))
        print(report(run(cases, settings, log)), end="\n\n")
    if options.cases:
        sets = (authors_cases(folder / "plt" / name, options.cases) for name in ("iris", "wine"))
        print(report(run((case for each in sets for case in each), settings, log)))


if __name__ == "__main__":
    main()
