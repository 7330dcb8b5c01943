import numpy as np
import pandas as pd
import pytest

from knn_lab.config.split import SplitSettings
from knn_lab.exceptions import UserError
from tests.data.tables import INPUTS, get_column, get_values, load, load_cells, load_column

DAYS = pd.date_range("2024-01-01", periods=40, freq="9D")
LOCAL = DAYS + pd.to_timedelta(np.arange(40) % 12 + 8, "h")
BERLIN = LOCAL.tz_localize("Europe/Berlin")


def count_days(timestamps):
    return np.asarray((timestamps - pd.Timestamp(0)) / pd.Timedelta(days=1))


def encode(dataset, values):
    return dataset.schema.encode(pd.DataFrame({"noise": 0.0, "x": values})).scalars[:, 1]


@pytest.mark.parametrize(
    ("values", "timezone"),
    [
        (LOCAL, None),
        (BERLIN, "Europe/Berlin"),
        (BERLIN.astype(str), "Europe/Berlin"),
        (LOCAL.tz_localize("America/Halifax").astype(str), "America/"),
        (LOCAL.strftime("%Y-%m-%dT%H:%M-03:30"), "-03:30"),
        (LOCAL.strftime("%Y-%m-%dT%H:%M:%SZ"), "UTC"),
    ],
)
def test_dates_with_zone_keep_wall_clock_time(values, timezone):
    dataset = load_column(values)
    np.testing.assert_allclose(get_values(dataset, "x"), count_days(LOCAL), rtol=1e-14)
    assert str(get_column(dataset, "x").timezone).startswith(str(timezone))


def test_dates_with_unrelated_offsets_are_converted_to_utc():
    dataset = load_column(["1970-01-01T12:00Z", "1970-01-02T03:00+09:00", "1970-01-01T01:00-05:00"])
    assert get_values(dataset, "x").tolist() == [0.5, 0.75, 0.25]


def test_encode_other_zone_is_converted():
    dataset = load_column(BERLIN)
    for values in (BERLIN.tz_convert("Asia/Tokyo"), BERLIN.tz_convert("UTC").astype(str)):
        np.testing.assert_array_equal(encode(dataset, values), get_values(dataset, "x"))


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (BERLIN, LOCAL, "with a UTC offset"),
        (BERLIN, LOCAL.astype(str), "with a UTC offset"),
        (LOCAL, BERLIN, "without a time zone"),
        (LOCAL, BERLIN.astype(str), "without a time zone"),
        (LOCAL, LOCAL.strftime("%H:%M"), "holds dates"),
        (LOCAL.strftime("%H:%M"), LOCAL, "holds times of day"),
        (DAYS, [19_723], "holds dates"),
    ],
)
def test_encode_contradicting_dates_raises(training, new, message):
    with pytest.raises(UserError, match=f"{message}.*but not in row 0"):
        encode(load_column(training), new)


@pytest.mark.parametrize(
    ("frequency", "resolution"),
    [
        ("YS", "year"),
        ("QS", "month"),
        ("ME", "month"),
        ("W", "day"),
        ("5h", "hour"),
        ("15min", "minute"),
        ("s", "second"),
    ],
)
def test_dates_resolution_is_finest_varying_unit(frequency, resolution):
    values = pd.date_range("2001-01-01 09:00", periods=30, freq=frequency)
    assert get_column(load_column(values), "x").resolution == resolution


def test_two_digit_years_input_is_contiguous():
    born = pd.to_datetime(get_values(load(INPUTS / "two_digit_years.csv", "y"), "born"), unit="D")
    assert 1930 < born.year.min() < 1969 < born.year.max() < 2010


@pytest.mark.parametrize(
    "years", [range(1950, 1996), range(1935, 2006), range(1931, 1961), range(2015, 2025), [1965]]
)
def test_two_digit_years_get_contiguous_century(years):
    dates = pd.DatetimeIndex([f"{year}-03-{day}" for year in years for day in (20, 25)])
    dataset = load_column(dates.strftime("%d/%m/%y"))
    np.testing.assert_array_equal(get_values(dataset, "x"), count_days(dates))
    for trained in (dataset, load_column(dates)):
        assert encode(trained, dates[:1].strftime("%d/%m/%y")) == count_days(dates[0])


def test_two_digit_years_without_gap_raises():
    with pytest.raises(UserError, match="century is ambiguous"):
        load_column([f"20/03/{year:02}" for year in range(100)])


def test_serial_dates_input_is_date():
    values = get_values(load(INPUTS / "serial_dates.xlsx", "y"), "date")
    np.testing.assert_array_equal(values, count_days(pd.date_range("2024-01-01", periods=90)))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("order_date", count_days(DAYS) + 25_569),
        ("joined", count_days(DAYS) + 25_569),
        ("x", DAYS.strftime("%Y%m%d").astype(int)),
        ("created_at", count_days(DAYS).astype(int) * 86_400),
        ("timestamp", count_days(DAYS).astype(int) * 86_400_000),
        ("x", [45_292, *DAYS[1:].strftime("%Y-%m-%d")]),
    ],
)
def test_dates_stored_as_numbers_are_dates(name, values):
    dataset = load_column(values, name)
    np.testing.assert_array_equal(get_values(dataset, name), count_days(DAYS))
    for new in (values, DAYS):
        scalars = dataset.schema.encode(pd.DataFrame({name: new, "noise": 0})).scalars
        np.testing.assert_array_equal(
            scalars[:, dataset.schema.get_column_index(name)], count_days(DAYS)
        )


@pytest.mark.parametrize("name", ["salary", "sales_to_date", "steps_per_day"])
def test_numbers_in_serial_range_without_date_name_are_numbers(name):
    assert get_column(load_column(count_days(DAYS) + 25_569, name), name).type == "number"


@pytest.mark.parametrize("frequency", ["D", "W", "M", "Q"])
def test_periods_from_frame_and_files_are_start_dates(frequency, tmp_path):
    periods = pd.period_range("2020-01-01", periods=20, freq=frequency)
    frame = pd.DataFrame({"x": periods, "y": np.sin(np.arange(20))})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    for source in (frame, tmp_path / "t.parquet", tmp_path / "t.csv"):
        np.testing.assert_array_equal(
            get_values(load(source, "y"), "x"), count_days(periods.start_time)
        )


def test_mostly_dates_with_words_raises(tmp_path):
    with pytest.raises(UserError, match=r"holds dates.*row 42 \('soon 0'\)"):
        load_cells(tmp_path, [*DAYS.astype(str), *(f"soon {n}" for n in range(20))])


def test_split_time_is_feature_only_if_date():
    dataset = load(INPUTS / "weekly_pattern.csv", "y", SplitSettings(time="date"))
    np.testing.assert_array_equal(dataset.features.scalars[:, 0], dataset.times)
    assert load_column(np.arange(30), split=SplitSettings(time="x")).schema.names == ["noise"]
    assert load_column(DAYS, split=SplitSettings(time="x"), drop=["x"]).schema.names == ["noise"]


@pytest.mark.parametrize(
    ("date_format", "frequency"), [("%b-%y", "MS"), ("%m/%Y", "MS"), ("%G-W%V", "W-MON")]
)
def test_months_and_weeks_are_read_as_their_first_day(date_format, frequency):
    dates = pd.date_range("1998-06-01", periods=90, freq=frequency)
    dataset = load_column(dates.strftime(date_format))
    np.testing.assert_array_equal(get_values(dataset, "x"), count_days(dates))
