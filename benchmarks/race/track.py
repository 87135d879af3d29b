"""What a race is, and how it is run."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.checkpoints import Record, resume

OURS = "pushforward"
SEEDS = 3


class Entrant(NamedTuple):
    """`run(effort, seed)` answers every row of a race. `efforts` are sample sizes or tolerances, cheapest first."""

    name: str
    run: Callable[[Any, int], Any]
    efforts: Sequence[float | None] = (None,)
    package: str = "pushforward"


class Race(NamedTuple):
    """`errors` maps an entrant's answers to the error of each row. `noise` is the reference's own such error."""

    name: str
    measure: str
    entrants: list[Entrant]
    errors: Callable[[Any], np.ndarray]
    noise: float


def root_mean_square(values: Any) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def run_race(race: Race, folder: Path, quick: bool) -> Iterator[Record]:
    """A record for each entrant and effort. A peer that is not installed is left out, with a message."""
    about = {"race": race.name, "measure": race.measure, "noise": race.noise}
    for entrant in race.entrants:
        if find_spec(entrant.package) is None:
            print(f"{entrant.name} is left out: {entrant.package} is not installed.", file=sys.stderr)
            continue
        efforts, seeds = (entrant.efforts[:1], 1) if quick else (entrant.efforts, SEEDS)
        job = partial(_laps, race, entrant, efforts, seeds)
        laps = resume(folder, f"{race.name} {entrant.name}".replace(" ", "_"), (efforts, seeds), job)
        for effort, error, ms in zip(efforts, laps["error"], laps["ms"], strict=True):
            yield about | {"entrant": entrant.name, "effort": effort, "error": error, "ms": ms}


def _laps(race: Race, entrant: Entrant, efforts: Sequence[float | None], seeds: int) -> Record:
    """At each effort, the error over all rows and seeds, and the least CPU milliseconds a row of any seed.

    Taking the least leaves out the imports and compilation of a first call.
    """
    errors, ms = np.empty((2, len(efforts), seeds))
    for k, seed in np.ndindex(errors.shape):
        start = time.process_time()
        answers = entrant.run(efforts[k], seed)
        seconds = time.process_time() - start
        by_row = race.errors(answers)
        errors[k, seed], ms[k, seed] = root_mean_square(by_row), 1000 * seconds / len(by_row)
    return {"error": [root_mean_square(row) for row in errors], "ms": ms.min(axis=1)}
