"""Run benchmarks, each in a fresh process, and write what each prints into its block of the docs.

With no name it runs the timings. A job needs an idle core, or all of them, as --list says, so jobs of one
thread can run side by side from two terminals. A job that fails leaves its block as it was.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.blocks import page_of, write_block
from benchmarks.harness import OUTPUT, THREAD_VARIABLES, print_table
from benchmarks.jobs import JOBS, Job
from benchmarks.machine import CORES, busy_cores, processor
from pushforward.errors import PushforwardError

ROOT = Path(__file__).parent.parent

# So much of a core may be in use, and a job waits so many seconds for that.
_BACKGROUND, _PATIENCE = 0.3, 15


class JobError(Exception):
    """A job gave no block."""


def cores(job: Job) -> int:
    return CORES if job.all_cores else 1


def has_room(job: Job, seconds: int) -> bool:
    return any(busy_cores() <= CORES - cores(job) + _BACKGROUND for _ in range(seconds))


def output_folder(name: str, resume: bool) -> Path:
    """A new folder for the job's runs, or its last one. None is ever emptied, since some take hours to fill."""
    parent = OUTPUT / "jobs" / name
    earlier = sorted(parent.glob("*/")) if resume else []
    return earlier[-1] if earlier else parent / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"


def printed_by(job: Job, output: Path) -> str:
    module, *arguments = (word.format(output=output) for word in job.command.split())
    environment = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    environment |= {"PYTHONIOENCODING": "utf-8"} | dict.fromkeys(
        () if job.all_cores else THREAD_VARIABLES, "1"
    )
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, encoding="utf-8")
    print(done.stdout, end="", flush=True)
    if done.returncode:
        raise JobError(f"It ended with status {done.returncode}.")
    if not done.stdout.strip():
        raise JobError("It printed nothing.")
    return done.stdout


def run(name: str, options: argparse.Namespace) -> Path:
    """Run a job and write its block, which ends by saying how it was measured. Returns the page."""
    job, docs = JOBS[name], ROOT / "docs"
    page_of(name, docs)
    idle = has_room(job, 1 if options.force else _PATIENCE)
    if not (idle or options.force):
        raise JobError(f"It needs {cores(job)} of the {CORES} cores idle. Stop other work, or give --force.")
    output = options.output.resolve() if options.output else output_folder(name, options.resume)
    resumed = "{output}" in job.command and any(output.rglob("*.npz"))
    start = time.perf_counter()
    text = printed_by(job, output)
    seconds = time.perf_counter() - start
    notes = [
        "resumed" if resumed else f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min",
        f"{CORES} cores" if cores(job) > 1 else "one thread",
        processor(),
        *["on a busy machine"] * (not idle),
    ]
    return write_block(name, f"{text.strip()}\n\n*`python -m benchmarks {name}`: {', '.join(notes)}.*", docs)


def list_jobs() -> None:
    print_table(
        ["Job", "Minutes", "Cores", "Runs"],
        (
            [
                name,
                f"{job.minutes:g}",
                "all" if job.all_cores else 1,
                "by name" if job.by_name else "by default",
            ]
            for name, job in JOBS.items()
        ),
    )
    print(
        f"The default run takes about {sum(job.minutes for job in JOBS.values() if not job.by_name):.0f} minutes."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the jobs to run")
    parser.add_argument("--list", action="store_true", help="list the jobs, with rough durations")
    parser.add_argument("--all", action="store_true", help="run every job, which takes hours")
    parser.add_argument("--force", action="store_true", help="run on a busy machine, and say so in the block")
    kept = parser.add_mutually_exclusive_group()
    kept.add_argument("--resume", action="store_true", help="keep the finished runs of each job's last start")
    kept.add_argument("--output", type=Path, metavar="DIR", help="keep the finished runs in this folder")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in JOBS]:
        parser.error(f"There is no job {', '.join(unknown)}. Choose from {', '.join(JOBS)}.")
    if options.all and options.names:
        parser.error("Give names or --all, not both.")
    if options.list:
        list_jobs()
        return 0
    failed = []
    for name in options.names or [name for name, job in JOBS.items() if options.all or not job.by_name]:
        print(f"{name}: about {JOBS[name].minutes:g} min", file=sys.stderr)
        try:
            print(f"{name}: wrote {run(name, options)}", file=sys.stderr)
        except (JobError, LookupError, PushforwardError) as error:
            print(f"{name}: not written. {error}", file=sys.stderr)
            failed.append(name)
    if failed:
        print(f"To repeat what failed: python -m benchmarks {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        print("\nInterrupted. Finished jobs are written, and --resume keeps finished runs.", file=sys.stderr)
        sys.exit(130)
