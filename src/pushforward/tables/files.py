"""A run from files to files, which can be broken off at any moment and taken up again."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pushforward import __version__
from pushforward.errors import TableError
from pushforward.progress import Progress
from pushforward.tables.atomic import replacing
from pushforward.tables.checkpoint import SUFFIX, open_checkpoint
from pushforward.tables.job import Job
from pushforward.tables.reading import Table
from pushforward.tables.workers import Workers
from pushforward.tables.writing import Answered, check_fits, output_format, write


@dataclass(frozen=True)
class Files:
    """What a run reads and writes."""

    model: Path
    rows: Path
    train: Path | None = None
    spec: Path | None = None
    output: Path | None = None
    report: Path | None = None

    @property
    def checkpoint(self) -> Path | None:
        return self.output and self.output.with_name(self.output.name + SUFFIX)

    def check_targets(self) -> None:
        """Refuse, before any work, what could not be written or would overwrite an input."""
        taken = {path.resolve() for path in (self.model, self.rows, self.train, self.spec) if path}
        for target in filter(None, (self.output, self.report)):
            if target.resolve() in taken:
                raise TableError(
                    f"Writing {target} would replace another file of this run. Choose a new name."
                )
            if not target.parent.is_dir():
                raise TableError(f"Cannot write {target}: there is no folder {target.parent}.")
            if not os.access(target.parent, os.W_OK):
                raise TableError(f"Cannot write {target}: the folder {target.parent} is not writable.")
            if target.exists() and not target.is_file():
                raise TableError(f"Cannot write {target}: it is not a regular file.")
            taken.add(target.resolve())
        if self.output:
            output_format(self.output)


@contextmanager
def run_files(job: Job, table: Table, files: Files, workers: Workers, resume: bool) -> Iterator[Answered]:
    """Answer every row and write the output and the report. The answers can be read inside the block.

    Only answers go into the checkpoint. They are joined to the rows in one last pass, so the output is the
    same however often the run was broken off.
    """
    if resume and files.output is None:
        raise TableError("--resume needs the same -o OUTPUT as the run that it continues.")
    inputs = _digests(job, files)
    total = sum(1 for _ in table.rows())
    if files.output:
        check_fits(output_format(files.output), [*table.header, *job.added_header], total)
    with ExitStack() as stack:
        path = files.checkpoint or Path(stack.enter_context(tempfile.TemporaryDirectory())) / SUFFIX
        checkpoint = stack.enter_context(
            open_checkpoint(path, inputs, resume, temporary=files.output is None)
        )
        finished = checkpoint.starts()
        pending = (chunk for chunk in job.chunks(table) if chunk.start not in finished)
        with (
            Progress("rows", total - checkpoint.rows) as bar,
            closing(workers.answer(job, pending)) as results,
        ):
            for start, answers in results:
                checkpoint.add(start, answers)
                bar.advance(len(answers))
        if _digest(files.rows) != inputs["table"]:
            checkpoint.clear()
            raise TableError(f"{files.rows} changed while it was being read. Run again.")
        answered = Answered(job, table, checkpoint.answers)
        _write_files(answered, files)
        yield answered


def _write_files(answered: Answered, files: Files) -> None:
    if files.output:
        with replacing(files.output) as file:
            write(answered, file, output_format(files.output))
    if files.report:
        from pushforward.tables.report import render_report

        page = render_report(answered, files.model.name, files.rows.name)
        with replacing(files.report) as file:
            file.write(page.encode())


def _digests(job: Job, files: Files) -> dict[str, str]:
    """One for each thing that the answers depend on, under the name that a refusal to resume calls it."""
    return {
        "model": " ".join(map(_digest, _model_files(files.model))),
        "table": _digest(files.rows),
        "training table": _digest(files.train) if files.train else "",
        "options": repr((job.settings, job.question.net.input_shape, job.chunk_rows)),
        "version of pushforward": __version__,
    }


def _model_files(model: Path) -> list[Path]:
    """The model, and any files in which it keeps its weights."""
    if model.suffix.lower() != ".onnx":
        return [model]
    import onnx

    weights = onnx.load(model, load_external_data=False).graph.initializer
    places = {entry.value for tensor in weights for entry in tensor.external_data if entry.key == "location"}
    return [model, *(model.parent / place for place in sorted(places))]


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as cause:
        raise TableError(f"Cannot read {path}: {cause.strerror}.") from None
