import io
import unicodedata

import numpy as np
import pandas as pd
import pytest

from knn_lab.data.io import delimited, limits
from knn_lab.data.io.footer import remove_footer
from knn_lab.data.io.readers import read_table
from knn_lab.data.table import ReadOptions
from knn_lab.exceptions import UserError
from tests.data.tables import customers, get_messages, get_values, load, write_file

TABLE = customers()
CLEAN = TABLE.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()


def to_csv(frame=TABLE, **options):
    return frame.to_csv(index=False, **options)


def group_thousands(marks):
    grouped = TABLE.balance.map("{:,.1f}".format)
    return TABLE.assign(balance=grouped.str.translate(str.maketrans(",.", marks)))


VARIANTS = {
    "clean": CLEAN,
    "tabs": to_csv(sep="\t"),
    "decimal commas": to_csv(sep=";", decimal=","),
    "thousands commas": to_csv(group_thousands(",.")),
    "thousands points": to_csv(group_thousands(".,"), sep=";", decimal=","),
    "thousands spaces": to_csv(group_thousands("\xa0,"), sep=";", decimal=","),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": to_csv(sep="\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "title": "Customers, 2024\n\n" + CLEAN,
    "title with a line break": '"Our\ncustomers",,,,,,\nTarget,churned\n' + CLEAN,
    "wordy comment": "# " + "so, " * 20 + "\n# more\n" + CLEAN,
    "sep line": "sep=;\n" + to_csv(sep=";"),
    "blank rows": "\n".join([HEADER, "", *LINES[:9], "  ", ",,,,,,", *LINES[9:], "", ",,"]),
    "totals": CLEAN + f"Total,{TABLE.weight.sum():.2f},{TABLE.balance.sum():.1f},,,,\n",
    "comments": CLEAN + "\nSource: sales, 2024\n(60 rows)\n",
    "summary rows and a comment": CLEAN
    + f"Average,{TABLE.weight.mean():.2f},,{TABLE.visits.mean():.1f},,,\n"
    + f"Total,,{TABLE.balance.sum():.1f},,,,\n,,,,,,\nNote: draft,,,,,,\n",
    "repeated header": "\n".join([HEADER, *LINES[:9], HEADER, *LINES[9:]]),
    "spaces": CLEAN.replace(",", " , "),
    "quotes after spaces": to_csv(quoting=1).replace('","', '", "'),
    "trailing separator": "\n".join([HEADER, *(f"{line}," for line in LINES)]),
    "index column": TABLE.to_csv(),
    "capital header": "\n".join([HEADER.upper(), *LINES]),
    "yes and no": CLEAN.replace("True", "YES").replace("False", "no"),
    "letter case": CLEAN.replace("Zürich", "ZÜRICH", 2),
    "day first": to_csv(date_format="%d/%m/%Y"),
    "month first": to_csv(date_format="%m/%d/%y"),
    "month name": to_csv(date_format="%d %b %Y"),
    "R row names": "\n".join([HEADER, *(f'"{i}",{line}' for i, line in enumerate(LINES, 1))]),
    "spaces as separator": to_csv(sep=" "),
    "aligned columns": TABLE.assign(city=TABLE.city.map('"{}"'.format, "ignore")).to_string(
        index=False
    ),
    "shuffled": to_csv(TABLE.sample(frac=1, random_state=1).iloc[:, ::-1]),
    **{
        f"missing as {word}": to_csv(na_rep=word)
        for word in ("NA", "n/a", "NULL", "None", "?", "#N/A")
    },
}


@pytest.fixture(scope="module")
def clean():
    return load(TABLE)


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_csv_variant_equals_clean_table(variant, clean, tmp_path):
    dataset = load(write_file(tmp_path / "t.csv", VARIANTS[variant]))
    np.testing.assert_array_equal(dataset.features.scalars, clean.features.scalars)
    np.testing.assert_array_equal(dataset.y, clean.y)
    assert dataset.content_hash == clean.content_hash


def test_read_rows_without_target_do_not_affect_types(clean, tmp_path):
    text = "\n".join([HEADER, "date,kg,EUR,,Lima,,", *LINES])
    assert load(write_file(tmp_path / "t.csv", text)).content_hash == clean.content_hash


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n0,1\n1,1\n",
        "rating,price\nGood,1\nPoor,2\nGood,6\nAverage,4\n",
        "name,price\nAnn,1\nBo,2\nCy Twombly,\n",
    ],
)
def test_read_rows_resembling_header_or_footer_are_kept(text, tmp_path):
    table = remove_footer(read_table(write_file(tmp_path / "t.csv", text), ReadOptions()))
    assert len(table) == text.count("\n") - 1


def test_read_dataframe_values_are_unchanged(clean):
    np.testing.assert_array_equal(get_values(clean, "weight"), TABLE.weight)
    np.testing.assert_array_equal(get_values(clean, "member"), TABLE.member)
    days = (TABLE.joined - pd.Timestamp("1970-01-01")).dt.days
    np.testing.assert_array_equal(get_values(clean, "joined"), days)
    assert load(TABLE.assign(visits=TABLE.visits + 1)).content_hash != clean.content_hash


@pytest.mark.parametrize(
    "name", ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.zip", "t.parquet", "t.xlsx", "表 (1),é.CSV"]
)
def test_read_each_format_equals_clean_table(name, clean, tmp_path):
    writer = {"parquet": TABLE.to_parquet, "xlsx": TABLE.to_excel}.get(name[2:], TABLE.to_csv)
    writer(tmp_path / name, index=False)
    assert load(tmp_path / name).content_hash == clean.content_hash


