import csv
import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

CLEAN = "id,a,b\n007,1.5,2\n008,-1200.25,0.5\n"
MEANS = [12.5, -3598.75]


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for cell in (cell for sheet in book for row in sheet for cell in row):
        cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    book.save(path)
    return book


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("-", "\N{MINUS SIGN}").replace("a,b", " A , B "),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        "Test rig 4\nDate:,2024-01-02,\n\n" + CLEAN,
        'id,a,b\n007,"1,5",2\n008,"-1.200,25","0,5"\n',
        'id,a,b\n007,1.5,2\n008,"-1,200.25",5E-1\n',
        "sep=;\nid;b;a\n007;2;1,5\n008;0,5;-1 200,25",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(cli, folder, text):
    (folder / "rows.csv").write_bytes(text.encode())
    result = cli("run model.onnx rows.csv")
    assert result.column("mean") == MEANS
    assert [row["id"] for row in result.rows] == ["007", "008"]


def test_a_title_is_skipped_when_no_name_is_known(cli, folder, linear_model):
    linear_model("model.onnx", [[3, 4]])
    (folder / "rows.csv").write_text("Rig 4,\nMonday,\nin mm,\np,q\n1,2\n")
    assert cli("run model.onnx rows.csv").column("mean") == [11]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"1,2\n3,4\n", "Add a first row that names the columns"),
        (b"1,NA\n3,4\n", "Add a first row that names the columns"),
        (b"a;b\n1,250;2\n", "Row 1 has '1,250'"),
        (b"a;b\n1.250;2\n", "--decimal"),
        (b"a,b,A\n1,2,3\n".replace(b"a,", b"A,"), "could be column 1 and 3"),
        (b'id,a,b\nx,1,2\n"y,1,2\nz,1,2\n', "from line 3"),
        ("id,a,b\nMüller,1,2\n".encode("cp1252"), "--encoding"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(cli, folder, content, message):
    (folder / "rows.csv").write_bytes(content)
    result = cli("run model.onnx rows.csv")
    assert (result.code, result.out) == (1, "")
    assert message in result.err


def test_options_settle_the_doubts(cli, folder):
    (folder / "rows.csv").write_bytes("id;a;b\nMüller;1.250;0\n".encode("cp1252"))
    assert cli("run model.onnx rows.csv --encoding cp1252 --decimal .").column("mean") == [3.75]
    (row,) = cli("run model.onnx rows.csv --encoding cp1252 --decimal ,").rows
    assert (row["id"], row["mean"]) == ("Müller", "3750.0")
    (folder / "rows.csv").write_text("a,b\n1,2\n", encoding="utf-8-sig")
    assert cli("run model.onnx rows.csv --encoding utf-8").column("mean") == [11]


def test_a_number_in_the_other_notation_fails_its_row(cli, folder):
    (folder / "rows.csv").write_text('a,b\n1.5,2.5\n"1,5",2\n"1,500",2\n')
    statuses = [row["status"] for row in cli("run model.onnx rows.csv").rows]
    assert statuses[0] == "ok"
    assert "not a number with a decimal point" in statuses[1]
    assert "ambiguous" in statuses[2]


@pytest.mark.parametrize("spelling", ["", " ", "NA", "n/a", "#N/A", "NaN", "null", "?", "-"])
def test_the_spellings_of_missing_are_blanks(cli, folder, spelling):
    (folder / "rows.csv").write_text(f"id,a,b\nNA,{spelling},2\n")
    (row,) = cli("run model.onnx rows.csv").rows
    assert "column 'a': blank" in row["status"]
    assert (row["id"], row["a"]) == ("NA", spelling)


@pytest.mark.parametrize("name", ["rows.xlsx", "rows.parquet"])
def test_a_damaged_file_is_refused(cli, folder, name):
    assert cli(f"run model.onnx rows.csv -o {name}").code == 0
    (folder / name).write_bytes((folder / name).read_bytes()[:-40])
    assert f"Cannot read {name} as" in cli(f"run model.onnx {name}").err


@pytest.mark.parametrize("written", ["csv", "tsv", "xlsx", "parquet"])
@pytest.mark.parametrize("read", ["csv", "tsv", "xlsx", "parquet"])
def test_every_format_converts_to_every_other(cli, folder, read, written):
    (folder / "rows.csv").write_text(CLEAN)
    assert cli(f"run model.onnx rows.csv -o first.{read}").code == 0
    assert cli(f"run model.onnx first.{read} -o second.{written}").code == 0
    result = cli(f"run model.onnx second.{written}")
    assert [row["id"] for row in result.rows] == ["007", "008"]
    assert (
        result.column("mean") == result.column("result_mean") == result.column("result_result_mean") == MEANS
    )


def test_text_never_becomes_a_formula(cli, folder):
    texts = ["=1+1", "@SUM(A1)", "-2+3", "#REF!", "1e5"]
    write_workbook("rows.xlsx", data=[["=id", "a", "b"], *([text, 1, 2] for text in texts)])
    cli("run model.onnx rows.xlsx -o out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=id", *texts]]
    first_cells = [line.split(",")[0] for line in cli("run model.onnx rows.xlsx").out.splitlines()]
    assert first_cells == ["'=id", "'=1+1", "'@SUM(A1)", "'-2+3", "#REF!", "1e5"]


