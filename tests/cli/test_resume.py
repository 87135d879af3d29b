import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from pushforward.tables import workers

RUN = "run model.onnx rows.csv --std a=1 --tol 0.05 -o out.csv"
ROWS = 1100


@pytest.fixture(autouse=True)
def long_table(folder):
    """Only one row in a hundred is uncertain, which keeps several chunks quick."""
    lines = (f"{k},{k / 7},{k % 5},{int(k % 100 == 0)}\n" for k in range(ROWS))
    (folder / "rows.csv").write_text("id,a,b,a_std\n" + "".join(lines))


@pytest.fixture
def unbroken(cli, folder):
    assert cli(RUN).code == 0
    content = (folder / "out.csv").read_bytes()
    (folder / "out.csv").write_text("earlier results")
    return content


@contextmanager
def watching_chunks(interrupt_at=ROWS):
    starts, answer = [], workers.answer_chunk

    def watched(job, chunk):
        if chunk.start >= interrupt_at:
            raise KeyboardInterrupt
        starts.append(chunk.start)
        return answer(job, chunk)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "answer_chunk", watched)
        yield starts


def interrupt(cli):
    with watching_chunks(interrupt_at=500):
        return cli(RUN)


def assert_resumes(cli, folder, unbroken, first_row):
    assert (folder / "out.csv").read_text() == "earlier results"
    with watching_chunks() as starts:
        assert cli(f"{RUN} --resume").code == 0
    assert all(start >= first_row for start in starts)
    assert (folder / "out.csv").read_bytes() == unbroken
    assert {path.name for path in folder.iterdir()} == {"model.onnx", "rows.csv", "out.csv"}


def test_resume_after_ctrl_c(cli, folder, unbroken):
    result = interrupt(cli)
    assert result.code == 130
    assert "--resume" in result.err
    assert_resumes(cli, folder, unbroken, first_row=500)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_resume_after_a_kill(cli, folder, unbroken):
    script = """
import os
from pushforward import cli
from pushforward.tables import workers
answer = workers.answer_chunk
workers.answer_chunk = lambda job, chunk: answer(job, chunk) if chunk.start < 500 else os.kill(os.getpid(), 9)
cli.main()
"""
    assert subprocess.run([sys.executable, "-c", script, *RUN.split()]).returncode == -signal.SIGKILL
    assert_resumes(cli, folder, unbroken, first_row=500)


def test_resume_after_the_disk_fills_under_the_checkpoint(cli, folder, unbroken):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (80_000, limits[1]))
    try:
        result = cli(RUN)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.code == 1
    assert "the disk has room" in result.err
    assert_resumes(cli, folder, unbroken, first_row=1)


def test_resume_after_the_disk_fills_under_the_output(cli, folder, unbroken, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "Cannot write out.csv: No space left on device" in cli(RUN).err
    assert_resumes(cli, folder, unbroken, first_row=ROWS)


@pytest.mark.parametrize("changed", ["table", "model", "options"])
def test_resume_refuses_changed_inputs_and_keeps_the_checkpoint(cli, folder, linear_model, changed):
    interrupt(cli)
    if changed == "table":
        (folder / "rows.csv").write_text("id,a,b\n1,1,1\n")
    if changed == "model":
        linear_model("model.onnx", [[3, 5]], feature_names=["a", "b"])
    words = RUN + " --seed 1" * (changed == "options")
    assert f"Cannot resume: the {changed} changed" in cli(f"{words} --resume").err
    assert (folder / "out.csv.checkpoint").exists()
    with watching_chunks() as starts:
        assert cli(words).code == 0
    assert starts[0] == 0


def test_a_checkpoint_of_another_version_or_run_is_left_alone(cli, folder):
    interrupt(cli)
    with closing(sqlite3.connect("out.csv.checkpoint")) as db:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        db.execute("PRAGMA user_version = 2")
        assert "Another run is writing" in cli(RUN).err
    assert "not a checkpoint of version 1" in cli(f"{RUN} --resume").err
    (folder / "out.csv.checkpoint").write_text("something else entirely")
    assert "Delete or move" in cli(RUN).err
    assert (folder / "out.csv.checkpoint").read_text() == "something else entirely"


def test_a_table_that_changes_during_the_run_is_refused(cli, folder, monkeypatch):
    answer = workers.answer_chunk

    def meddle(job, chunk):
        if chunk.start == 0:
            with (folder / "rows.csv").open("a") as file:
                file.write("late,1,1,0\n")
        return answer(job, chunk)

    monkeypatch.setattr(workers, "answer_chunk", meddle)
    assert "changed while it was being read" in cli(RUN).err
    assert {path.name for path in folder.iterdir()} == {"model.onnx", "rows.csv"}
