"""Workbooks, Parquet and matrices give the numbers that were written."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from pyarrow import parquet
from scipy import io, sparse

import livepca
from livepca._cli.options import Reading
from livepca._cli.reading import batch as batch_module
from livepca._cli.reading.batch import stacked
from livepca._cli.reading.files import read_file
from livepca._cli.reading.names import Expected

TABLE = np.array([[1.5, 0, 1e-12], [0, 1 / 3, 4], [7, 0, 0], [0, -2, 5]])


def read(path, **options):
    return stacked(list(read_file(path, Reading(**options), Expected())))


def dense(batch):
    return batch.values.toarray() if batch.is_sparse else batch.values


WRITERS = {
    "t.npy": np.save,
    "t.npz": lambda path, table: sparse.save_npz(path, sparse.csc_array(table)),
    "t.mtx": lambda path, table: io.mmwrite(path, sparse.coo_array(table)),
    "t.parquet": lambda path, table: pd.DataFrame(table).add_prefix("c").to_parquet(path),
    "t.xlsx": lambda path, table: pd.DataFrame(table).add_prefix("c").to_excel(path),
    "t.txt": np.savetxt,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("transpose", [False, True])
def test_each_format_round_trips(tmp_path, monkeypatch, name, transpose):
    monkeypatch.setattr(batch_module, "CELLS_PER_BATCH", 4)
    WRITERS[name](tmp_path / name, TABLE)
    batch = read(tmp_path / name, transpose=transpose)
    np.testing.assert_allclose(dense(batch), TABLE.T if transpose else TABLE, rtol=1e-15)


@pytest.mark.parametrize("name", [*WRITERS, "t.csv.gz"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x89\xff nothing of the kind")
    with pytest.raises(ValueError, match=name):
        read(tmp_path / name)


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "t.npy", np.array([[{}, 1]], dtype=object))
    with pytest.raises(ValueError, match="numbers"):
        read(tmp_path / "t.npy")


def test_an_absurd_sparse_shape_is_refused(tmp_path):
    header = "%%MatrixMarket matrix coordinate real general\n"
    (tmp_path / "t.mtx").write_text(header + "9000000000 3 1\n1 1 2\n")
    with pytest.raises(ValueError, match="the limits are"):
        read(tmp_path / "t.mtx")


def test_the_index_that_pandas_stored_is_no_feature(tmp_path):
    pd.DataFrame(TABLE, [7, 3, 9, 4], list("abc")).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet").features == list("abc")


@pytest.mark.parametrize("ids", [range(1, 5), range(30, -10, -10)])
def test_a_named_range_index_is_a_label(tmp_path, monkeypatch, ids):
    monkeypatch.setattr(batch_module, "CELLS_PER_BATCH", 4)
    frame = pd.DataFrame(TABLE, pd.RangeIndex(ids, name="id"), list("abc"))
    frame.to_parquet(tmp_path / "t.parquet")
    batch = read(tmp_path / "t.parquet")
    assert batch.labels["id"].to_list() == list(ids)
    np.testing.assert_array_equal(batch.values, TABLE)
    # Arrow keeps the description of the index when it drops rows.
    parquet.write_table(parquet.read_table(tmp_path / "t.parquet")[1:], tmp_path / "cut.parquet")
    assert read(tmp_path / "cut.parquet").order == list("abc")


@pytest.mark.filterwarnings("error")
def test_matrix_market_is_read_quietly(tmp_path):
    io.mmwrite(tmp_path / "t.mtx", sparse.coo_array(TABLE))
    np.testing.assert_array_equal(dense(read(tmp_path / "t.mtx")), TABLE)


@pytest.mark.parametrize("transpose", [False, True])
def test_10x_name_files_orient_the_matrix(tmp_path, transpose):
    io.mmwrite(tmp_path / "matrix.mtx", sparse.coo_array(TABLE.T))
    (tmp_path / "features.tsv").write_text("g1\tA\ng2\tB\ng3\tB\n")
    (tmp_path / "barcodes.tsv").write_text("AA\nAC\nAG\nAT\n")
    batch = read(tmp_path, transpose=transpose)
    assert batch.features == ["g1", "g2", "g3"]
    assert batch.labels["barcode"].to_list() == ["AA", "AC", "AG", "AT"]
    np.testing.assert_array_equal(dense(batch), TABLE)


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number + 2, 1, row)


DAYS = [[datetime.date(2024, 3, day), day * day, 0.5] for day in (1, 2, 3)]


def test_a_workbook_with_notes_a_title_and_dates(tmp_path):
    rows = [["March"], [], ["day", "a", "b"], *DAYS]
    write_workbook(tmp_path / "t.xlsx", {"notes": [["From the lab"]], "data": rows})
    batch = read(tmp_path / "t.xlsx")
    assert batch.labels["day"].to_list() == ["2024-03-01", "2024-03-02", "2024-03-03"]
    assert batch.rows.tolist() == [6, 7, 8]
    np.testing.assert_array_equal(batch.values, [[1, 0.5], [4, 0.5], [9, 0.5]])


def test_two_sheets_of_data_need_a_choice(tmp_path):
    sheets = {"one": [["day", "a", "b"], *DAYS], "two": [["day", "c", "d"], *DAYS]}
    write_workbook(tmp_path / "t.xlsx", sheets)
    assert read(tmp_path / "t.xlsx", sheet="two").features == ["c", "d"]
    with pytest.raises(ValueError, match="--sheet"):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize("decimal", [",", None])
def test_decimal_commas_in_text_beside_stored_numbers(tmp_path, decimal):
    rows = [["who", "a", "b"], ["Lee, J.", "1.234,5", 0.125], ["Kim", 2.5, "-0,25"], ["Roy", 3, 4]]
    write_workbook(tmp_path / "t.xlsx", {"data": rows})
    batch = read(tmp_path / "t.xlsx", decimal=decimal)
    assert batch.labels["who"].to_list() == ["Lee, J.", "Kim", "Roy"]
    np.testing.assert_array_equal(batch.values, [[1234.5, 0.125], [2.5, -0.25], [3, 4]])


def test_a_comma_that_may_group_thousands_in_a_workbook_is_refused(tmp_path):
    write_workbook(tmp_path / "t.xlsx", {"data": [["a", "b"], ["1,234", 0.5], ["2,500", 4]]})
    with pytest.raises(ValueError, match="--decimal"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", decimal=".").values[:, 0].tolist() == [1234, 2500]


def test_a_folder_of_several_matrices_is_refused(tmp_path):
    for name in ("GSM1_matrix.mtx", "GSM2_matrix.mtx"):
        io.mmwrite(tmp_path / name, sparse.coo_array(TABLE))
    with pytest.raises(ValueError, match="2 matrices"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["t.npy", "t.parquet", "t.xlsx"])
def test_rows_of_each_format(tmp_path, name):
    WRITERS[name](tmp_path / name, TABLE)
    kept = TABLE[:2] if name == "t.xlsx" else TABLE[1:3]
    np.testing.assert_allclose(read(tmp_path / name, rows="2:3").values, kept, rtol=1e-15)


@pytest.mark.parametrize(
    ("index", "first"),
    [
        (pd.period_range("2020-03", periods=4, freq="M"), "2020-03"),
        (pd.period_range("1969-05", periods=4, freq="Q"), "1969Q2"),
        (pd.interval_range(0, 4), "{'left': 0, 'right': 1}"),
        (pd.date_range("2020-01-02", periods=4, tz="+05:30"), "2020-01-01T18:30"),
    ],
)
def test_the_column_types_of_pandas_are_labels(run, index, first):
    pd.DataFrame(TABLE, index.rename("when"), list("abc")).to_parquet("t.parquet")
    run("fit t.parquet -o m -k 2 --key when")
    assert run("transform m t.parquet").table["when"][0].startswith(first)


@pytest.mark.parametrize("kind", [pl.List(pl.Float32), pl.Array(pl.Float64, 3)])
def test_a_list_of_embeddings_is_the_features(tmp_path, kind):
    frame = pl.DataFrame({"id": range(5), "e": [*TABLE.tolist(), None]}).cast({"e": kind})
    frame.write_parquet(tmp_path / "t.parquet")
    batch = read(tmp_path / "t.parquet")
    assert (batch.features, batch.labels.columns) == (["e_0", "e_1", "e_2"], ["id"])
    np.testing.assert_allclose(batch.values, [*TABLE, [np.nan] * 3], rtol=1e-7)


def test_embeddings_of_two_lengths_are_refused(tmp_path):
    pl.DataFrame({"id": [1, 2], "e": [[1.0, 2, 3], [1.0, 2]]}).write_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="column 'e'"):
        read(tmp_path / "t.parquet")


def test_a_folder_of_parquet_parts(tmp_path):
    frame = pd.DataFrame(TABLE, columns=list("abc")).assign(year=[9, 9, 10, 10])
    frame.to_parquet(tmp_path, partition_cols=["year"])
    (tmp_path / "_SUCCESS").touch()
    frame.to_parquet(tmp_path / ".draft.parquet")
    batch = read(tmp_path)
    assert batch.labels["year"].to_list() == [9, 9, 10, 10]
    np.testing.assert_array_equal(batch.values, TABLE)


def test_a_stray_cell_far_from_the_table_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, [1, 2])
        sheet.write("XFD1048576", "x")
    with pytest.raises(ValueError, match="XFD"):
        read(tmp_path / "t.xlsx")


def test_a_1904_workbook_with_merged_cells(run, assert_is_pca_of):
    options = {"date_1904": True, "default_date_format": "yyyy-mm-dd hh:mm"}
    with xlsxwriter.Workbook("t.xlsx", options) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["day", "time", "a", "b"])
        sheet.merge_range("A2:A4", "")
        sheet.merge_range("C3:C4", 7)
        sheet.write_row(1, 0, [datetime.date(2024, 3, 1), datetime.time(0), 1, 2])
        sheet.write_column(2, 1, [datetime.time(1), datetime.time(2)])
        sheet.write_column(2, 3, [5, 3])
    run("fit t.xlsx -o m -k 1 --key day --key time")
    assert_is_pca_of("m", [[1, 2], [7, 5], [7, 3]])
    hours = pd.date_range("2024-03-01", periods=3, freq="h")
    np.testing.assert_array_equal(livepca.load("m").sample_keys_, hours)


@pytest.mark.parametrize("name", ["t.mat", "t.arff", "t.rds", "t.csv.zip"])
def test_other_formats_are_refused_by_name(tmp_path, name):
    io.savemat(tmp_path / name, {"X": TABLE}, appendmat=False)
    with pytest.raises(ValueError, match="does not read"):
        read(tmp_path / name)
