"""Calendar features of a date column. The date itself remains as the trend."""

import numpy as np

from knn_lab.data.parsing.dates import SECONDS_PER_DAY

# Saved models store these values.
HOUR, HOUR_SINE, HOUR_COSINE, WEEKDAY, MONTH, DAY_OF_YEAR, YEAR_SINE, YEAR_COSINE, DAY = range(9)
CATEGORICAL_FEATURES = (WEEKDAY, MONTH, DAY)
# Before two cycles, a season cannot be told from the trend. 24 monthly dates span 699 days or more.
MIN_ANNUAL_SPAN = 699
_MONTH_STARTS = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])
_SUBDAILY_RESOLUTIONS = ("hour", "minute", "second")
_MAX_DAYS = 1e8  # beyond the range of any date, and within that of datetime64


def select_calendar_features(days: np.ndarray, resolution: str | None) -> list[int]:
    """Return the features whose cycle the `resolution` resolves and the training dates cover.

    >>> select_calendar_features(np.arange(60.0), "day") == [WEEKDAY]
    True
    """
    observed = days[~np.isnan(days)]
    span = np.ptp(observed) if len(observed) else 0
    is_subdaily = resolution in _SUBDAILY_RESOLUTIONS
    has_days = is_subdaily or resolution == "day"
    features = []
    if resolution == "time" or (is_subdaily and span >= 1):
        features += [HOUR, HOUR_SINE, HOUR_COSINE]
    if has_days and span >= 7:
        features.append(WEEKDAY)
    if (has_days or resolution == "month") and span >= MIN_ANNUAL_SPAN:
        cycle = [YEAR_SINE, YEAR_COSINE]
        # Month and day together identify a recurring holiday.
        features += [DAY_OF_YEAR, *cycle, MONTH, DAY] if has_days else [MONTH, *cycle]
    return features


def compute_calendar_feature(days: np.ndarray, feature: int) -> np.ndarray:
    """Return one feature of dates given as local days since 1970. NaN stays NaN.

    >>> compute_calendar_feature(np.array([0.0, 4.5]), WEEKDAY)  # a Thursday and a Monday
    array([3., 0.])
    """
    if feature == WEEKDAY:
        return (np.floor(days) + 3) % 7
    if feature in (HOUR, HOUR_SINE, HOUR_COSINE):
        # Rounding to seconds gives the same hour of different days the same value.
        value = np.round(days % 1 * SECONDS_PER_DAY) / 3600
        angle = value * (2 * np.pi / 24)
    else:
        dates = np.floor(np.clip(days, -_MAX_DAYS, _MAX_DAYS)).astype("datetime64[D]")
        months = dates.astype("datetime64[M]")
        month = (months - dates.astype("datetime64[Y]")) / np.timedelta64(1, "M")
        day = (dates - months) / np.timedelta64(1, "D")
        if feature in (MONTH, DAY):
            return month if feature == MONTH else day
        # Counting as in a leap year gives a holiday the same value in every year.
        value = np.interp(month, range(12), _MONTH_STARTS) + day
        angle = value * (2 * np.pi / 366)
    if feature in (HOUR, DAY_OF_YEAR):
        return value
    return np.sin(angle) if feature in (HOUR_SINE, YEAR_SINE) else np.cos(angle)
