"""The results of races, as a table and as plots. `laps` has the records of `track.run_race`."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.harness import print_table, short, span
from benchmarks.race.track import OURS

# An error this little below our least counts as a tie, since three seeds cannot tell them apart.
_TIE = 0.03
# A tool whose least error is so many times our largest is not in the race, however fast.
_FAR = 1.5
_RIVALS = ("Sobol loop", "Sobol loop, shared points", "OpenTURNS", "punpy", "distprop")

_STYLES = {
    OURS: "C0o-",
    f"{OURS}, control variates": "C0s--",
    f"{OURS}, PTPE": "C0*",
    "Sobol loop": "C1.-",
    "Sobol loop, shared points": "C1.--",
    "OpenTURNS": "C2^-",
    "punpy": "C3v-",
    "distprop": "C4D",
    "Mean imputation": "C7X",
}


def time_ratios(theirs: pd.DataFrame, ours: pd.DataFrame) -> np.ndarray:
    """Each of their times over ours at the same error; NaN where we never get that close.

    Ours is interpolated in logarithms, and never extrapolated: at a larger error than our cheapest run's, it is
    that run's time.
    """
    ours = ours.sort_values("ms")
    front = np.log(ours.loc[ours["error"] == ours["error"].cummin(), ["error", "ms"]].to_numpy()[::-1])
    errors = np.log(theirs["error"].to_numpy())
    ratios = theirs["ms"].to_numpy() / np.exp(np.interp(errors, *front.T))
    return np.where(errors < front[0, 0] - _TIE, np.nan, ratios)


def _listed(values: Iterable[float], digits: int = 2) -> str:
    return ", ".join("-" if np.isnan(value) else f"{float(f'{value:.{digits}g}'):g}" for value in values)


def verdict(theirs: pd.DataFrame, ours: pd.DataFrame) -> str:
    """The range of `time_ratios`, in bold if it holds a loss."""
    if theirs.empty:
        return ""
    if (least := theirs["error"].min()) > _FAR * ours["error"].max():
        return f"off by {short(least)}"
    ratios = time_ratios(theirs, ours)
    reached = ratios[~np.isnan(ratios)]
    parts = [f"**{span(reached)}**" if reached.min() < 1 else span(reached)] if len(reached) else []
    return "; ".join(parts + ["**more exact**"] * (len(reached) < len(ratios)))


def print_summary(laps: pd.DataFrame) -> None:
    print_table(
        ["Job", *_RIVALS],
        (
            [
                name,
                *(
                    verdict(race[race["entrant"] == rival], race[race["entrant"] == OURS])
                    for rival in _RIVALS
                ),
            ]
            for name, race in laps.groupby("race", sort=False)
        ),
    )


def print_details(laps: pd.DataFrame) -> None:
    for name, race in laps.groupby("race", sort=False):
        ours, first = race[race["entrant"] == OURS], race.iloc[0]
        print(f"{name}. {first['measure']}; the reference's own noise is {first['noise']:.2g}.\n")
        rows = (
            [
                entrant,
                _listed(runs["effort"], 6),
                _listed(runs["error"], 3),
                _listed(runs["ms"]),
                "" if entrant == OURS else _listed(time_ratios(runs, ours)),
            ]
            for entrant, runs in race.groupby("entrant", sort=False)
        )
        print_table(
            ["Tool", "Tolerance or points", "Error", "CPU ms a row", "Time over ours at that error"], rows
        )
    print(
        "Errors are root mean squares over rows and seeds. A ratio below 1 is a loss for pushforward, and so"
    )
    print("is a dash there, which marks an error that it did not reach.")


def plot(laps: pd.DataFrame, path: Path) -> None:
    """A panel for each race. The grey band lies below the reference's own noise."""
    races, handles = laps.groupby("race", sort=False), {}
    figure = Figure(figsize=(2.6 + 3.1 * len(races), 3.3), layout="constrained")
    for axes, (name, race) in zip(figure.subplots(1, len(races), squeeze=False)[0], races, strict=True):
        for entrant, runs in race.groupby("entrant", sort=False):
            (handles[entrant],) = axes.plot(
                runs["ms"], runs["error"], _STYLES[entrant], zorder=2 + (entrant == OURS)
            )
        axes.set(title=name, xlabel="CPU milliseconds a row", ylabel=race["measure"].iloc[0], xscale="log")
        axes.xaxis.set_minor_formatter(NullFormatter())
        if noise := race["noise"].iloc[0]:
            axes.set_yscale("log")
            axes.set_ylim(bottom=0.7 * min(noise, race["error"].min()))
            axes.axhspan(0, noise, color="0.88", linewidth=0)
        else:
            axes.set_ylim(0, 1.1 * race["error"].max())
        axes.grid(color="0.92")
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    figure.savefig(path, dpi=90)
