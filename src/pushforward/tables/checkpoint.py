"""The answers of a run so far, in an SQLite file that survives a kill or a full disk."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa

from pushforward.errors import TableError

VERSION = 1
SUFFIX = ".checkpoint"

_APPLICATION_ID = int.from_bytes(b"pfck")
_REMEDIES = {
    "SQLITE_BUSY": "Another run is writing the same output; wait for it.",
    "SQLITE_NOTADB": "Delete or move that file.",
    "SQLITE_CORRUPT": "Delete that file to start again.",
}


class Checkpoint:
    """Answers by the row at which their chunk starts, each an Arrow stream: data, never code."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self.rows: int = connection.execute("SELECT coalesce(sum(rows), 0) FROM answers").fetchone()[0]

    def starts(self) -> set[int]:
        return {start for (start,) in self._db.execute("SELECT start FROM answers")}

    def add(self, start: int, answers: pa.RecordBatch) -> None:
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, answers.schema) as writer:
            writer.write_batch(answers)
        with self._db:
            record = start, len(answers), stream.getvalue().to_pybytes()
            self._db.execute("INSERT INTO answers VALUES (?, ?, ?)", record)
        self.rows += len(answers)

    def clear(self) -> None:
        with self._db:
            self._db.execute("DELETE FROM answers")
        self.rows = 0

    def answers(self) -> Iterator[pa.RecordBatch]:
        """All of them, in the order of the rows."""
        for (stream,) in self._db.execute("SELECT stream FROM answers ORDER BY start"):
            yield pa.ipc.open_stream(stream).read_next_batch()


@contextmanager
def open_checkpoint(
    path: Path, inputs: Mapping[str, str], resume: bool, temporary: bool
) -> Iterator[Checkpoint]:
    """The checkpoint of the run whose `inputs` have these digests, locked against other runs.

    One of another run is refused if `resume`, and otherwise emptied. The file is removed when the block
    succeeds, or fails with nothing in it. Otherwise, unless it is `temporary`, a note on the exception says
    how to go on.
    """
    checkpoint = None
    try:
        with _explaining(path), closing(sqlite3.connect(path, timeout=0)) as db:
            _adopt(db, path, inputs, resume)
            checkpoint = Checkpoint(db)
            yield checkpoint
    except BaseException as stop:
        if checkpoint and checkpoint.rows == 0:
            path.unlink()
        elif checkpoint and not temporary:
            stop.add_note(
                f"The {checkpoint.rows:,} finished rows are kept in {path}: add --resume to continue."
            )
        raise
    path.unlink()


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as cause:
        remedy = _REMEDIES.get(
            cause.sqlite_errorname, "Check that the folder is writable and the disk has room."
        )
        raise TableError(f"Cannot use the checkpoint {path}: {cause}. {remedy}") from None


def _adopt(db: sqlite3.Connection, path: Path, inputs: Mapping[str, str], resume: bool) -> None:
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    mark = tuple(db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
    is_new = db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] == 0
    if not is_new and mark != (_APPLICATION_ID, VERSION):
        raise TableError(
            f"{path} is not a checkpoint of version {VERSION}, which this release reads. Delete it."
        )
    # With a write-ahead log, a commit is safe from a kill without waiting for the disk.
    db.executescript(f"""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        BEGIN;
        PRAGMA application_id = {_APPLICATION_ID};
        PRAGMA user_version = {VERSION};
        CREATE TABLE IF NOT EXISTS inputs (name TEXT PRIMARY KEY, digest TEXT);
        CREATE TABLE IF NOT EXISTS answers (start INTEGER PRIMARY KEY, rows INTEGER, stream BLOB);
        COMMIT;
    """)
    recorded = dict(db.execute("SELECT name, digest FROM inputs"))
    changed = [name for name, digest in inputs.items() if recorded.get(name) != digest]
    if resume and recorded and changed:
        raise TableError(
            f"Cannot resume: the {' and the '.join(changed)} changed after {path} was begun. Undo that, or "
            "run without --resume to start again."
        )
    if changed:
        with db:
            db.execute("DELETE FROM answers")
            db.executemany("REPLACE INTO inputs VALUES (?, ?)", inputs.items())
