"""The input check of the predict command, of Python and of the served model."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from knn_lab.aggregation.predictions import Predictions
from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.parsing.categories import UNSEEN_CODE
from knn_lab.data.table import MAX_CITED_ROWS
from knn_lab.data.validation.statistics import FeatureStatistics
from knn_lab.exceptions import UserError
from knn_lab.model.member import Member
from knn_lab.utils.text import pluralize

type Flags = dict[str, np.ndarray]  # the text of each flag that occurs, and the mask of its rows

MAX_SUMMARIZED_FLAGS = 12
MAX_LISTED_COLUMNS = 10
MAX_SAMPLE_VALUES, MIN_SAMPLE_ROWS = 500_000, 100
FAR_SAMPLE_ROWS = 500
_PACKAGE_PATHS = (str(Path(__file__).parents[1]),)


class FlaggedRowsWarning(UserWarning):
    """Some rows are unlike the training data, so their predictions are less reliable."""


@dataclass
class InputCheck:
    """Checks the chunks of one input against the training data, in constant memory.

    `source` names the input in messages, and `option` tells how to set `allow_scale_change`.
    """

    statistics: FeatureStatistics
    source: str
    allow_scale_change: bool = False
    option: str = "--allow-scale-change"

    def __post_init__(self) -> None:
        self._row_count = 0
        self._flag_counts: Counter[str] = Counter()
        self._first_rows: dict[str, list[int]] = defaultdict(list)
        self._is_empty = np.array(True)
        self._sample, self._sample_step = np.empty((0, 0)), 1

    def add(self, features: ColumnBlocks, flags: Flags, rows: np.ndarray | None = None) -> Self:
        """Record a chunk and its flags. Messages cite the numbers `rows`, or else positions."""
        for text, mask in flags.items():
            self._flag_counts[text] += int(mask.sum())
            flagged = self._row_count + np.flatnonzero(mask) if rows is None else rows[mask]
            self._first_rows[text] += flagged[:MAX_CITED_ROWS].tolist()
        self._is_empty = self._is_empty & features.find_missing().all(axis=0)
        sample = features.scalars[-self._row_count % self._sample_step :: self._sample_step]
        self._sample = np.concatenate([self._sample, sample]) if self._row_count else sample
        self._row_count += len(features)
        while self._sample.size > MAX_SAMPLE_VALUES and len(self._sample) > MIN_SAMPLE_ROWS:
            self._sample, self._sample_step = self._sample[::2], 2 * self._sample_step
        return self

    def finish(self) -> list[str]:
        """Raise `UserError` for a rescaled column, or return all findings as sentences."""
        sentences = self._report_findings()
        if self._row_count and self._is_empty.any():
            names = np.array(self.statistics.schema.names)[self._is_empty][:MAX_LISTED_COLUMNS]
            sentences.append(f"No row has a value for {', '.join(map(repr, names.tolist()))}.")
        return sentences

    def warn(self) -> None:
        """Raise `UserError` for a rescaled column, or warn of flagged rows at the user's call."""
        if sentences := self._report_findings():
            warnings.warn(
                " ".join(sentences), FlaggedRowsWarning, skip_file_prefixes=_PACKAGE_PATHS
            )

    def _report_findings(self) -> list[str]:
        changes = self.statistics.find_rescaled_columns(self._sample, self.source)
        sentences = [change.message for change in changes]
        if sentences and not self.allow_scale_change:
            raise UserError(
                f"{' '.join(sentences)} Convert to the training data's units, or pass "
                f"{self.option} if the values are right."
            )
        for text, count in self._flag_counts.most_common(MAX_SUMMARIZED_FLAGS):
            rows = ", ".join(map(str, self._first_rows[text][:MAX_CITED_ROWS]))
            citation = f"row{'s' * (count > 1)} {rows}{', ...' * (count > MAX_CITED_ROWS)}"
            sentences.append(f"Flagged {pluralize(count, 'row')}: {text} ({citation}).")
        if (omitted_count := len(self._flag_counts) - MAX_SUMMARIZED_FLAGS) > 0:
            sentences.append(f"Not listed: {pluralize(omitted_count, 'less frequent flag')}.")
        return sentences


def find_flags(statistics: FeatureStatistics, features: ColumnBlocks) -> Flags:
    """Flag the rows with values that training did not have."""
    schema, scalars = statistics.schema, features.scalars
    flags = {}
    for cells, text in (
        ((scalars == UNSEEN_CODE) & schema.categorical, "unseen category in"),
        (statistics.find_out_of_range(scalars), "far outside the training range of"),
    ):
        for index in cells.any(axis=0).nonzero()[0]:
            flags[f"{text} {schema.columns[index].name}"] = cells[:, index]
    if (is_empty := features.find_missing().all(axis=1)).any():
        flags["every value is missing"] = is_empty
    return flags


def find_distance_flags(
    members: Sequence[Member], member_weights: Sequence[float], predictions: Sequence[Predictions]
) -> Flags:
    """Flag the rows without neighbors, and those that a weighted majority of members finds far."""
    distances = np.array([prediction.nearest_distances for prediction in predictions])
    limits = np.array([[member.far_distance] for member in members])
    is_far = np.dot(member_weights, distances > limits) > 0.5 - 1e-9
    has_no_neighbors = predictions[0].has_no_neighbors
    flags = {
        "far from all training rows": is_far & ~has_no_neighbors,
        "no neighbour, so the prediction is a constant": has_no_neighbors,
    }
    return {text: mask for text, mask in flags.items() if mask.any()}


def measure_far_distance(member: Member) -> float:
    """Return twice the distance within which 99% of a sample of distinct rows have a neighbor."""
    metric = member.distance.get("metric")
    if metric == "precomputed":
        return np.inf
    row_count = FAR_SAMPLE_ROWS // 5 if callable(metric) else FAR_SAMPLE_ROWS
    sample = np.unique(member.points[:: len(member.points) // row_count + 1], axis=0)
    if member.centroids is not None:
        distances, _ = member.get_predictor(0).index.kneighbors(sample, 1)
    elif len(sample) > 2:
        sampled = replace(member, points=sample, y=member.y[: len(sample)], weights=None)
        distances, _ = sampled.get_predictor(0).index.kneighbors(None, 1)
    else:
        return np.inf
    distances = distances[np.isfinite(distances)]
    return float(2 * np.percentile(distances, 99)) or np.inf if len(distances) else np.inf
