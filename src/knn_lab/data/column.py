"""The description of one typed column."""

from dataclasses import dataclass
from typing import Any

from knn_lab.utils.text import pluralize

COLUMN_TYPES = ("number", "boolean", "date", "duration", "category", "text", "vector")
POSIX_CENTURY_START = 1969

# The keys of model.json are a file format. A field with its default value is omitted.
_JSON_FIELDS = {
    "kind": "type",
    **{key: key for key in ("name", "categories", "unit", "null_category", "max_fraction")},
    **{key: key for key in ("timezone", "resolution", "century_start", "dimension", "strict")},
}


@dataclass(frozen=True)
class Column:
    """A column's type, and what training decided about how its cells are read.

    Parameters
    ----------
    name : str
    type : {"number", "boolean", "date", "duration", "category", "text", "vector"}
    categories : tuple of str
        The levels of a category, as written.
    unit : str
        For a number, the text beside its digits: "kg", "$", "%". For a date, the encoding of
        numeric cells: "excel", "yyyymmdd", "unix_s", "unix_ms". For a duration, "m:ss" if cells
        with one colon are minutes and seconds.
    null_category : str or None
        The level that an empty cell stands for. pandas reads the levels "None" and "NA" as null.
    max_fraction : float or None
        In a column of percentages, the largest value that is accepted without a percent sign.
    timezone : str or None
        An IANA name or a fixed offset. None if the dates have no zone.
    resolution : {"year", "month", "day", "hour", "minute", "second", "time"} or None
        The finest unit in which the dates vary. "time" is a time of day without a date.
    century_start : int
        The first of the 100 years that two digits can denote.
    dimension : int
        The length of a vector.
    strict : bool
        False in format 1 models, which accept dates with or without a zone, and durations as
        numbers of seconds.

    Examples
    --------
    >>> Column("sold", "date", timezone="Europe/Berlin", resolution="hour").describe()
    'date (hour, Europe/Berlin)'
    """

    name: str
    type: str
    categories: tuple[str, ...] = ()
    unit: str = ""
    null_category: str | None = None
    max_fraction: float | None = None
    timezone: str | None = None
    resolution: str | None = None
    century_start: int = POSIX_CENTURY_START
    dimension: int = 0
    strict: bool = True

    @property
    def block_index(self) -> int:
        """The field of `ColumnBlocks` that holds it: 0 for scalars, 1 for texts, 2 for vectors."""
        return {"text": 1, "vector": 2}.get(self.type, 0)

    def describe(self) -> str:
        """Return the type with its details, for a report."""
        details: dict[str, list[str | None]] = {
            "number": [self.unit],
            "date": [self.resolution, self.timezone],
            "duration": ["seconds"],
            "category": [pluralize(len(self.categories), "level")],
            "vector": [pluralize(self.dimension, "dimension")],
        }
        detail = ", ".join(filter(None, details.get(self.type, [])))
        return f"{self.type} ({detail})" if detail else self.type

    def to_json(self) -> dict[str, Any]:
        """Return the column's entry in model.json."""
        values = {key: getattr(self, name) for key, name in _JSON_FIELDS.items()}
        return {k: v for k, v in values.items() if v != getattr(Column, _JSON_FIELDS[k], None)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Column:
        """Invert `to_json`."""
        if stored["kind"] not in COLUMN_TYPES:
            raise ValueError(f"Column type must be one of {COLUMN_TYPES}, got {stored['kind']!r}.")
        return cls(**read_json_fields(stored, _JSON_FIELDS))


def read_json_fields(stored: dict[str, Any], fields_by_key: dict[str, str]) -> dict[str, Any]:
    """Return the stored values by field name, with tuples for lists."""
    values = {name: stored[key] for key, name in fields_by_key.items() if key in stored}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}
