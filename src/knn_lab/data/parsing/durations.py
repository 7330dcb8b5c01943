"""Parsing durations as seconds: 26:15:00, 1 days 02:15:00, 1h 30m, P1DT2H."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_lab.data.cells import DictionaryColumn, RegexGroups, is_in, match_regex, to_floats
from knn_lab.data.column import Column
from knn_lab.data.parsing.base import ParsedColumn

# pandas.to_timedelta is not used: it rejects 5:30 and "2 hrs", and reads "12" as nanoseconds.
_UNITS = {
    "weeks": ("w|wks?|weeks?", 604_800),
    "days": ("d|days?", 86_400),
    "hours": ("h|hrs?|hours?", 3600),
    "minutes": ("m|mins?|minutes?", 60),
    "seconds": ("s|secs?|seconds?", 1),
    "milliseconds": ("ms", 0.001),
}
_DURATION_PATTERN = (
    "^(?P<sign>-?)"
    + "".join(
        rf"(?:(?P<{name}>\d+(?:\.\d+)?) ?(?:{symbols}),? ?\+?)?"
        for name, (symbols, _) in _UNITS.items()
    )
    + r"(?:(?P<first>\d+):(?P<second>[0-5]\d(?:\.\d+)?)(?::(?P<third>[0-5]\d(?:\.\d+)?))?)?$"
)
_ISO_PREFIX = r"^(-?)p(-?\d+[wd])?(?:t|$)"
# In pandas' and Python's "-1 days +23:00:00" and "P-1DT23H", the sign applies to the days only.
_NEGATIVE_DAYS = r"^(p-|-\d+ ?d.*:)"


def convert_to_seconds(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert Arrow durations, which a `Table` holds in microseconds."""
    return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)


def parse_durations(
    cells: pa.ChunkedArray, column: Column, missing: frozenset[str], *, infer: bool = False
) -> ParsedColumn:
    """Parse durations. A bare number other than 0 has no unit, so it is invalid."""
    if pa.types.is_duration(cells.type):
        seconds = to_floats(convert_to_seconds(cells))
        return ParsedColumn(column, (seconds, seconds), np.isnan(seconds))

    dictionary = DictionaryColumn.from_cells(cells)
    strings = dictionary.casefold()
    is_missing = is_in(strings, missing)
    groups = RegexGroups(
        pc.replace_substring_regex(strings, _ISO_PREFIX, r"\1\2"), _DURATION_PATTERN
    )
    has_three_fields = groups.is_present("third")
    has_two_fields = groups.is_present("first") & ~has_three_fields
    # 59:30 beside 1:02:10, and 1:23.45, are minutes and seconds.
    has_fractions = match_regex(groups.join("second"), r"\.").any()
    if infer and has_two_fields.any() and (has_three_fields.any() or has_fractions):
        column = replace(column, unit="m:ss")

    first, second, third = map(groups.parse_number, ("first", "second", "third"))
    clock = first * 60 + second
    clock = np.where(has_two_fields & (column.unit == "m:ss"), clock, clock * 60 + third)
    parts = {name: groups.parse_number(name) * factor for name, (_, factor) in _UNITS.items()}
    total = sum(parts.values(), clock)
    negated = np.where(match_regex(strings, _NEGATIVE_DAYS), parts["days"], total)
    seconds = np.round(total - 2 * negated * groups.is_present("sign"), 6)
    seconds[is_missing | ~groups.is_present("first", *_UNITS)] = np.nan
    seconds[is_in(strings, ["0"]) & ~is_missing] = 0
    seconds = seconds[dictionary.indices]
    return ParsedColumn(column, (seconds, seconds), is_missing[dictionary.indices])
