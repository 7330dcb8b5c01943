import gzip
import json
import pickle
import re
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import openpyxl
import pandas as pd
import pytest

from knn_lab.config.dataset import DatasetSettings
from knn_lab.exceptions import UserError
from tests.data.tables import INPUTS, customers, get_column, get_values, load, write_file

TABLE = customers()
CLEAN_HASH = load(TABLE).content_hash


def test_aligned_arff_and_libsvm_inputs_hold_same_values():
    datasets = [
        load(INPUTS / "aligned_columns.data", "column_3", header="none"),
        load(INPUTS / "small.arff", "y"),
        load(INPUTS / "small.libsvm", "label"),
    ]
    expected = np.loadtxt(INPUTS / "aligned_columns.data", usecols=(0, 1))
    for dataset in datasets:
        np.testing.assert_array_equal(dataset.features.scalars, expected[dataset.positions])
    assert [dataset.schema.classes for dataset in datasets] == [("down", "up")] * 2 + [("-1", "1")]


@pytest.mark.parametrize(
    ("name", "target", "header"),
    [
        ("aligned_columns.data", "column_3", "none"),
        ("small.arff", "y", None),
        ("small.libsvm", "label", None),
    ],
)
def test_line_endings_and_bom_do_not_change_table(name, target, header, tmp_path):
    expected = load(INPUTS / name, target, header=header).content_hash
    for newline in ("\r", "\r\n"):
        text = "\ufeff" + (INPUTS / name).read_text().replace("\n", newline)
        assert (
            load(write_file(tmp_path / name, text), target, header=header).content_hash == expected
        )


def test_headerless_file_error_names_header_option(tmp_path):
    for path in (INPUTS / "aligned_columns.data", write_file(tmp_path / "t.csv", "0,0,a\n1,2,b\n")):
        with pytest.raises(UserError, match=r"first row looks like data.*dataset\.header=none"):
            load(path, "y")


def test_shift_jis_input_is_decoded():
    assert load(INPUTS / "shift_jis.csv", "y").schema.classes == ("大阪", "東京")


@pytest.mark.parametrize(
    ("encoding", "levels"),
    [
        ("big5", ["台北市", "高雄縣", "臺南區"]),
        ("cp949", ["서울", "부산", "대구"]),
        ("cp1251", ["Москва", "Казань", "Пермь"]),
        ("cp1252", ["España", "Logroño", "Cádiz"]),
    ],
)
def test_code_page_is_detected(encoding, levels, tmp_path):
    text = TABLE.assign(city=np.resize(levels, 60)).to_csv(index=False)
    dataset = load(write_file(tmp_path / "t.csv", text.encode(encoding)))
    assert get_column(dataset, "city").categories == tuple(sorted(levels))


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_json_layout_equals_clean_table(orient, tmp_path):
    TABLE.to_json(tmp_path / "t.json", orient=orient, date_format="iso")
    assert load(tmp_path / "t.json").content_hash == CLEAN_HASH


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.ndjson.gz", "t.txt"])
def test_json_lines_equals_clean_table(name, tmp_path):
    TABLE.to_json(tmp_path / name, orient="records", lines=True, date_format="iso")
    assert load(tmp_path / name).content_hash == CLEAN_HASH


def test_json_nested_objects_are_flattened(tmp_path):
    records = [{"a": {"b": 0.5, "zip": "02139"}, "y": 1}, {"a": {"zip": "10001"}, "y": 0}]
    dataset = load(write_file(tmp_path / "t.json", json.dumps({"rows": records, "count": 2})), "y")
    np.testing.assert_array_equal(get_values(dataset, "a.b"), [0.5, np.nan])
    assert get_column(dataset, "a.zip").categories == ("02139", "10001")


def test_json_unpaired_surrogate_is_replaced(tmp_path):
    path = write_file(tmp_path / "t.json", r'[{"x": "a\ud83d", "y": 1}, {"x": "b", "y": 0}]')
    assert get_column(load(path, "y"), "x").categories == ("a?", "b")


