import numpy as np
import pandas as pd
import pytest

from knn_lab.exceptions import UserError
from tests.data.tables import customers, get_messages, get_values, load, load_cells

NAN = np.nan
MEASURED = [str(value) for value in np.linspace(1, 9, 30).round(2)]


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1.234", "2.500", "12"], ",", [1.234, 2.5, 12]),
        (["1,234", "2,500", "12"], ",", [1234, 2500, 12]),
        (["1,234", "0,500", "12"], ",", [1.234, 0.5, 12]),
        (["1.234", "1.234.567", "12"], ";", [1234, 1234567, 12]),
        (["1.234", "2,5", "-"], ";", [1234, 2.5, NAN]),
        (["1'234.5", "1,23,456", "1e3"], ",", [1234.5, 123456, 1000]),
        (["(12.5)", "3-", "\u22124", "+5", "\uff11\uff12"], ",", [-12.5, -3, -4, 5, 12]),
        (["$1,200.50", "-$3", "4", "($5)"], ",", [1200.5, -3, 4, -5]),
        (["12.3%", "5 %", "unknown"], ",", [0.123, 0.05, NAN]),
        (["12 kg", "7.5kg", "#DIV/0!"], ",", [12, 7.5, NAN]),
        (["Yes", "NO", "y", "NA"], ",", [1, 0, 1, NAN]),
        (
            ["1970-01-02T00:00Z", "1970-01-01T12:00:00Z", "1970-01-01 18:00+06:00"],
            ",",
            [1, 0.5, 0.5],
        ),
        (["02.01.1970", "Jan 3, 1970", "4-Jan-70", "1970年1月5日"], ",", [1, 2, 3, 4]),
        (["1/2/1970 6:00 PM", "1/13/1970 12:00 AM", "NaT"], ",", [1.75, 12, NAN]),
    ],
)
def test_parse_formatted_cells_returns_values(cells, separator, expected, tmp_path):
    for repeats in (1, 400):
        dataset = load_cells(tmp_path, cells * repeats, separator)
        np.testing.assert_array_equal(get_values(dataset, "x"), expected * repeats)


@pytest.mark.parametrize(
    ("cells", "separator", "option", "expected"),
    [
        (["1.234", "2.500"], ";", {"decimal": ","}, [1234, 2500]),
        (["1,234", "2,500"], "\t", {"decimal": ","}, [1.234, 2.5]),
        (["01/02/1970", "02/01/1970"], ",", {"date_order": "dmy"}, [31, 1]),
    ],
)
def test_parse_ambiguous_cells_requires_option(cells, separator, option, expected, tmp_path):
    with pytest.raises(UserError, match=rf"row 2 .* two ways.*dataset\.{next(iter(option))}"):
        load_cells(tmp_path, cells, separator)
    assert get_values(load_cells(tmp_path, cells, separator, **option), "x").tolist() == expected


def test_parse_ambiguous_column_uses_format_of_other_columns(tmp_path):
    (tmp_path / "t.csv").write_text("a;b;y\n1.234;0,5;p\n2.500;1,5;q\n")
    assert get_values(load(tmp_path / "t.csv", "y"), "a").tolist() == [1234, 2500]


@pytest.mark.parametrize(
    "invalid", ["twelve", "inf", "1e200", "5 kg", "1,5", "1.2.3", "3-4", "12%"]
)
def test_parse_invalid_cell_error_names_row(invalid, tmp_path):
    with pytest.raises(UserError, match=rf"'x'.*row 4 \('{invalid}'\)"):
        load_cells(tmp_path, [*MEASURED[:2], invalid, *MEASURED[2:]])


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3", "4", "5"] * 9 + ["refused"] * 3,
        ["0", "1"] * 9 + ["maybe"],
        [f"{cell} kg" for cell in MEASURED] + [f"{cell}0 g" for cell in MEASURED[:20]],
        MEASURED + ["<LOD"] * 40,
        ["2024-01-31"] * 9 + ["2024-02-31"],
        ["13/01/2024"] * 9 + ["01/13/2024"],
    ],
)
def test_inference_measurement_with_invalid_cells_raises(cells, tmp_path):
    with pytest.raises(UserError, match="but not in row"):
        load_cells(tmp_path, cells)