def test_the_cells_of_a_text_file_pass_through_exactly(cli, folder):
    texts = ["007", " x ", '"q", r', "two\nlines", "bare\rreturn", "=A1", "1.10", "\x07"]
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "a", "b"], *([text, "1.0", "+2"] for text in texts)])
    cli("run model.onnx rows.csv -o out.csv")
    with (folder / "out.csv").open(newline="") as file:
        assert [row[:3] for row in csv.reader(file)][1:] == [[text, "1.0", "+2"] for text in texts]
    assert cli("run model.onnx rows.csv -o out.xlsx").code == 0


def test_a_workbook_keeps_its_types_and_percentages(cli):
    day = datetime.datetime(2024, 1, 2)
    book = write_workbook(
        "rows.xlsx", notes=[["Read me"]], data=[["day", "a", "b", "a_std"], [day, 10, 0, 0.05]]
    )
    book["data"]["D2"].number_format = "0%"
    book.save("rows.xlsx")
    cli("run model.onnx rows.xlsx -o out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active[2]
    assert [cell.value for cell in cells[:6]] == [
        day,
        10,
        0,
        0.05,
        pytest.approx(30, 1e-3),
        pytest.approx(1.5, 1e-3),
    ]
    assert cells[3].number_format == "0%"
    assert "the sheet 'notes'" in cli("run model.onnx rows.xlsx --sheet notes").err


def test_parquet_keeps_its_types(cli):
    own = pa.table(
        {
            "id": pa.array([2**62 + 1, None]),
            "when": pa.array([1_700_000_000_000_000_001, 0], pa.timestamp("ns", "UTC")),
            "kind": pa.array(["x", "y"]).dictionary_encode(),
            "tags": [[1, 2], []],
            "a": pa.array([0.1, 1], pa.float32()),
            "b": pa.array([2, 3], pa.int8()),
        }
    )
    parquet.write_table(own, "rows.parquet")
    assert cli("run model.onnx rows.parquet -o out.parquet").code == 0
    assert parquet.read_table("out.parquet").select(own.column_names).equals(own)
    assert cli("run model.onnx rows.parquet -o out.xlsx").code == 0
    assert openpyxl.load_workbook("out.xlsx").active["A2"].value == str(2**62 + 1)


@pytest.mark.parametrize("text", ["a,b\n1,5,2,5\n3,5,4,5\n", '"a","b"\n"1",0.5,0.7\n"2",0.6,0.8\n'])
def test_rows_that_are_all_longer_than_the_header_fail(cli, folder, text):
    (folder / "rows.csv").write_text(text)
    result = cli("run model.onnx rows.csv")
    assert result.code == 3
    assert ["past the last column" in row["status"] for row in result.rows] == [True, True]


def test_a_last_column_needs_no_name(cli, folder):
    (folder / "rows.csv").write_text("a,b,\n1,2,checked\n")
    write_workbook("rows.xlsx", data=[["a", "b"], [1, 2, "checked"]])
    for name in ("rows.csv", "rows.xlsx"):
        (row,) = cli(f"run model.onnx {name}").rows
        assert (row[""], row["mean"]) == ("checked", "11.0")


def test_a_point_that_may_group_thousands_does_not_outvote_a_decimal_comma(cli, folder):
    (folder / "rows.csv").write_text("a\tb\n1.250\t2,5\n3.500\t2\n")
    assert ["ambiguous" in row["status"] for row in cli("run model.onnx rows.csv").rows] == [True, True]
    assert cli("run model.onnx rows.csv --decimal ,").column("mean") == [3760, 10508]
    (folder / "rows.csv").write_text("a\tb\n1.250\t2\n")
    assert cli("run model.onnx rows.csv").column("mean") == [11.75]


def test_a_formula_without_a_saved_value_is_not_a_blank(cli):
    book = write_workbook("rows.xlsx", data=[["a", "b", "a_std"], [1, 2], [], [1, 2]])
    book["data"]["C2"].number_format = "0.0"
    book["data"]["C4"] = "=A4/10"
    book.save("rows.xlsx")
    blank, formula = cli("run model.onnx rows.xlsx --std a=1").rows
    assert float(blank["std"]) == pytest.approx(3)
    assert "the formula '=A4/10' has no saved value" in formula["status"]


def test_a_percentage_of_a_percentage_must_be_explained(cli, folder):
    book = write_workbook("rows.xlsx", data=[["a", "b", "a_std"], [0.12, 0, 0.005], [0.12, 0, 0.005]])
    for place in ("A2", "C2", "A3"):
        book["data"][place].number_format = "0.0%"
    book.save("rows.xlsx")
    both, points = cli("run model.onnx rows.xlsx").rows
    assert "percentage points or a share" in both["status"]
    assert float(points["std"]) == pytest.approx(3 * 0.005)
    (folder / "spec.toml").write_text('version = 1\ncolumns.a.std = { column = "a_std", relative = true }')
    assert cli("run model.onnx rows.xlsx --spec spec.toml").column("std") == pytest.approx([0.0018] * 2)


def test_zeros_that_a_cell_format_adds_are_kept(cli):
    book = write_workbook("rows.xlsx", data=[["id", "a", "b"], [7, 1, 2]])
    book["data"]["A2"].number_format = book["data"]["B2"].number_format = "000"
    book.save("rows.xlsx")
    (row,) = cli("run model.onnx rows.xlsx").rows
    assert (row["id"], row["mean"]) == ("007", "11.0")


def test_parquet_keeps_the_index_and_types_of_pandas(cli):
    own = pd.DataFrame({"n": pd.array([2**62 + 1, None]), "a": 1.0, "b": 2.0}, pd.Index(["p", "q"], name="k"))
    own.to_parquet("rows.parquet")
    cli("run model.onnx rows.parquet -o out.parquet")
    result = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(result[own.columns], own)
    assert result["mean"].tolist() == [11, 11]


@pytest.mark.parametrize("label", ["Total,", ",Grand total:", "SUMME,"])
def test_a_row_of_totals_is_neither_a_reading_nor_a_training_row(cli, folder, label):
    (folder / "sums.csv").write_text(f"id,note,a,b\nx,total,1,2\ntotal 2,,3,1\n{label},4,3\n")
    result = cli("run model.onnx sums.csv")
    assert (result.code, [row["mean"] for row in result.rows]) == (3, ["11.0", "13.0", ""])
    assert "row 3, labelled" in result.err
    assert "Cannot train on sums.csv: row 3" in cli("run model.onnx rows.csv --train sums.csv").err


@pytest.mark.parametrize(
    ("number_format", "std"), [("0.0%_)", 1.5), ('0%;-0%;"-"', 1.5), ("0.00\\%", 0.15), ('0.00"%"', 0.15)]
)
def test_only_a_per_cent_sign_that_scales_the_value_makes_it_a_percentage(cli, number_format, std):
    book = write_workbook("rows.xlsx", data=[["a", "b", "a_std"], [10, 0, 0.05]])
    book["data"]["C2"].number_format = number_format
    book.save("rows.xlsx")
    assert cli("run model.onnx rows.xlsx").column("std") == pytest.approx([std], 1e-3)


def test_a_sheet_on_show_is_preferred_to_a_hidden_copy(cli):
    book = write_workbook("rows.xlsx", old=[["a", "b"], [0, 0]], new=[["a", "b"], [1, 2]])
    book["old"].sheet_state, book.active = "hidden", 1
    book.save("rows.xlsx")
    assert cli("run model.onnx rows.xlsx").column("mean") == [11]