@pytest.mark.parametrize(
    "frame",
    [
        TABLE.convert_dtypes(),
        TABLE.convert_dtypes(dtype_backend="pyarrow"),
        TABLE.astype(object),
        TABLE.astype({"visits": "Sparse[int]"}).assign(joined=TABLE.joined.dt.to_period("D")),
        TABLE.astype({"city": "category", "visits": "uint8", "weight": "float32"}),
        TABLE.astype({"visits": "category", "member": int}),
        TABLE.assign(joined=TABLE.joined.dt.date),
        pd.read_csv(io.StringIO(CLEAN), dtype=str),
        pd.read_json(io.StringIO(TABLE.to_json(date_format="iso")), dtype=False),
    ],
)
def test_read_dataframe_dtypes_equal_clean_table(frame, clean):
    assert load(frame).content_hash == clean.content_hash
    expected = clean.features.scalars[np.argsort(clean.rows)]
    np.testing.assert_array_equal(clean.schema.encode(frame).scalars, expected)
    for row in (0, 3):
        np.testing.assert_array_equal(
            clean.schema.encode(frame.iloc[[row]]).scalars, expected[[row]]
        )


def test_read_gbk_decodes_and_reports_encoding(tmp_path):
    frame = TABLE.assign(city=np.resize(["北京", "上海", "广州"], 60))
    frame = frame.rename(columns={"city": "城市", "churned": "是否流失"})
    dataset = load(write_file(tmp_path / "t.csv", to_csv(frame).encode("gbk")), "是否流失")
    assert dataset.schema.columns[-1].categories == ("上海", "北京", "广州")
    assert "gb18030" in get_messages(dataset)[0]


@pytest.mark.parametrize("size", [7, 64, 4096])
def test_read_small_chunks_end_at_row_boundaries(size, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", size)
    text = 'Title\na,b\n1,"two\r\nlines ""quoted"""\n\n \n2,5" pipe\r\n3,","\n4,last'
    table = read_table(write_file(tmp_path / "t.csv", text), ReadOptions(expected_names=["a"]))
    assert table.columns[1].to_pylist() == ['two\nlines "quoted"', '5" pipe', ",", "last"]
    assert table.rows.tolist() == [3, 6, 7, 8]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", HEADER, "no rows below its header"),
        ("t.csv", CLEAN + "1,2\n", "Row 62 .* has 2 fields"),
        ("t.csv", CLEAN.replace(",left", ',"left', 1), "quote that is never closed"),
        ("t.csv", CLEAN.replace(",left", ',"left', 2), "quote in row .* is not closed"),
        ("t.csv", CLEAN.replace("visits", "weight"), "two columns named 'weight'"),
        ("t.csv", CLEAN.replace("churned", "churn"), "Did you mean 'churn'.*dataset.header"),
        ("t.csv", CLEAN.replace("churned", "c").replace("left", "churned"), "no column 'churned'"),
        ("t.csv", bytes(range(256)) * 9, "dataset.encoding"),
        ("t.csv.gz", CLEAN, "Cannot read"),
        ("t.xlsx", CLEAN, "Cannot read"),
        ("t.parquet", CLEAN, "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_read_invalid_file_error_names_cause(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(write_file(tmp_path / name, content))


def test_read_with_layout_options_overrides_detection(clean, tmp_path):
    path = write_file(tmp_path / "t.csv", to_csv(header=False, sep="~").encode("mac-roman"))
    dataset = load(path, "column_7", header="none", sep="~", encoding="mac-roman")
    assert dataset.schema.columns[4].categories == ("Málaga", "São Paulo", "Zürich")
    assert len(dataset) == len(clean)
    with pytest.raises(UserError, match="not utf-8 text"):
        load(path, "column_7", header="none", sep="~", encoding="utf-8")


def test_workbook_several_sheets_selects_by_target_or_option(clean, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"about": ["Read me"]}).to_excel(workbook, sheet_name="Notes")
        TABLE.to_excel(workbook, sheet_name="2024", startrow=2, startcol=1, index=False)
        TABLE.drop(columns="visits").to_excel(workbook, sheet_name="2023", index=False)
    assert load(tmp_path / "t.xlsx", "visits").rows.min() == 4
    with pytest.raises(UserError, match=r"2024, 2023.*dataset\.sheet"):
        load(tmp_path / "t.xlsx")
    assert load(tmp_path / "t.xlsx", sheet="2024").content_hash == clean.content_hash


def test_workbook_merged_cell_fills_its_rows(tmp_path):
    table = TABLE.dropna().sort_values("city")
    table.set_index(["city", "balance"]).to_excel(tmp_path / "t.xlsx", merge_cells=True)
    assert load(tmp_path / "t.xlsx").content_hash == load(table).content_hash


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_ROWS", 50, "limit is 50"),
        ("MAX_COLUMNS", 6, "7 columns"),
        ("MAX_CLASSES", 1, "2 classes"),
        ("get_available_memory", lambda: 1000, "GB of memory"),
    ],
)
def test_read_table_over_limit_raises(limit, value, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    TABLE.to_parquet(tmp_path / "t.parquet")
    for source in (TABLE, write_file(tmp_path / "t.csv", CLEAN), tmp_path / "t.parquet"):
        with pytest.raises(UserError, match=message):
            load(source)
