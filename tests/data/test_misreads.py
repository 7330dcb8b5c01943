import numpy as np
import pandas as pd
import pytest

from knn_lab.exceptions import UserError
from tests.data.tables import INPUTS, get_column, get_values, load, load_column

RNG = np.random.default_rng(0)
MEASURED = RNG.normal(20, 4, 200).round(1)
INTEGERS = RNG.integers(1000, 9000, 60)


def load_target(values, **options):
    return load(pd.DataFrame({"x": np.sin(np.arange(len(values))), "y": values}), "y", **options)


def replace_some(values, code):
    return np.where(np.arange(len(values)) % 10 == 0, code, values)


def test_text_among_numbers_input_error_names_rows():
    with pytest.raises(UserError, match=r"'pay'.*row 2 \('about 5.3k'\)"):
        load(INPUTS / "text_among_numbers.csv", "y")


@pytest.mark.parametrize(
    "values",
    [
        [f"ca. {value}" if index % 5 < 2 else value for index, value in enumerate(INTEGERS)],
        [f"{value} {unit}" for value, unit in zip(INTEGERS, ["kg", "g", "lb"] * 20, strict=True)],
        [f"{sign}{value}" for value, sign in zip(INTEGERS, "$€£" * 20, strict=True)],
        ["500 MB", "1 GB", "2 GB", "750 MB", "4 GB"] * 12,
        [f"{value // 100}:30:00" if value % 4 else f"late {value}" for value in INTEGERS],
    ],
)
def test_mostly_numeric_column_raises_unless_categorical(values):
    with pytest.raises(UserError, match=r"but not in row.*dataset\.categorical"):
        load_column(values)
    assert get_column(load_column(values, categorical=["x"], keep=["x"]), "x").type == "category"


def test_codes_under_code_name_are_categories():
    tickets = [f"PC {value}" if value % 4 == 0 else value for value in INTEGERS] * 2
    assert get_column(load_column(tickets, "Ticket"), "Ticket").type == "category"


def test_singular_and_plural_units_are_one_unit():
    assert get_values(load_column(["1 year", "2 years", "5 years"]), "x").tolist() == [1, 2, 5]


def test_intervals_from_frame_and_files_are_midpoints(tmp_path):
    bins = pd.cut([-3, 5, 15, 25] * 5, [-np.inf, 0, 10, 20, np.inf])
    for values in (bins, pd.IntervalIndex(bins)):
        frame = pd.DataFrame({"x": values, "y": np.sin(np.arange(20))})
        frame.to_csv(tmp_path / "t.csv", index=False)
        frame.assign(x=pd.IntervalIndex(bins)).to_parquet(tmp_path / "t.parquet")
        for source in (frame, *tmp_path.iterdir()):
            assert get_values(load(source, "y"), "x")[:4].tolist() == [0, 5, 15, 20]
    assert len(load_target(bins).schema.classes) == 4


def test_missing_code_input_raises_until_resolved():
    path = INPUTS / "missing_code.csv"
    with pytest.raises(UserError, match=r"-999 in 42 rows.*dataset\.missing.*dataset\.keep"):
        load(path, "y")
    assert len(load(path, "y", missing=["-999"])) == 300 - 42
    assert load(path, "y", keep=["y"]).y.min() == -999


@pytest.mark.parametrize(
    "values",
    [
        replace_some(MEASURED, 9999),
        replace_some(MEASURED > 20, -999),
        replace_some(MEASURED, -32768),
        replace_some(MEASURED * 1000, -99),
        replace_some(RNG.integers(1, 6, 200), [98] * 100 + [99] * 100),
    ],
)
def test_missing_code_raises_in_target_and_is_reported_in_feature(values):
    with pytest.raises(UserError, match="far from all its other values"):
        load_target(values)
    [diagnostic] = [d for d in load_column(values).diagnostics if d.code == "missing_code"]
    assert diagnostic.column == "x"


@pytest.mark.parametrize(
    "values",
    [
        replace_some(MEASURED + 1000, 0),
        np.minimum(MEASURED * 4, 99),
        np.append(MEASURED, 9999),
        replace_some(MEASURED > 20, 9),
        replace_some(RNG.integers(0, 9, 200), 9),
    ],
)
def test_zeros_caps_and_single_outliers_in_target_are_data(values):
    assert len(load_target(values)) == len(values)


def test_class_named_missing_input_is_class():
    dataset = load(INPUTS / "class_named_missing.csv", "y")
    assert (len(dataset), dataset.schema.classes) == (90, ("damaged", "delivered", "missing"))


@pytest.mark.parametrize(
    ("labels", "token"),
    [
        (["pass", "fail", "N/A"] * 20, "N/A"),
        (["yes", "no", "missing"] * 20, "missing"),
        (["cat", "dog"] * 29 + ["Missing"] * 2, "Missing"),
    ],
)
def test_ambiguous_target_token_raises_with_setting_for_each_reading(labels, token):
    with pytest.raises(UserError, match=rf"dataset\.missing={token}.*dataset\.keep"):
        load_target(labels)
    assert len(load_target(labels, missing=[token])) == 60 - labels.count(token)
    assert token in load_target(labels, keep=["y"]).schema.classes


@pytest.mark.parametrize(
    "labels", [["0", "1", "missing"] * 20, ["cat", "dog"] * 20 + ["NA"], ["a", "b", "?"] * 20]
)
def test_unambiguous_target_token_is_missing(labels):
    assert len(load_target(labels)) == 40


@pytest.mark.parametrize("target", ["[x,y]", "x, y", ["x", "y"]])
def test_target_list_error_says_one_is_supported(target):
    with pytest.raises(UserError, match="one target is supported"):
        load(pd.DataFrame({"x": [1, 2], "y": [3, 4], "z": [5, 6]}), target)
