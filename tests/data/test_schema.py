import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from knn_lab.data import lookup
from knn_lab.data.schema import Schema
from knn_lab.exceptions import UserError
from tests.data.tables import customers, load, load_column, write_file

TABLE = customers()
SCHEMA = load(TABLE, missing=["-999"]).schema
CELLS = {
    "weight": [
        70,
        70.5,
        -0.0,
        None,
        np.nan,
        pd.NA,
        "70.5",
        "1,234.5",
        "?",
        -999,
        np.float32(0.1),
        True,
        np.inf,
        10**400,
        "heavy",
    ],
    "city": ["Zürich", " zürich", "Lima", "", None, np.nan, "NA", 1, 1.5, True, -999, ["a"]],
    "member": [True, False, 1, 0.0, "yes", "N", None, np.True_, 2, "maybe"],
    "joined": ["2024-03-01", pd.Timestamp("2024-03-01"), "1 Mar 2024", None, pd.NaT, 5],
}


def try_encode(schema, data):
    try:
        return schema.encode(data).scalars.tobytes()
    except UserError as error:
        return str(error)


def encode_x(schema, value):
    return schema.encode({"noise": 0, "x": value}).scalars[0, 1]


def test_encode_small_batch_equals_table_encoder(monkeypatch):
    rng, base = np.random.default_rng(0), TABLE.iloc[0].to_dict()
    batches = [[base | {name: cell}] for name, cells in CELLS.items() for cell in cells]
    batches += [
        [
            base | {name: cells[rng.integers(len(cells) - 4)] for name, cells in CELLS.items()}
            for _ in range(3)
        ]
        for _ in range(30)
    ]
    frames = [pd.DataFrame(batch, dtype=object) for batch in batches]
    frames += [
        TABLE[:9].astype({"weight": dtype}) for dtype in ("float32", "Float32", "float32[pyarrow]")
    ]
    records = [try_encode(SCHEMA, batch) for batch in batches]
    first, cached = ([try_encode(SCHEMA, frame) for frame in frames] for _ in range(2))
    monkeypatch.setattr(lookup, "MAX_LOOKUP_ROWS", 0)
    expected = [try_encode(SCHEMA, frame) for frame in frames]
    assert first == cached == expected
    assert records == expected[: len(records)]


def test_encode_record_series_and_array_equal_frame():
    expected = SCHEMA.encode(TABLE[:1]).scalars
    row = TABLE.drop(columns="churned").iloc[0]
    for data in (
        row,
        row.to_dict(),
        [row.to_dict()],
        [row.tolist()],
        pd.DataFrame([row.tolist()]),
        TABLE[:1].to_numpy(),
        TABLE[:1].to_dict("list"),
    ):
        np.testing.assert_array_equal(SCHEMA.encode(data).scalars, expected)
    assert SCHEMA.encode(TABLE[:0]).scalars.shape == (0, 6)
    with pytest.raises(UserError, match="2 columns, but the model expects 6"):
        SCHEMA.encode([[1, 2]])


@pytest.mark.parametrize("labels", [range(7), [f" {name} " for name in TABLE.columns]])
def test_encode_training_frame_with_integer_or_padded_names_is_accepted(labels):
    frame = TABLE.set_axis(labels, axis=1)
    dataset = load(frame, str(labels[6]))
    expected = dataset.features.scalars[np.argsort(dataset.rows)]
    np.testing.assert_array_equal(dataset.schema.encode(frame).scalars, expected)
    assert (dataset.schema.has_verbatim_names, SCHEMA.has_verbatim_names) == (False, True)


def test_padded_csv_header_has_no_verbatim_names(tmp_path):
    for header, expected in (("x,z,y", True), ("x, z,y", False), ("x ,z,y", False)):
        path = write_file(tmp_path / "t.csv", f"{header}\n0.5,2,a\n1.5,3,b\n")
        assert load(path, "y").schema.has_verbatim_names == expected


@pytest.mark.parametrize("levels", [["None", "Brick"], ["NA", "EU", "US"]])
def test_encode_level_that_pandas_reads_as_null_keeps_its_code(levels):
    schema = load_column(levels * 5).schema
    frame = pd.read_csv(io.StringIO(f"noise,x\n0,{levels[0]}\n"))
    assert frame.x.isna().all()
    assert schema.encode(frame).scalars[0, 1] == encode_x(schema, levels[0]) >= 0
    assert np.isnan(encode_x(load_column([*levels * 5, None]).schema, None))


def test_encode_percent_column_accepts_fraction_and_refuses_bare_percentage():
    schema = load_column(["5%", "12.5%", "40%"]).schema
    assert [encode_x(schema, value) for value in ("12%", 0.12, "0.12", 0)] == [0.12, 0.12, 0.12, 0]
    for value in (12, "12", 1):
        with pytest.raises(UserError, match="holds percentages"):
            encode_x(schema, value)


@pytest.mark.parametrize(("training", "new"), [(["1 kg", "2 kg"], "2 lb"), ([5, 12.5], "12%")])
def test_encode_other_unit_raises(training, new):
    with pytest.raises(UserError, match="but not in row 0"):
        encode_x(load_column(training).schema, new)


def test_schema_json_and_pickle_round_trip():
    table = TABLE.assign(
        joined=TABLE.joined.dt.tz_localize("Asia/Tokyo"),
        rate=TABLE.visits.map("{}%".format),
        vector=[[index, 1.5] for index in range(60)],
        roof=["None", "Tile"] * 30,
        w=1,
    )
    schema = load(table, text=["city"], id="balance", weight="w").schema
    unused = pickle.dumps(schema)
    schema.encode(table[:1])
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema
    assert pickle.dumps(schema) == unused
    assert (
        schema.format_type_counts() == "3 numbers, 1 boolean, 1 date, 1 category, 1 text, 1 vector"
    )


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ({"kind": "date"}, "1970-01-02 06:00+06:00", 1),
        ({"kind": "date"}, pd.Timestamp("1970-01-02 09:00", tz="Asia/Tokyo"), 1),
        ({"kind": "date"}, "1970-01-02", 1),
        ({"kind": "date"}, "12:00", 0.5),
        ({"kind": "date"}, "13/01/65", 34_711),
        ({"unit": "%"}, 12, 12),
        ({}, pd.Timedelta(minutes=2), 120),
        ({"kind": "category", "categories": ["60", "120"]}, pd.Timedelta(minutes=2), 1),
        ({"kind": "category", "categories": ["Brick", "None"]}, None, np.nan),
        ({"kind": "category", "categories": ["2023Q4", "2024Q1"]}, pd.Period("2024Q1"), 1),
        ({"kind": "category", "categories": ["(0, 1]", "(1, 2]"]}, pd.Interval(1, 2), 1),
    ],
)
def test_format_1_schema_reads_values_as_release_0_1_0(column, value, expected):
    stored = {
        "columns": [{"name": "x", "kind": "number", "categories": [], "unit": ""} | column],
        **{"target": "y", "task": "regression", "classes": [], "missing": [], "text_labels": False},
        **dict.fromkeys(["encoding", "separator", "decimal", "date_order"]),
    }
    schema = Schema.from_json(stored)
    for reader in (schema, Schema.from_json(schema.to_json())):
        np.testing.assert_array_equal(reader.encode({"x": value}).scalars, [[expected]])