def test_inference_invalid_cells_with_missing_or_categorical_loads(tmp_path):
    cells = ["1", "2", "-999", "4", "5"] * 9 + ["refused"]
    values = get_values(load_cells(tmp_path, cells, missing=["Refused", "-999"]), "x")
    assert np.isnan(values).sum() == 10
    assert len(load_cells(tmp_path, cells, categorical=["x"]).schema.columns[0].categories) == 6


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["0", "1", "2", "3+"], ("0", "1", "2", "3+")),
        (["2", "4", "more"], ("2", "4", "more")),
        (["02139", "10001"], ("02139", "10001")),
        (["1st", "2nd", "3rd"], ("1st", "2nd", "3rd")),
        (["EU", "NA", "US", ""], ("EU", "NA", "US")),
        (["male", "female", "NA"], ("female", "male")),
        (["Brick", "None", "null"], ("Brick", "None")),
        (["+", "-", "?"], ("+", "-")),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
        (["Male", "Male", "MALE ", "male.", "Female"], ("Female", "Male")),
        (["F", "M"], ("F", "M")),
        (["1.2.3", "1.2.10"], ("1.2.10", "1.2.3")),
    ],
)
def test_categories_from_cells_have_expected_levels(cells, levels, tmp_path):
    assert load_cells(tmp_path, cells * 5).schema.columns[0].categories == levels


@pytest.mark.parametrize(
    ("cells", "task", "labels"),
    [
        (["01", "02", "None"], "classification", ["01", "02", "None"]),
        (["0", "1", "None"], "classification", ["0", "1", "None"]),
        (["yes", "no", "None"], "classification", ["no", "None", "yes"]),
        (["10", "9", "9", "9.0", "NA"], "classification", [9, 10]),
        (["True", "False"], "classification", [False, True]),
        (["TRUE", "FALSE"], "classification", ["FALSE", "TRUE"]),
        (["1.5", "2", "3"], "regression", None),
        ([str(3 * number) for number in range(30)], "regression", None),
    ],
)
def test_target_from_file_infers_task_and_keeps_labels(cells, task, labels, tmp_path):
    frame = pd.DataFrame({"x": np.sin(np.arange(60)), "y": np.resize(cells, 60)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    dataset = load(tmp_path / "t.csv", "y")
    assert dataset.schema.task == task
    assert f"The task is {task}" in get_messages(dataset)[1]
    assert labels is None or dataset.schema.labels.tolist() == labels


@pytest.mark.parametrize("labels", [["1", "2"], [1, 2], ["False", "True"], [False, True]])
def test_target_from_dataframe_keeps_label_type(labels):
    dataset = load(pd.DataFrame({"x": np.sin(np.arange(60)), "y": labels * 30}), "y")
    assert dataset.schema.labels.tolist() == labels


def test_target_boolean_spellings_are_two_classes():
    frame = pd.DataFrame(
        {"x": np.sin(np.arange(60)), "y": ["Yes", "No", "Yes", "No", "Y", "n"] * 10}
    )
    assert load(frame, "y").schema.classes == ("No", "Yes")


def test_target_with_task_setting_overrides_inference():
    table = customers()
    assert load(table, "visits", task="regression").y.dtype == float
    with pytest.raises(UserError, match="holds labels"):
        load(table, task="regression")
    with pytest.raises(UserError, match="classes in 60 rows"):
        load(table, "balance", task="classification")


def test_positive_class_by_default_is_rarer_class():
    table = customers()
    assert (table.churned == "left").mean() < 0.5
    assert load(table).positive_class == 0
    assert load(table, positive_class="Stayed").positive_class == 1
    with pytest.raises(UserError, match="Choose from: left, stayed"):
        load(table, positive_class="gone")
