"""The `dataset.*` settings."""

from dataclasses import dataclass, field


@dataclass
class DatasetSettings:
    builtin: str | None = None  # ignored when `path` is given
    path: str | None = None
    target: str | None = None
    test_path: str | None = None
    task: str = "auto"
    drop: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)  # columns whose numbers are codes
    text: list[str] = field(default_factory=list)  # columns to encode as text
    id: str | None = None  # identifies a row in explanations; never a feature
    weight: str | None = None  # row weights for fitting and scoring
    missing: list[str] = field(default_factory=list)  # more tokens that denote a missing value
    positive_class: str | None = None
    encoding: str | None = None
    sep: str | None = None
    sheet: str | None = None
    header: str | None = None  # the header's row number, or "none"
    decimal: str | None = None  # "." or ","
    date_order: str | None = None  # dmy or mdy
