"""The `split.*` settings."""

import math
from dataclasses import dataclass, field
from typing import Any

from knn_lab.exceptions import UserError

DISABLED = "none"  # the value of `group` or `time` that turns its inference off


@dataclass
class SplitSettings:
    """The test split and the folds. See docs/splits.md."""

    name: str = "holdout"  # holdout, nested or loo
    test_size: float = 0.2
    folds: int = 5
    repeats: int | None = None  # None: more on smaller tables
    outer_folds: int = 5
    group: str | None = None  # a column or DISABLED; None: inferred
    group_duplicates: bool | None = None  # keep copies of a row together; None: inferred
    time: str | None = None  # a column or DISABLED; None: inferred
    gap: float = 0.0  # in days, or in the unit of a numeric `time` column
    splitter: str | None = None  # a scikit-learn splitter's name or import path, for the folds
    splitter_params: dict[str, Any] = field(default_factory=dict)

    @property
    def group_column(self) -> str | None:
        """The column that `group` names, if any."""
        return _get_column(self.group)

    @property
    def time_column(self) -> str | None:
        """The column that `time` names, if any."""
        return _get_column(self.time)

    def check(self) -> None:
        """Raise `UserError` for a `gap` that no table could make valid."""
        if not 0 <= self.gap < math.inf:
            raise UserError(f"split.gap must be a finite number of at least 0, not {self.gap:g}.")


def _get_column(value: str | None) -> str | None:
    return None if value is None or value.casefold() == DISABLED else value
