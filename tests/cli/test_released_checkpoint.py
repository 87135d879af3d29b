"""A checkpoint of version 1, as its release wrote it."""

import hashlib
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pushforward.tables import job
from tests.cli.watching import watching_rows

STORED = Path(__file__).parents[1] / "stored" / "version1"
RUN = "run model.onnx rows.csv --spec spec.toml --method sobol --tol 0.01 --seed 7 --decimal . -o out.csv"
UNFINISHED = [*range(64, 128), *range(192, 200)]


@pytest.fixture(autouse=True)
def kept(folder):
    """The finished rows, read without the code under test."""
    for path in STORED.iterdir():
        shutil.copyfile(path, folder / path.name)
    with closing(sqlite3.connect("out.csv.checkpoint")) as db:
        streams = db.execute("SELECT start, stream FROM answers").fetchall()
    blocks = [(start, pa.ipc.open_stream(stream).read_pandas()) for start, stream in streams]
    return pd.concat(block.set_axis(block.index + start) for start, block in blocks)


def assert_complete(kept):
    out = pd.read_csv("out.csv", engine="pyarrow")
    pd.testing.assert_frame_equal(
        out.loc[kept.index, kept.columns], kept, check_exact=True, check_dtype=False
    )
    np.testing.assert_allclose(out["mean"], out.eval("3 * a + 4 * b + c + 2 * d"), atol=0.03)
    assert not Path("out.csv.checkpoint").exists()


def pretend_the_table_was(text):
    Path("rows.csv").write_text(text)
    with closing(sqlite3.connect("out.csv.checkpoint")) as db, db:
        digest = hashlib.sha256(Path("rows.csv").read_bytes()).hexdigest()
        db.execute("UPDATE inputs SET digest = ? WHERE name = 'table'", [digest])


@pytest.mark.parametrize(("flag", "chunk_rows"), [("--resume", 50), ("", 1024)])
def test_it_resumes_and_its_rows_are_kept(cli, kept, monkeypatch, caplog, flag, chunk_rows):
    monkeypatch.setattr(job.Job, "chunk_rows", chunk_rows)
    with watching_rows() as computed:
        assert cli(f"{RUN} {flag}").code == 0
    assert computed == UNFINISHED
    assert "128 rows are kept as an earlier release computed them" in caplog.text
    assert_complete(kept)


def test_it_can_be_broken_off_again(cli, kept):
    with watching_rows(interrupt_at=128):
        assert "The 192 finished rows are kept" in cli(f"{RUN} --resume").err
    with watching_rows() as computed:
        assert cli(f"{RUN} --resume").code == 0
    assert computed == UNFINISHED[64:]
    assert_complete(kept)


def test_another_run_leaves_it_unchanged(cli):
    assert "(columns.a.spread.value was 0.5) changed" in cli(f"{RUN} --std a=1 --resume").err
    assert cli(f"{RUN} --std a=1").code == 0
    assert Path("out.csv.checkpoint").read_bytes() == (STORED / "out.csv.checkpoint").read_bytes()
