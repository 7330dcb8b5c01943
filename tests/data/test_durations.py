from datetime import time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

from knn_lab.exceptions import UserError
from tests.data.tables import INPUTS, get_column, get_values, load, load_column

DURATIONS = pd.to_timedelta(np.linspace(-5, 70, 31) * 3600 + 0.5, "s")


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["26:15:00", "1:00:30", "-0:30:00"], [94_500, 3630, -1800]),
        (["26:15", "1:30", "0"], [94_500, 5400, 0]),
        (["59:30", "1:02:10", "n/a"], [3570, 3730, np.nan]),
        (["1h 30m", "45 min", "2 hrs", "1.5 days"], [5400, 2700, 7200, 129_600]),
        (["P1DT2H", "PT90M", "PT0.5S"], [93_600, 5400, 0.5]),
    ],
)
def test_durations_as_strings_are_seconds(cells, seconds):
    dataset = load_column(cells)
    assert get_column(dataset, "x").type == "duration"
    np.testing.assert_array_equal(get_values(dataset, "x"), seconds)


def test_timedelta_from_frame_and_files_is_seconds(tmp_path):
    frame = pd.DataFrame({"x": DURATIONS, "y": np.sin(np.arange(31))})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_json(tmp_path / "t.json", date_format="iso")
    objects = frame.assign(x=pd.Series(DURATIONS.to_pytimedelta(), dtype=object))
    for source in (frame, objects, *tmp_path.iterdir()):
        np.testing.assert_array_equal(get_values(load(source, "y"), "x"), DURATIONS.total_seconds())


def test_durations_input_is_seconds():
    values = get_values(load(INPUTS / "durations.xlsx", "y"), "took")
    assert (values[0], values[6]) == (9072, 86_400 + 7488)


def test_workbook_durations_formatted_as_times_are_seconds(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["x", "y"])
    for index, value in enumerate([time(2, 30), time(23), timedelta(hours=26), timedelta(days=3)]):
        workbook.active.append([value, np.sin(index)])
        workbook.active.cell(index + 2, 1).number_format = "h:mm:ss"
    workbook.save(tmp_path / "t.xlsx")
    assert (get_values(load(tmp_path / "t.xlsx", "y"), "x") / 3600).tolist() == [2.5, 23, 26, 72]


@pytest.mark.parametrize(
    ("training", "new"), [(DURATIONS, 90), (DURATIONS.total_seconds(), DURATIONS[3])]
)
def test_encode_number_for_duration_or_reverse_raises(training, new):
    with pytest.raises(UserError, match="but not in row 0"):
        load_column(training).schema.encode({"x": new, "noise": 0})


def test_target_of_race_times_is_regression_in_seconds():
    dataset = load(
        pd.DataFrame({"x": [0.5, 0.1, 0.7], "y": ["2:00:00", "2:30:00", "3:00:01"]}), "y"
    )
    assert (dataset.schema.task, sorted(dataset.y)) == ("regression", [7200, 9000, 10_801])