def test_arff_quoted_and_nominal_attributes_are_read(tmp_path):
    text = (
        "% credit\n@RELATION t\n@ATTRIBUTE 'home town' string\n@attribute grade {1,2,3}\n"
        "@attribute size real\n@attribute y {a,b}\n\n@DATA\n"
        "'São Paulo, SP', 1, 0.5, a\n% skipped\n'L\\'Aquila',3,?,b\n\"O'Fallon\",1,2,b\n"
    )
    dataset = load(write_file(tmp_path / "t.arff.gz", gzip.compress(text.encode())), "y")
    assert get_column(dataset, "home town").categories == ("L'Aquila", "O'Fallon", "São Paulo, SP")
    assert get_column(dataset, "grade").categories == ("1", "3")
    np.testing.assert_array_equal(get_values(dataset, "size"), [0.5, np.nan, 2])


def test_arff_sparse_rows_equal_dense_rows(tmp_path):
    header = "@attribute a real\n@attribute b {'p, q',r}\n@attribute y {no,yes}\n@data\n"
    dense = "0,'p, q',no\n1.5,r,yes\n?,'p, q',yes\n"
    sparse = "{}\n{0 1.5, 1 r,2 yes}\n{0 ?, 1 'p, q', 2 yes }\n"
    datasets = [load(write_file(tmp_path / "t.arff", header + r), "y") for r in (dense, sparse)]
    assert datasets[0].content_hash == datasets[1].content_hash


