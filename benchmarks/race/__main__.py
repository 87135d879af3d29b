"""Error against time for pushforward, OpenTURNS, punpy, distprop and a plain Sobol loop, on three users' jobs.

    python -m benchmarks.race [--jobs engineer analyst researcher] [--images docs/images] [--details]

Everything runs on one thread, and no reference uses pushforward. Finished runs are kept, so the command resumes
where it stopped; give a new --output folder for times that are all from one run.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.checkpoints import command_line, use_one_thread
from benchmarks.race import analyst, engineer, researcher, tails
from benchmarks.race.report import plot, print_details, print_summary
from benchmarks.race.track import run_race

JOBS = {
    "engineer": (engineer.races, tails.races),
    "analyst": (analyst.races,),
    "researcher": (researcher.races,),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = command_line(__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--images", type=Path, help="the folder for the plots, if not that of the runs")
    parser.add_argument("--details", action="store_true", help="also the error and time of every run")
    options = parser.parse_args(arguments)
    folder, finished = options.output / ("race-quick" if options.quick else "race"), []
    images = options.images or folder
    images.mkdir(parents=True, exist_ok=True)
    for job in options.jobs:
        races = (race for build in JOBS[job] for race in build(folder, options.quick))
        finished.append(pd.DataFrame(lap for race in races for lap in run_race(race, folder, options.quick)))
    # Only now, so that a failure leaves the plots in step with the table.
    for job, laps in zip(options.jobs, finished, strict=True):
        plot(laps, images / f"race-{job}.png")
    print_summary(pd.concat(finished))
    if options.details:
        print_details(pd.concat(finished))


if __name__ == "__main__":
    use_one_thread()
    with threadpool_limits(1):
        main()
