"""Finds the date along which the target is serially correlated."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import BSpline

from knn_lab.data.dataset import Dataset
from knn_lab.data.parsing.names import split_name_words
from knn_lab.evaluation.dependence.duplicates import find_copied_rows
from knn_lab.evaluation.dependence.targets import encode_target, subtract_group_means, sum_by_code

MIN_CORRELATION, MIN_Z_SCORE = 0.3, 3.5
MAX_MISSING_FRACTION = 0.2
MIN_DATE_COUNT = 12
MIN_NUMERIC_TIME_COUNT = 60  # fewer distinct numbers may be a day of the month or a week number
MAX_DATE_COUNT, MAX_ROW_COUNT = 5000, 50_000  # that are examined
DATES_PER_KNOT, MAX_SMOOTH_KNOTS = 60, 12
ROWS_PER_KNOT, MAX_FLEXIBLE_KNOTS, MIN_FLEXIBLE_Z_SCORE = 15, 60, 2
MAX_STEP_COUNT = 10
MAX_COVARIATE_COUNT, MAX_PAIRED_KEYS = 30, 6
PAIRS_PER_WINDOW, MAX_WINDOW_COUNT = 20, 15
MIN_BATCH_SIZE = 5  # rows per date from which rows of the same date are compared too
DAYS_PER_YEAR = 365.2425
_TIME_WORDS = {"date", "datetime", "day", "month", "period", "time", "timestamp", "week", "year"}
_BIRTH_WORDS = {"birth", "birthdate", "birthday", "born", "dob"}


class TimeColumn(NamedTuple):
    """A column, its values of shape (n_rows,), and the residual correlation of adjacent rows."""

    name: str
    times: np.ndarray
    correlation: float


def find_time_column(dataset: Dataset, groups: np.ndarray | None) -> TimeColumn | None:
    """Return the date with the strongest serial correlation, or None if none has a strong one.

    The correlation is that of the target's residuals after a smooth trend and calendar effects. A
    date that is an attribute, such as a birth date, acts through those alone. `groups` are the
    codes of rows that are kept together anyway: their rows of one date count once.
    """
    columns = []
    for index, column in enumerate(dataset.schema.scalar_columns):
        times = dataset.features.scalars[:, index]
        words = split_name_words(column.name)
        is_date = (
            column.type == "date" and column.resolution != "time" and _BIRTH_WORDS.isdisjoint(words)
        )
        is_counter = column.type == "number" and "".join(words) in _TIME_WORDS
        if not (is_date or is_counter) or np.isnan(times).mean() > MAX_MISSING_FRACTION:
            continue
        if is_date or len(np.unique(times)) >= MIN_NUMERIC_TIME_COUNT:
            sample = _sample_rows(dataset, times, groups)
            correlation = _measure_correlation(sample, index, is_date, groups is None)
            if correlation >= MIN_CORRELATION:
                columns.append(TimeColumn(column.name, times, correlation))
    return max(columns, key=lambda column: column.correlation, default=None)


def _sample_rows(dataset: Dataset, times: np.ndarray, groups: np.ndarray | None) -> Dataset:
    """Return a bounded number of rows from the latest dates, without repeats of a record."""
    rows = np.flatnonzero(times >= np.unique(times[~np.isnan(times)])[-MAX_DATE_COUNT:][0])
    if len(rows) > MAX_ROW_COUNT:
        rows = np.random.default_rng(0).choice(rows, MAX_ROW_COUNT, replace=False)
    records = find_copied_rows(dataset.take(rows)) if groups is None else groups[rows]
    if records is not None:
        rows = rows[np.unique(_combine_codes([records, times[rows]]), return_index=True)[1]]
    return dataset.take(rows)


def _measure_correlation(dataset: Dataset, index: int, is_date: bool, by_series: bool) -> float:
    """Return the largest significant correlation of the residuals over the series keys, or 0."""
    scalars, targets = dataset.features.scalars, encode_target(dataset)
    times = scalars[:, index]
    if (date_count := len(np.unique(times))) < MIN_DATE_COUNT:
        return 0.0
    calendar = _make_calendar_basis(times) if is_date else []
    is_numeric = ~dataset.schema.categorical & (np.arange(scalars.shape[1]) != index)
    covariates = _standardize(
        scalars[:, is_numeric][:, : min(MAX_COVARIATE_COUNT, len(times) // 10)]
    )
    keys = [
        np.zeros(len(times), np.intp),
        *(_list_series_keys(dataset, index) if by_series else []),
    ]

    def correlate_residuals(columns: list[np.ndarray], min_z_score: float) -> float:
        X = np.column_stack(columns)
        residuals = targets - X @ np.linalg.lstsq(X, targets, rcond=1e-8)[0]
        if not residuals.var(axis=0).sum() > 1e-9 * targets.var(axis=0).sum() > 0:
            return 0.0
        return max(
            _correlate_adjacent_rows(
                times, series, subtract_group_means(series, residuals), min_z_score
            )
            for series in keys
        )

    smooth = _make_trend_basis(times, min(date_count // DATES_PER_KNOT, MAX_SMOOTH_KNOTS), 2)
    # An attribute's effect may turn sharply or have thresholds, which these bases explain.
    knot_count = min(date_count // 4, len(times) // ROWS_PER_KNOT + 3, MAX_FLEXIBLE_KNOTS)
    flexible = [_make_trend_basis(times, knot_count, degree) for degree in (2, 0)]
    if not dataset.schema.classes:  # a series of classes consists of steps
        flexible.append(np.hstack([smooth, _make_step_basis(times, targets)]))
    # Features that explain most of the target can hide a correlated remainder.
    return max(
        correlate_residuals([smooth, *calendar, *extra], MIN_Z_SCORE)
        * all(
            correlate_residuals([basis, *calendar, *extra], MIN_FLEXIBLE_Z_SCORE)
            for basis in flexible
        )
        for extra in ([], [covariates])
    )


def _standardize(values: np.ndarray) -> np.ndarray:
    masked = np.ma.masked_invalid(values)
    return ((masked - masked.mean(axis=0)) / masked.std(axis=0)).filled(0)


def _make_trend_basis(times: np.ndarray, knot_count: int, degree: int) -> np.ndarray:
    knots = np.quantile(np.unique(times), np.linspace(0, 1, max(2, knot_count)))
    return BSpline.design_matrix(times, np.pad(knots, degree, "edge"), degree).toarray()


def _make_step_basis(times: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a step function at each of the largest changes in the mean target of a date."""
    dates, codes, sizes = np.unique(times, return_inverse=True, return_counts=True)
    changes = np.abs(np.diff(sum_by_code(codes, targets)[:, 0] / sizes))
    largest = np.argsort(-changes, kind="stable")[: min(MAX_STEP_COUNT, len(dates) // 10)]
    return times[:, None] > dates[largest]


def _make_calendar_basis(times: np.ndarray) -> list[np.ndarray]:
    """Return those harmonics of the year, the week and the day that the dates can resolve."""
    dates, columns = np.unique(times), []
    spacing, span = np.median(np.diff(dates)), dates[-1] - dates[0]
    for period, harmonic_count in (DAYS_PER_YEAR, 6), (7, 3), (1, 6):
        if span >= 1.5 * period and spacing < period / 2:
            harmonics = np.arange(1, min(harmonic_count, len(dates) // 10) + 1)
            angles = np.outer(harmonics, 2 * np.pi * times / period)
            columns += [*np.sin(angles), *np.cos(angles)]
    return columns


def _list_series_keys(dataset: Dataset, time_index: int) -> Iterator[np.ndarray]:
    """Yield the codes that split a panel into series with about one row for each date."""
    scalars = dataset.features.scalars
    times = scalars[:, time_index]
    date_count = len(np.unique(times))
    max_level_count = 2 * len(times) / date_count
    columns = [
        values
        for values in (*scalars.T, *dataset.identifiers.values())
        if 1 < len(np.unique(values[:1000])) <= max_level_count
    ][:MAX_COVARIATE_COUNT]
    for key_columns in *combinations(columns, 1), *combinations(columns[:MAX_PAIRED_KEYS], 2):
        series = _combine_codes(key_columns)
        cell_count = _combine_codes([series, times]).max() + 1
        if cell_count >= max(0.9 * len(times), 0.5 * (series.max() + 1) * date_count):
            yield series


def _combine_codes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return consecutive codes of the distinct value combinations, in lexicographic order."""
    codes = np.zeros(len(columns[0]), np.intp)
    for values in columns:
        levels, level_codes = np.unique(values, return_inverse=True)
        codes = np.unique(codes * len(levels) + level_codes, return_inverse=True)[1]
    return codes


def _correlate_adjacent_rows(
    times: np.ndarray, series: np.ndarray, residuals: np.ndarray, min_z_score: float
) -> float:
    """Return the correlation of residuals at consecutive dates of a series, or 0 if insignificant.

    It is the median over windows of time, so that one step in the trend does not count.
    """
    cells = _combine_codes([series, times])
    _, first_rows, sizes = np.unique(cells, return_index=True, return_counts=True)
    sums = sum_by_code(cells, residuals)
    squares = np.bincount(cells, np.square(residuals).sum(axis=1))
    means, mean_squares = sums / sizes[:, None], squares / sizes
    pairs = np.flatnonzero(np.diff(series[first_rows]) == 0)
    pairs = pairs[np.argsort(times[first_rows][pairs], kind="stable")]
    products, pair_counts = (means[:-1] * means[1:]).sum(axis=1), np.ones(len(sizes) - 1)
    if np.median(sizes) >= MIN_BATCH_SIZE:
        products += ((np.square(sums).sum(axis=1) - squares) / sizes)[:-1]
        pair_counts *= sizes[:-1]
    variances = pair_counts * (mean_squares[:-1] + mean_squares[1:]) / 2
    min_variance = 0.1 * mean_squares.mean()
    window_count = int(np.clip(len(pairs) // PAIRS_PER_WINDOW, 1, MAX_WINDOW_COUNT))
    correlation = np.median(
        [
            products[window].sum()
            / max(variances[window].sum(), min_variance * pair_counts[window].sum(), 1e-300)
            for window in np.array_split(pairs, window_count)
        ]
    )
    z_score = correlation * np.sqrt(pair_counts[pairs].sum())
    return float(correlation) if z_score >= min_z_score else 0.0
