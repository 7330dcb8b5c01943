"""The kinds of values that a hyperparameter takes, and their validation."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from knn_lab.config.names import check_metric_name, is_import_path, normalize_name
from knn_lab.exceptions import UserError
from knn_lab.utils.text import suggest_choices

MAX_VALUE_COUNT = 100_000
LINEAR_STEP_COUNT = 8
LOG_STEPS_PER_DECADE = 10


@dataclass(frozen=True)
class Range:
    """A validated `{low, high, step, log}` mapping. Without `step` it is continuous."""

    low: float
    high: float
    step: float | None = None
    log: bool = False

    def get_quantile(self, fraction: float) -> float:
        """Return the value at `fraction` of the way from `low` to `high`, on the range's scale."""
        if self.log:
            return math.exp((1 - fraction) * math.log(self.low) + fraction * math.log(self.high))
        return self.low + fraction * (self.high - self.low)

    def round_value(self, value: float) -> Any:
        """Round a sampled value to a readable 4 digits, within the range."""
        return _normalize_number(min(max(float(f"{value:.4g}"), self.low), self.high))

    def discretize(self) -> list[float]:
        """Return the values that a grid takes from the range.

        Examples
        --------
        >>> Range(1, 2, step=0.5).discretize()
        [1.0, 1.5, 2.0]
        """
        if self.log:
            count = math.ceil(LOG_STEPS_PER_DECADE * (math.log10(self.high) - math.log10(self.low)))
            inner = (self.round_value(self.get_quantile(i / count)) for i in range(1, count))
            return [self.low, *inner, self.high]
        step = self.step or (self.high - self.low) / LINEAR_STEP_COUNT or 1
        count = int((self.high - self.low) / step + 1e-9) + 1
        return [float(f"{self.low + i * step:.12g}") for i in range(count)]


@dataclass(frozen=True)
class Categorical:
    """One of `names`, in any letter case, or optionally a function's import path."""

    names: Collection[str]
    allows_import_path: bool = False

    def parse_values(self, key: str, values: Any) -> list[Any]:
        """Return the distinct names in a list or a single value, in the given order."""
        return list(dict.fromkeys(self._parse_name(key, value) for value in _to_list(key, values)))

    def _parse_name(self, key: str, value: Any) -> str:
        name = normalize_name(str(value))
        if name not in self.names and not (self.allows_import_path and is_import_path(name)):
            raise UserError(f"{key} cannot be {name!r}. {suggest_choices(name, self.names)}")
        return name


@dataclass(frozen=True)
class MetricName(Categorical):
    """The name of a registered distance metric, or a function's import path."""

    names: Collection[str] = ()

    def _parse_name(self, key: str, value: Any) -> str:
        name = normalize_name(str(value))
        if name == "auto":
            raise UserError(f"{key} lists the metrics to try, such as [minkowski,cosine].")
        check_metric_name(name)
        return name


@dataclass(frozen=True)
class Numeric:
    """A number that satisfies `is_valid`, as `description` tells the user."""

    description: str
    is_valid: Callable[[float], bool]
    is_integer: bool = False
    none_value: float = math.nan  # what null and "none" stand for

    def parse_values(self, key: str, values: Any) -> list[Any]:
        """Return the distinct numbers in a range, a list or a single value, ascending."""
        if isinstance(values, dict):
            bounds = self.parse_range(key, values)
            values = [
                round(x) if self.is_integer and bounds.log else x for x in bounds.discretize()
            ]
        numbers = sorted({self._parse_number(key, value) for value in _to_list(key, values)})
        return [_normalize_number(number) for number in numbers]

    def parse_range(self, key: str, mapping: dict[str, Any]) -> Range:
        """Validate a `{low, high, step, log}` mapping."""
        if not {"low", "high"} <= set(mapping) <= {"low", "high", "step", "log"}:
            raise UserError(f"A range for {key} has low, high and optionally step or log.")
        low, high = (self._parse_number(key, mapping[bound]) for bound in ("low", "high"))
        step, log = mapping.get("step"), mapping.get("log", False)
        if not isinstance(log, bool) or (log and (step is not None or low <= 0)):
            raise UserError(
                f"In the range of {key}, log is true or false, and log=true needs low > 0 and no "
                f"step. Got {mapping}."
            )
        if step is None and self.is_integer and not log:
            step = 1
        is_step_valid = step is None or (
            isinstance(step, int | float) and step > 0 and (high - low) / step < MAX_VALUE_COUNT
        )
        if not (low <= high < math.inf and is_step_valid):
            raise UserError(
                f"The range of {key} needs finite low <= high, step > 0 and at most "
                f"{MAX_VALUE_COUNT:,} values. Got {mapping}."
            )
        return Range(low, high, step, log)

    def _parse_number(self, key: str, value: Any) -> float:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except TypeError, ValueError, OverflowError:
            number = self.none_value if value in (None, "none") else math.nan
        if not self.is_valid(number) or (self.is_integer and not number.is_integer()):
            raise UserError(f"Each value of {key} must be {self.description}, not {value!r}.")
        return number


def _normalize_number(number: float) -> int | float | str:
    """Return 2 for 2.0, and "inf" for infinity, which JSON lacks."""
    return "inf" if number == math.inf else int(number) if number == int(number) else number


def _to_list(key: str, values: Any) -> list[Any]:
    values = values if isinstance(values, list) else [values]
    if not 0 < len(values) <= MAX_VALUE_COUNT:
        raise UserError(f"{key} needs 1 to {MAX_VALUE_COUNT:,} values, not {len(values):,}.")
    return values
