"""Parsing dates and times as days since 1970, in the column's own time zone."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import NamedTuple
lazy import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_lab.data.cells import DictionaryColumn, RegexGroups, is_in, match_regex, to_floats
from knn_lab.data.column import Column
from knn_lab.data.parsing.base import ParsedColumn
from knn_lab.exceptions import UserError

DATE_ORDERS = ("dmy", "mdy")
SECONDS_PER_DAY = 86_400
EXCEL_EPOCH_DAYS = -25_569
# A run of two-digit years that starts later than this is in the 20th century.
LATEST_21ST_CENTURY_START = 30
_EPOCH = date(1970, 1, 1)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    **{name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)},
    **{f"q{quarter}": 3 * quarter - 2 for quarter in (1, 2, 3, 4)},
}
_DATETIME_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>[^:]*?)"
    r"(?:(?:^|t|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<period>[ap]m)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<offset_hour>[01]\d):?(?P<offset_minute>[0-5]\d)?)?)?$"
)
# Groups "d" and "m" are the day and the month; "a" and "b" are the two in an unknown order.
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<y>[12]\d{3}|\d\d)"
_DATE_FORMATS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<y>\d{4})[-/.年](?P<m>\d\d?)[-/.月](?P<d>\d\d?)(?:日|/\d{4}-\d\d-\d\d)?",
        r"(?P<y>19\d\d|20\d\d)[-/年](?P<m>\d\d?)月?",
        r"(?P<y>19\d\d|20\d\d)[- ]?(?P<m>q[1-4])",
        r"(?P<m>q[1-4])[-/ ](?P<y>19\d\d|20\d\d)",
        r"(?P<d>\d\d?)\. ?(?P<m>\d\d?)\. ?(?P<y>\d{4})",
        r"(?P<d>\d\d)\.(?P<m>\d\d)\.(?P<y>\d\d)",
        rf"(?P<a>\d\d?)[-/](?P<b>\d\d?)[-/]{_YEAR}",
        rf"{_DAY}[-. ]*(?P<m>[a-z]{{3,9}})[-., ]*{_YEAR}",
        rf"(?P<m>[a-z]{{3,9}})[-. ]+{_DAY}[-, ]+{_YEAR}",
        r"(?P<m>[a-z]{3,9})[-., ]+(?P<y>\d{4})",
        r"(?P<m>[a-z]{3})-(?P<y>\d\d)",  # a spreadsheet's default format for a month
        r"(?P<m>\d\d?)[-/](?P<y>19\d\d|20\d\d)",
        r"(?P<y>19\d\d|20\d\d)-?w(?P<w>\d\d)",
    )
]
MAX_SAMPLE_SIZE = 2000
# Tried first, so that a column gets the usual name among equivalent zones.
_PREFERRED_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
)


class _RawDates(NamedTuple):
    seconds: np.ndarray  # (2, n_rows): the wall-clock time as written, in each of DATE_ORDERS
    is_missing: np.ndarray
    offsets: np.ndarray  # from UTC, in seconds; NaN without a zone
    is_time_only: np.ndarray
    century_start: int | None = None  # inferred from two-digit years


def parse_dates(
    cells: pa.ChunkedArray, column: Column, missing: frozenset[str], *, infer: bool = False
) -> ParsedColumn:
    """Parse dates in both DATE_ORDERS. Cells with a zone are converted to `column.timezone`."""
    raw = _cast_timestamps(cells) or _parse_strings(cells, column, missing, infer)
    if infer:
        column = _infer_format(column, raw, getattr(cells.type, "tz", None))
    has_zone = ~np.isnan(raw.offsets)
    seconds = raw.seconds - np.where(has_zone, raw.offsets, 0)
    if column.strict:
        contradicts = has_zone != (column.timezone is not None)
        seconds[:, contradicts | (raw.is_time_only != (column.resolution == "time"))] = np.nan
    if column.timezone not in (None, "UTC"):
        seconds += _get_utc_offsets(seconds.ravel(), str(column.timezone)).reshape(2, -1)
    # Rounded to milliseconds, so that every format of an instant gives the same bits.
    days = np.round(seconds * 1000) / (SECONDS_PER_DAY * 1000)
    return ParsedColumn(column, (days[0], days[1]), raw.is_missing)


def decode_date_numbers(values: np.ndarray, unit: str) -> np.ndarray:
    """Convert numbers in the encoding `unit` to seconds since 1970; NaN where out of its range."""
    if unit == "excel":
        seconds = np.round((values + EXCEL_EPOCH_DAYS) * SECONDS_PER_DAY)
        return np.where((values >= 1000) & (values < 80_000), seconds, np.nan)
    if unit == "yyyymmdd":
        distinct, indices = np.unique(values, return_inverse=True)
        days = [
            _count_days(int(value // 10_000), f"{value // 100 % 100:.0f}", f"{value % 100:.0f}")
            if 1900_00_00 < value < 2100_00_00 and value.is_integer()
            else np.nan
            for value in distinct.tolist()
        ]
        return np.array(days, float)[indices] * SECONDS_PER_DAY
    if unit == "unix_s":
        return np.where((values >= 1e8) & (values < 4.2e9), values, np.nan)
    is_in_range = (np.abs(values) < 4.2e12) & ((np.abs(values) >= 4.2e9) | (values % 1000 == 0))
    return np.where(is_in_range, values / 1000, np.nan)


def infer_resolution(days: np.ndarray) -> str:
    """Return the finest calendar unit in which the dates vary."""
    seconds = np.round(days[~np.isnan(days)] * SECONDS_PER_DAY).astype(np.int64)
    for resolution, next_unit in (("second", 60), ("minute", 3600), ("hour", SECONDS_PER_DAY)):
        if len(np.unique(seconds % next_unit)) > 1:
            return resolution
    dates = np.unique(seconds // SECONDS_PER_DAY).astype("M8[D]")
    months = dates.astype("M8[M]")
    is_month_end = (dates + np.timedelta64(1, "D")).astype("M8[M]") != months
    if len(np.unique(dates - months)) > 1 and not is_month_end.all():
        return "day"
    return "month" if len(np.unique(months.astype(np.int64) % 12)) > 1 else "year"


def _cast_timestamps(cells: pa.ChunkedArray) -> _RawDates | None:
    """Parse Arrow's temporal types, and ISO 8601 strings without a zone."""
    is_native = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    if not is_native and cells.type != pa.string():
        return None
    with suppress(pa.ArrowInvalid):
        if len(cells) > 1000:
            cells[:100].cast(pa.timestamp("us"), safe=False)  # a cast that fails is slow
        seconds = to_floats(cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6
        offsets = np.full(len(cells), 0.0 if getattr(cells.type, "tz", None) else np.nan)
        is_time_only = np.zeros(len(cells), bool)
        return _RawDates(np.array([seconds, seconds]), np.isnan(seconds), offsets, is_time_only)
    return None


def _parse_strings(
    cells: pa.ChunkedArray, column: Column, missing: frozenset[str], infer: bool
) -> _RawDates:
    dictionary = DictionaryColumn.from_cells(cells)
    strings = dictionary.casefold()
    is_missing = is_in(strings, missing)
    is_number = match_regex(strings, r"^-?\d+(\.\d+)?(e\+?\d+)?$")
    groups = RegexGroups(pc.if_else(is_missing | is_number, None, strings), _DATETIME_PATTERN)

    hours = groups.parse_number("hour")
    afternoon = 12 * is_in(groups.join("period"), ["pm"])
    hours = np.where(groups.is_present("period"), hours % 12 + afternoon, hours)
    time_of_day = (hours * 60 + groups.parse_number("minute")) * 60 + groups.parse_number("second")
    offsets = groups.parse_number("offset_hour") * 3600 + groups.parse_number("offset_minute") * 60
    offsets *= np.where(is_in(groups.join("sign"), ["-"]), -1, 1)
    offsets[~groups.is_present("utc", "sign")] = np.nan

    dates = groups.join("date").fill_null("?").dictionary_encode()
    fields = [_match_date(text) for text in dates.dictionary.to_pylist()]
    century_start = _infer_century(column, fields) if infer else None
    days = np.array([_convert_date(row, century_start or column.century_start) for row in fields])
    seconds = days.reshape(-1, 2)[dates.indices.to_numpy()].T * SECONDS_PER_DAY + time_of_day
    if column.unit:
        numbers = to_floats(strings.filter(is_number & ~is_missing))
        seconds[:, is_number & ~is_missing] = decode_date_numbers(numbers, column.unit)
    is_time_only = groups.is_present("hour") & ~groups.is_present("date")
    rows = dictionary.indices
    return _RawDates(
        seconds[:, rows], is_missing[rows], offsets[rows], is_time_only[rows], century_start
    )


def _match_date(text: str) -> dict[str, str] | None:
    if not text:
        return {}  # a time of day alone
    for date_format in _DATE_FORMATS:
        if match := date_format.fullmatch(text):
            return match.groupdict()
    return None


def _convert_date(fields: dict[str, str] | None, century_start: int) -> tuple[float, float]:
    """Return the days since 1970 in each of DATE_ORDERS."""
    if not fields:
        return (np.nan, np.nan) if fields is None else (0.0, 0.0)
    year = int(fields["y"])
    if len(fields["y"]) == 2:
        year = century_start + (year - century_start) % 100
    if "w" in fields:  # ISO week 1 contains January 4
        days = _count_days(year, "1", "4") + 7 * (int(fields["w"]) - 1)
        return (days - (days + 3) % 7,) * 2
    if "a" in fields:
        first, second = fields["a"], fields["b"]
        return _count_days(year, second, first), _count_days(year, first, second)
    days = _count_days(year, fields["m"], fields.get("d", "1"))
    return days, days


def _count_days(year: int, month: str, day: str) -> float:
    try:
        return (date(year, _MONTH_NUMBERS.get(month) or int(month), int(day)) - _EPOCH).days
    except ValueError:
        return np.nan


def _infer_century(column: Column, dates: list[dict[str, str] | None]) -> int | None:
    """Return the start of the 100-year window in which the column's years are contiguous."""
    valid = [row["y"] for row in dates if row and not np.isnan(_convert_date(row, 2000)).all()]
    if all(len(year) == 4 for year in valid) or 2 * len(valid) < len(dates) - 2:
        return None
    years = np.unique([int(year) % 100 for year in valid])
    gaps = np.diff(years, prepend=years[-1] - 100)
    *smaller, widest = np.sort(gaps)
    if smaller and widest < 1.25 * smaller[-1] + 1:
        raise UserError(
            f"Column {column.name!r} has two-digit years whose century is ambiguous: they leave "
            "no clear gap between the latest and the earliest. Write the years with four digits."
        )
    first = int(years[gaps.argmax()])
    if full_years := [int(year) for year in valid if len(year) == 4]:
        first = min(full_years) - (min(full_years) - first) % 100
    else:
        is_recent = first <= LATEST_21ST_CENTURY_START and first + 100 - widest < 69
        first += 2000 if is_recent else 1900
    return first - int(widest - 1) // 2


def _infer_format(column: Column, raw: _RawDates, timezone: str | None) -> Column:
    """Return `column` with the zone, century and form (date or time) that most cells have."""
    seconds = raw.seconds[np.isnan(raw.seconds).sum(axis=1).argmin()]
    is_valid = ~np.isnan(seconds)
    if not is_valid.any():
        return column
    has_zone = is_valid & ~np.isnan(raw.offsets)
    if timezone is None and 2 * has_zone.sum() > is_valid.sum():
        timezone = _infer_timezone((seconds - raw.offsets)[has_zone], raw.offsets[has_zone])
    median_year = 1970 + int(np.median(seconds[is_valid]) // (365.2425 * SECONDS_PER_DAY))
    return replace(
        column,
        timezone=timezone,
        century_start=raw.century_start or median_year - 50,
        resolution="time" if raw.is_time_only[is_valid].mean() > 0.5 else None,
    )


def _get_utc_offsets(utc_seconds: np.ndarray, timezone: str) -> np.ndarray:
    """Return the offset of `timezone` in seconds at each instant; NaN for NaN."""
    is_missing = np.isnan(utc_seconds)
    seconds = np.floor(np.where(is_missing, 0, utc_seconds)).astype(np.int64)
    local = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", timezone)))
    return np.where(is_missing, np.nan, to_floats(local.cast(pa.int64())) - seconds)


def _infer_timezone(utc_seconds: np.ndarray, offsets: np.ndarray) -> str:
    """Return the fixed offset or the zone that has these offsets, or UTC if none has."""
    if np.ptp(offsets) == 0:
        hours, minutes = divmod(int(abs(offsets[0])) // 60, 60)
        return f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}" if offsets[0] else "UTC"
    if np.ptp(offsets) <= 3600:  # daylight saving time
        sample = np.lexsort((offsets, utc_seconds))[:: len(offsets) // MAX_SAMPLE_SIZE + 1]
        for zone in (*_PREFERRED_ZONES, *sorted(zoneinfo.available_timezones())):
            with suppress(pa.ArrowInvalid):  # an alias that Arrow's database lacks
                if np.array_equal(_get_utc_offsets(utc_seconds[sample], zone), offsets[sample]):
                    return zone
    return "UTC"