def test_libsvm_new_file_without_feature_reads_zero(tmp_path):
    schema = load(write_file(tmp_path / "train", "1 1:0.5 7:2\n0 2:1.5 7:3\n"), "label").schema
    [(_, blocks)] = schema.encode_file(write_file(tmp_path / "new.svm", "0 2:4 9:1\n"))
    assert (schema.names, blocks.scalars.tolist()) == (
        ["feature_1", "feature_2", "feature_7"],
        [[0, 4, 0]],
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.pkl", pickle.dumps([1]), "is a Python pickle"),
        ("t.csv", "<!DOCTYPE html><p>Sign in", "is an XML or HTML document"),
        ("t.rds", gzip.compress(b"X\n"), r"R \.rds file"),
        ("t.json", '{"a": 1}\n{"a": }\n', "line 2"),
        ("t.json", "[1, 2]", "one per row"),
        ("t.json", "[" * 200_000, "Cannot read"),
        ("t.arff", "@attribute a real\n@data\n1,2\n", "Row 3 .* 2 values"),
        ("t.arff", "@attribute a real\n@data\n{1 1}\n", "Row 3 .* indices below 1"),
        ("t.libsvm", "a,b\n1,2\n", "as libsvm"),
        ("t.npy", pickle.dumps([1]), "never loaded"),
        ("t.npz", b"", "Cannot read"),
    ],
    ids=range(11),
)
def test_unsupported_or_invalid_file_error_names_format(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(write_file(tmp_path / name, content))


def test_sqlite_and_stata_errors_name_format(tmp_path):
    with closing(sqlite3.connect(tmp_path / "t.db")) as connection:
        connection.execute("create table t (a)")
    TABLE.to_stata(tmp_path / "t.dta", version=118)
    for name, message in (("t.db", "SQLite database"), ("t.dta", "Stata file")):
        with pytest.raises(UserError, match=message):
            load(tmp_path / name)


def test_uncached_formulas_input_raises_in_training_and_prediction(tmp_path):
    path = INPUTS / "uncached_formulas.xlsx"
    with pytest.raises(UserError, match="no stored values, first in cell B2"):
        load(path, "y")
    schema = load(pd.DataFrame({"doubled": [0.5, 1.5], "y": [0, 1]}), "y").schema
    with pytest.raises(UserError, match="no stored values"):
        list(schema.encode_file(path))
    [(table, _)] = load(path, "y", drop=["doubled"]).schema.encode_file(path)
    assert len(table) == 90


def write_formula_results(path, result, recalculate_on_load):
    with (
        zipfile.ZipFile(INPUTS / "uncached_formulas.xlsx") as source,
        zipfile.ZipFile(path, "w") as copy,
    ):
        for name in source.namelist():
            xml = re.sub("<v ?/>", f"<v>{result}</v>", source.read(name).decode())
            copy.writestr(name, xml.replace('OnLoad="1"', f'OnLoad="{recalculate_on_load:d}"'))
    return path


def test_workbook_formula_results_are_read_unless_placeholders(tmp_path):
    for result, recalculate_on_load in ((1.5, True), (0, False)):
        path = write_formula_results(tmp_path / "t.xlsx", result, recalculate_on_load)
        assert set(get_values(load(path, "y", keep=["doubled"]), "doubled")) == {result}
    with pytest.raises(UserError, match="no stored values"):
        load(write_formula_results(tmp_path / "t.xlsx", 0, True), "y")


def test_workbook_hidden_sheet_is_read_only_by_name(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        TABLE[:20].to_excel(writer, sheet_name="old", index=False)
        TABLE.to_excel(writer, sheet_name="current", index=False)
        writer.book.active, writer.book["old"].sheet_state = 1, "hidden"
    assert load(tmp_path / "t.xlsx").content_hash == CLEAN_HASH
    assert len(load(tmp_path / "t.xlsx", sheet="old")) == 20


@pytest.mark.parametrize("cell", ["XFD1048576", "Z1000000", "XFD3000"])
def test_workbook_remote_cell_raises_before_allocation(cell, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["x", "y"], [0.5, 1], [1.5, 0]):
        workbook.active.append(row)
    workbook.active[cell].number_format = "0.00"  # a format alone is harmless
    workbook.save(tmp_path / "t.xlsx")
    assert len(load(tmp_path / "t.xlsx", "y")) == 2
    workbook.active[cell] = "note"
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match=f"extends to row {cell.lstrip('XFDZ')}"):
        load(tmp_path / "t.xlsx", "y")


def write_ods(path, empty_row_count):
    """Two data rows, and a note in column 200 below some empty rows."""
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    padding = '<table:table-cell table:number-columns-repeated="199"/>'
    rows = ["".join(map(cell.format, row)) for row in (("x", "y"), (0.5, "a"), (1.5, "b"))]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    body += f'<table:table-row table:number-rows-repeated="{empty_row_count}">'
    body += f"{padding}</table:table-row>"
    body += f"<table:table-row>{padding}{cell.format('note')}</table:table-row>"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{body}</table:table>')
    return path


def test_ods_is_read_unless_it_has_remote_cell(tmp_path):
    assert get_values(load(write_ods(tmp_path / "t.ods", 1), "y"), "x").tolist() == [0.5, 1.5]
    with pytest.raises(UserError, match="extends to row 10504 and column 200"):
        load(write_ods(tmp_path / "t.ods", 10_500), "y")


def test_headerless_schema_reads_new_file_by_position(tmp_path):
    table = TABLE[["weight", "churned", "city", "balance"]]
    table.to_csv(tmp_path / "t.csv", index=False, header=False)
    dataset = load(tmp_path / "t.csv", "column_2", header="none")
    named = table.set_axis([f"column_{number}" for number in (1, 2, 3, 4)], axis=1)
    expected = dataset.features.scalars[np.argsort(dataset.rows)]
    for frame, header in ((table, False), (table.drop(columns="churned"), False), (named, True)):
        frame.to_csv(tmp_path / "new.csv", index=False, header=header)
        [(_, blocks)] = dataset.schema.encode_file(tmp_path / "new.csv")
        np.testing.assert_array_equal(blocks.scalars, expected)
    table.assign(extra=1).to_csv(tmp_path / "new.csv", index=False, header=False)
    with pytest.raises(UserError, match=r"3 input columns.*it has 5"):
        list(dataset.schema.encode_file(tmp_path / "new.csv"))


def test_schema_with_header_reads_headerless_file_on_request(tmp_path):
    schema = load(TABLE).schema
    TABLE.to_csv(tmp_path / "new.csv", index=False, header=False)
    with pytest.raises(UserError, match=r"looks like data.*--header none"):
        list(schema.encode_file(tmp_path / "new.csv"))
    [(_, blocks)] = schema.encode_file(tmp_path / "new.csv", DatasetSettings(header="none"))
    np.testing.assert_array_equal(blocks.scalars, schema.encode(TABLE).scalars)


def test_positions_index_frame_that_pandas_reads(tmp_path):
    path = write_file(tmp_path / "t.csv", "x,y\n\n0.5,a\n,\n \n1.5,b\n\n2.5,\n3.5,a\n")
    dataset = load(path, "y")
    assert sorted(dataset.rows) == [3, 6, 9]
    np.testing.assert_array_equal(
        pd.read_csv(path).x[dataset.positions], dataset.features.scalars[:, 0]
    )
